package e2e

import (
	"fmt"
	"slices"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/ecs"
	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/localaws"
)

const definitionDeleted = "DELETE_IN_PROGRESS"

func (e *env) definitionStatus(arn string) string {
	all := e.AWS.Definitions()
	return all[slices.IndexFunc(all, func(d localaws.Definition) bool { return d.ARN == arn })].Status
}

// registerCopy registers a definition's content under a family, as another process would.
func (e *env) registerCopy(of localaws.Definition, family string) string {
	e.t.Helper()
	in := *of.Input
	in.Family = &family
	out, err := ecs.NewFromConfig(e.AWS.SDKConfig()).RegisterTaskDefinition(e.t.Context(), &in)
	must(e.t, err)
	return *out.TaskDefinition.TaskDefinitionArn
}

func TestUnusedDefinitionsAreCleanedUp(t *testing.T) {
	e := start(t, options{flags: []string{"--definition-retention=1s"}})
	e.run("server", corev1.RestartPolicyAlways, forever)
	e.run("once", corev1.RestartPolicyNever, "true")
	live := e.task(e.waitPod("server", ready)).Definition
	finished := e.task(e.waitPod("once", ended)).Definition
	e.eventually("the finished pod's definition to go", func() bool { return e.definitionStatus(finished.ARN) == definitionDeleted })
	e.run("again", corev1.RestartPolicyNever, "true")
	again := e.task(e.waitPod("again", inPhase(corev1.PodSucceeded))).Definition
	expect(t, "family", again.Family, finished.Family)
	expect(t, "RunTask calls", e.AWS.Calls("RunTask"), 3)

	// After a restart, only the live task shows that its definition is in use.
	e.node.Kill()
	duplicate, leftover := e.registerCopy(live, live.Family), e.registerCopy(live, live.Family)
	foreign := e.registerCopy(live, "fk-00000000-other")
	_, err := ecs.NewFromConfig(e.AWS.SDKConfig()).DeregisterTaskDefinition(t.Context(), &ecs.DeregisterTaskDefinitionInput{TaskDefinition: &leftover})
	must(t, err)
	e.restartNode()
	for _, arn := range []string{again.ARN, duplicate, leftover} {
		e.eventually(arn+" to go", func() bool { return e.definitionStatus(arn) == definitionDeleted })
	}
	expect(t, "the live task's definition", e.definitionStatus(live.ARN), "ACTIVE")
	expect(t, "another node's definition", e.definitionStatus(foreign), "ACTIVE")
}

func TestCleanUpYieldsToLaunches(t *testing.T) {
	// The node's own limits still apply.
	e := start(t, options{flags: []string{"--definition-retention=1s"}, aws: localaws.Config{NoRateLimits: true}})
	e.run("server", corev1.RestartPolicyAlways, forever)
	live := e.task(e.waitPod("server", ready)).Definition
	const unused, templates = 60, 22
	for i := range unused {
		e.registerCopy(live, fmt.Sprint(live.Family, i))
	}
	e.eventually("the clean-up to begin", func() bool { return e.AWS.Calls("DeregisterTaskDefinition") > 0 })

	var manifests string
	for i := range templates {
		manifests += fmt.Sprintf(`---
apiVersion: v1
kind: Pod
metadata: {name: new-%d, labels: {app: new}}
spec:
  containers: [{name: main, image: "nginx:1.%[1]d"}]
`, i)
	}
	e.apply(manifests)
	e.waitPods("app=new", templates, ready)
	requests := e.AWS.Requests()
	if e.AWS.Calls("DeregisterTaskDefinition") >= unused {
		t.Fatal("the launches waited for the whole clean-up")
	}
	// Once a few registrations have taken tokens, the clean-up gets none until the registrations end.
	registrations := -1 - unused
	for _, request := range requests {
		switch request.Operation {
		case "RegisterTaskDefinition":
			registrations++
		case "DeregisterTaskDefinition":
			if registrations > templates/2 && registrations < templates {
				t.Errorf("a deregistration went ahead of %d registrations", templates-registrations)
			}
		}
	}
}
