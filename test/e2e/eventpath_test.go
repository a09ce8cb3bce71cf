package e2e

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/localaws"
)

// waitEventPath waits until the metric and the Node agree on whether the event path is broken.
func (e *env) waitEventPath(broken corev1.ConditionStatus) {
	e.t.Helper()
	e.eventually("EventPathBroken to be "+string(broken), func() bool {
		node, err := e.client.CoreV1().Nodes().Get(e.t.Context(), e.nodeName, metav1.GetOptions{})
		must(e.t, err)
		conditions := map[corev1.NodeConditionType]corev1.ConditionStatus{}
		for _, c := range node.Status.Conditions {
			conditions[c.Type] = c.Status
		}
		if conditions[corev1.NodeReady] != corev1.ConditionTrue {
			e.t.Fatal("the Node is not Ready, so its pods would be evicted")
		}
		return conditions["EventPathBroken"] == broken && (e.metric("event_path_broken") == 1) == (broken == corev1.ConditionTrue)
	})
}

func TestBrokenEventPathIsNoticedAndCovered(t *testing.T) {
	for name, breakPath := range map[string]func(*localaws.Cloud) (mend func()){
		"events dropped": func(c *localaws.Cloud) func() { return c.DropEvents(nil) },
		"SQS down":       func(c *localaws.Cloud) func() { return c.Outage(localaws.SQS, localaws.Unavailable) },
	} {
		t.Run(name, func(t *testing.T) {
			// With an hour between reconciles, only the extra ones of a broken event path can change a pod.
			e := start(t, options{flags: []string{eventsOnly}})
			e.waitMetric(1, "reconcile_duration_seconds_count")
			e.waitEventPath(corev1.ConditionFalse)

			mend := breakPath(e.AWS)
			e.run("unheard", corev1.RestartPolicyNever, forever)
			e.exit(e.waitPod("unheard", ready), "main", 3)
			e.waitEventPath(corev1.ConditionTrue)
			expect(t, "with no events", outcome(e.waitPod("unheard", ended)), "Failed Error 3")
			expect(t, "still broken", e.metric("event_path_broken"), 1)
			expect(t, "throttled calls", e.AWS.Throttles(localaws.ECS), 0)

			mend()
			e.run("heard", corev1.RestartPolicyNever, forever)
			e.waitPod("heard", ready)
			e.waitEventPath(corev1.ConditionFalse)

			// This task sleeps for as long as two extra reconciles would take, if they had not stopped.
			lists := e.AWS.Calls("ListTasks")
			e.run("timer", corev1.RestartPolicyNever, "sleep 7")
			e.waitPod("timer", ended)
			if more := e.AWS.Calls("ListTasks") - lists; more > 1 {
				t.Errorf("%d more reconciles after events returned", more)
			}
		})
	}
}
