package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/ecs"
	ecstypes "github.com/aws/aws-sdk-go-v2/service/ecs/types"
	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/podstate"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/localaws"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// cloneTask launches a task like another, behind the node's back.
func (e *env) cloneTask(like localaws.TaskInfo, startedBy, group string) (arn string) {
	e.t.Helper()
	input := &ecs.RunTaskInput{
		Cluster: new(localaws.Cluster), TaskDefinition: &like.Definition.ARN, LaunchType: ecstypes.LaunchTypeFargate,
		NetworkConfiguration: &ecstypes.NetworkConfiguration{AwsvpcConfiguration: &like.Network}, Overrides: &like.Overrides, Group: &group,
	}
	if startedBy != "" {
		input.StartedBy = &startedBy
	}
	out, err := ecs.NewFromConfig(e.AWS.SDKConfig()).RunTask(e.t.Context(), input)
	must(e.t, err)
	return *out.Tasks[0].TaskArn
}

func (e *env) expectDesiredStatus(what, arn, want string) {
	e.t.Helper()
	info, _ := e.AWS.Task(arn)
	expect(e.t, what, info.DesiredStatus, want)
}

func TestLeakedTasksAreStoppedAndOthersAreNot(t *testing.T) {
	e := start(t, options{flags: []string{"--reconcile-interval=3s"}})
	e.run("kept", corev1.RestartPolicyAlways, forever)
	e.run("orphaned", corev1.RestartPolicyAlways, forever)
	kept := e.waitPod("kept", ready)
	own, orphan := e.task(kept), e.task(e.waitPod("orphaned", ready))
	e.waitDrained()

	e.node.Kill()
	e.kubectl("delete", "pod", "orphaned", "--force", "--grace-period=0")
	// With no events, only the reconcile can find these.
	undrop := e.AWS.DropEvents(nil)
	duplicate := e.cloneTask(own, own.StartedBy, own.Group)
	undrop()
	clusterID := own.StartedBy[strings.LastIndexByte(own.StartedBy, '/')+1:]
	others := map[string]string{}
	for whose, startedBy := range map[string]string{
		"another node's":    task.StartedBy(e.nodeName+"0", clusterID),
		"another cluster's": task.StartedBy(e.nodeName, "00000000-0000-4000-8000-000000000000"),
		"nobody's":          "",
	} {
		others[whose+" look-alike of an orphan"] = e.cloneTask(own, startedBy, orphan.Group)
		others[whose+" look-alike of a duplicate"] = e.cloneTask(own, startedBy, own.Group)
	}

	e.restartNode()
	e.waitTaskByARN(orphan.ARN, "STOPPED")
	e.waitTaskByARN(duplicate, "STOPPED")

	e.AWS.DropEvents(nil)
	duplicate = e.cloneTask(own, own.StartedBy, own.Group)
	e.waitReconcile()
	e.eventually("a duplicate to be stopped by a running node", func() bool {
		info, _ := e.AWS.Task(duplicate)
		return info.DesiredStatus == "STOPPED"
	})
	for what, arn := range others {
		e.expectDesiredStatus(what, arn, "RUNNING")
	}
	e.expectDesiredStatus("the pod's own task", own.ARN, "RUNNING")
	// A new leader writes the state again before its first stop.
	expect(t, "the pod's status", statusWithoutState(e.pod("kept")), statusWithoutState(kept))
}

func TestTamperedStateDoesNoHarm(t *testing.T) {
	e := start(t, options{flags: []string{"--reconcile-interval=1s"}})
	e.run("source", corev1.RestartPolicyNever, forever)
	source := e.waitPod("source", ready)
	copied := source.Annotations[podstate.Annotation]
	edits := map[string]func(*corev1.Pod) string{
		"overwritten": func(*corev1.Pod) string { return copied },
		"emptied":     func(*corev1.Pod) string { return "" },
		"edited": func(pod *corev1.Pod) string {
			return strings.Replace(pod.Annotations[podstate.Annotation], `"attempt":1`, `"attempt":7`, 1)
		},
		"resealed": func(pod *corev1.Pod) string {
			state, err := podstate.Parse(pod.Annotations[podstate.Annotation], pod.UID)
			must(t, err)
			state.Task = e.task(source).ARN
			return state.Encode()
		},
	}
	pods := []*corev1.Pod{source}
	for name := range edits {
		e.run(name, corev1.RestartPolicyNever, forever)
		pods = append(pods, e.waitPod(name, ready))
	}
	tamper := func() {
		for name, edit := range edits {
			e.kubectl("annotate", "--overwrite", "pod", name, podstate.Annotation+"="+edit(e.pod(name)))
		}
	}
	unharmed := func(when string) {
		e.waitReconcile()
		for _, pod := range pods {
			expect(t, pod.Name+"'s status "+when, statusWithoutState(e.pod(pod.Name)), statusWithoutState(pod))
			expect(t, pod.Name+"'s task "+when, e.task(pod).DesiredStatus, "RUNNING")
			e.eventually(pod.Name+"'s state to be put right "+when, func() bool {
				state, err := podstate.Parse(e.pod(pod.Name).Annotations[podstate.Annotation], pod.UID)
				return err == nil && state.Task == e.task(pod).ARN
			})
		}
	}
	tamper()
	unharmed("with the node up")
	e.node.Kill()
	tamper()
	e.restartNode()
	unharmed("after a restart")

	e.apply(fmt.Sprintf(`
apiVersion: v1
kind: Pod
metadata: {name: copy, annotations: {%q: %q}}
spec:
  containers: [{name: main, image: "busybox:1.37", command: [sh, -c, %q]}]
`, podstate.Annotation, copied, forever))
	twin := e.waitPod("copy", ready)
	expect(t, "the copy's address", twin.Status.PodIP, e.task(twin).IP)
	e.kubectl("delete", "pod", "copy")
	unharmed("after a copy has come and gone")
}
