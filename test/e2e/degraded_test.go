package e2e

import (
	"fmt"
	"path"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/podstate"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/localaws"
)

func TestARestartedNodeOutlastsItsQueue(t *testing.T) {
	for name, lose := range map[string]func(*localaws.Cloud) (url string, mend func()){
		"deleted": func(c *localaws.Cloud) (string, func()) {
			return c.QueueURL() + "-new", func() { c.AddQueue(path.Base(c.QueueURL())+"-new", "") }
		},
		"denied": func(c *localaws.Cloud) (string, func()) {
			return c.QueueURL(), c.Outage(localaws.SQS, localaws.AccessDenied)
		},
	} {
		t.Run(name, func(t *testing.T) {
			e := start(t, options{flags: []string{eventsOnly}})
			e.run("job", corev1.RestartPolicyNever, forever)
			job := e.waitPod("job", ready)
			must(t, e.node.Stop())
			url, mend := lose(e.AWS)
			e.restartNode("--queue-url=" + url)

			// A rollout that brings a wrong setting must not replace replicas that work.
			standby := e.launchNode("--queue-url=" + url)
			e.eventually("the standby to campaign", func() bool {
				log, _ := standby.Log()
				return strings.Contains(log, "waiting to lead")
			})
			if _, err := standby.Get(t.Context(), "/readyz"); err == nil || !strings.Contains(err.Error(), "SQS queue") {
				t.Errorf("the standby's /readyz gave %v, want the queue named", err)
			}

			e.waitEventPath(corev1.ConditionTrue)
			e.exit(job, "main", 3)
			expect(t, "with no queue", outcome(e.waitPod("job", ended)), "Failed Error 3")

			mend()
			must(t, standby.WaitReady(t.Context()))
			applied := e.metric("events_total")
			e.run("heard", corev1.RestartPolicyNever, forever)
			e.waitMetric(applied+1, "events_total")
			e.waitEventPath(corev1.ConditionFalse)
		})
	}
}

func TestARestartedNodeOutlastsADeniedCluster(t *testing.T) {
	e := start(t, options{flags: []string{restartAtOnce}})
	e.run("web", corev1.RestartPolicyAlways, forever)
	web := e.waitPod("web", ready)
	mend := e.AWS.Outage(localaws.ECS, localaws.AccessDenied)
	e.restartNode()
	e.run("new", corev1.RestartPolicyAlways, forever)
	e.waitPod("new", waitingFor("LaunchDenied"))

	mend()
	e.waitPod("new", ready)
	expect(t, "web", e.pod("web").Status, web.Status)
	expect(t, "tasks", len(e.AWS.Tasks()), 2)
}

func TestAStateThatNamesAnImpossibleTaskHoldsUpNobody(t *testing.T) {
	e := start(t, options{flags: []string{restartAtOnce, "--reconcile-interval=1s"}})
	e.run("neighbour", corev1.RestartPolicyNever, forever)
	neighbour := e.waitPod("neighbour", ready)
	own := e.task(neighbour).ARN
	e.node.Kill()
	for name, arn := range map[string]string{
		"long-id":       own + "0000000",
		"other-cluster": strings.Replace(own, "/"+localaws.Cluster+"/", "/other/", 1),
		"other-account": strings.Replace(own, localaws.Account, "444455556666", 1),
	} {
		e.run(name, corev1.RestartPolicyAlways, forever)
		pod := e.waitPod(name, func(pod *corev1.Pod) bool { return pod.Spec.NodeName != "" })
		state := podstate.State{UID: pod.UID, Seq: 1, Attempt: 1, Task: arn}.Encode()
		e.kubectl("annotate", "pod", name, podstate.Annotation+"="+state)
		e.writeStatusAsOther(name, fmt.Sprintf(`{"conditions":[{"type":%q,"status":"True","message":%q}]}`, podstate.Condition, state))
	}
	e.AWS.DropEvents(nil)
	e.exit(neighbour, "main", 3)
	e.restartNode()

	expect(t, "the neighbour", outcome(e.waitPod("neighbour", ended)), "Failed Error 3")
	e.run("new", corev1.RestartPolicyAlways, forever)
	e.waitPod("new", ready)
	e.waitReconcile()
	expect(t, "failed reconciles", e.metric("reconcile_failures_total"), 0)
}

func TestAReplicaThatAWSRefusesLeadsOnlyIfNoOtherDoes(t *testing.T) {
	e := start(t, options{})
	e.waitMetric(1, "leader")
	said := func(node *sandbox.Node, text string) bool {
		log, err := node.Log()
		must(t, err)
		return strings.Contains(log, text)
	}
	const campaigns, leads = `"msg":"waiting to lead"`, `"msg":"leading"`
	refused, sound := e.launchNode("--queue-url="+e.AWS.QueueURL()+"-wrong"), e.launchNode()
	e.eventually("both standbys to wait", func() bool { return said(refused, "only if no other") && said(sound, campaigns) })

	must(t, e.node.Stop())
	e.eventually("the sound replica to lead", func() bool { return said(sound, leads) })
	expect(t, "the refused replica has campaigned", said(refused, campaigns), false)
	must(t, sound.Stop())
	e.eventually("the refused replica to lead", func() bool { return said(refused, leads) })
}
