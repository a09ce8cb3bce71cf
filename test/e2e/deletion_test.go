package e2e

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/localaws"
)

// The grace period is far longer than the test's patience.
func TestDeletionEndsWithTheTask(t *testing.T) {
	e := start(t, options{flags: []string{eventsOnly}})
	e.run("clean", corev1.RestartPolicyAlways, forever)
	e.run("unclean", corev1.RestartPolicyAlways, `trap 'exit 7' TERM; sleep 3600 & wait`)
	e.run("forced", corev1.RestartPolicyAlways, forever)
	clean, unclean, forced := e.waitPod("clean", ready), e.waitPod("unclean", ready), e.waitPod("forced", ready)

	e.kubectl("delete", "pod", "clean", "unclean", "--wait=false", "--grace-period=3600")
	for pod, want := range map[*corev1.Pod]string{clean: "Succeeded Completed 0", unclean: "Failed Error 7"} {
		last := e.waitGone(pod)
		expect(t, pod.Name, outcome(last.Pod), want)
		if task := e.task(pod); task.LastStatus != "STOPPED" || last.SeenAt.Before(task.StoppedAt) {
			t.Errorf("%s was gone at %s, but its task is %s, stopped at %s", pod.Name, last.SeenAt, task.LastStatus, task.StoppedAt)
		}
		e.waitEvent(pod, "Killing")
	}

	e.kubectl("delete", "pod", "forced", "--force", "--grace-period=0")
	e.waitTask(forced, "STOPPED")
	e.waitDrained()
	expect(t, "tasks", len(e.AWS.Tasks()), 3)
	expect(t, "StopTask calls", e.AWS.Calls("StopTask"), 3)
}

// The library would remove a Pending pod at once, and any other when its grace period ends.
func TestDeletionWaitsForTheTask(t *testing.T) {
	e := start(t, options{flags: []string{eventsOnly}})
	e.run("running", corev1.RestartPolicyAlways, forever)
	running := e.waitPod("running", ready)
	e.AWS.HoldPending(nil)
	e.run("pending", corev1.RestartPolicyAlways, forever)
	pending := e.waitPod("pending", func(pod *corev1.Pod) bool { return pod.Status.PodIP != "" })

	allowStops := e.AWS.Outage("StopTask", localaws.Hang)
	e.kubectl("delete", "pod", "running", "pending", "--wait=false", "--grace-period=1")
	wellPastGrace := time.Now().Add(3 * time.Second)
	e.eventually("both stops, and the end of the grace period", func() bool {
		return e.AWS.Calls("StopTask") >= 2 && time.Now().After(wellPastGrace)
	})
	expect(t, "running", e.columns("running"), "1/1 Terminating 0")
	expect(t, "pending", e.columns("pending"), "0/1 Terminating 0")

	allowStops()
	for pod, want := range map[*corev1.Pod]string{running: "Succeeded Completed 0", pending: "Failed ContainerStatusUnknown 137"} {
		last := e.waitGone(pod)
		expect(t, pod.Name, outcome(last.Pod), want)
		if task := e.task(pod); task.LastStatus != "STOPPED" || last.SeenAt.Before(task.StoppedAt) {
			t.Errorf("%s was gone at %s, but its task is %s, stopped at %s", pod.Name, last.SeenAt, task.LastStatus, task.StoppedAt)
		}
	}
}

func TestEachPodIsDeletedOnce(t *testing.T) {
	e := start(t, options{flags: []string{eventsOnly}})
	names := []string{"a", "b", "c", "d", "e", "held"}
	for _, name := range names {
		e.run(name, corev1.RestartPolicyAlways, forever)
	}
	var pods []*corev1.Pod
	for _, name := range names {
		pods = append(pods, e.waitPod(name, ready))
	}
	e.kubectl("patch", "pod", "held", "-p", `{"metadata":{"finalizers":["example.com/hold"]}}`)
	e.kubectl("delete", "pod", "--all", "--wait=false")
	e.waitMetric(float64(len(names)), "pod_writes_total", "verb=delete", "result=ok")
	expect(t, "the held pod's phase", e.pod("held").Status.Phase, corev1.PodSucceeded)
	e.kubectl("patch", "pod", "held", "-p", `{"metadata":{"finalizers":null}}`)
	for _, pod := range pods {
		e.waitGone(pod)
	}
	e.waitDrained()
	expect(t, "deletions", e.metric("pod_writes_total", "verb=delete"), float64(len(names)))
}

func TestAForceDeleteWaitsForNeitherGraceNorMessage(t *testing.T) {
	e := start(t, options{real: true})
	e.apply(cuedPod("stubborn", `
  terminationGracePeriodSeconds: 600
  containers:
  - {name: main, BOX, terminationMessagePolicy: FallbackToLogsOnError, command: [sh, -c, 'trap "" TERM; echo up; sleep 3600']}`))
	pod := e.waitPod("stubborn", ready)
	e.waitLog(pod, "main", "up")
	must(t, e.pods().Delete(t.Context(), pod.Name, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}))
	// Left to ECS, the program would be killed after 120 s, which is longer than this waits.
	e.waitTask(pod, "STOPPED")
}
