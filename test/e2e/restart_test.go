package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/localaws"
)

func readyAfterRestarts(n int32) condition {
	return func(pod *corev1.Pod) bool { return ready(pod) && pod.Status.ContainerStatuses[0].RestartCount == n }
}

// lastStateOf gives a container's last end, as "Error 3".
func lastStateOf(status corev1.ContainerStatus) string {
	if end := status.LastTerminationState.Terminated; end != nil {
		return fmt.Sprintf("%s %d", end.Reason, end.ExitCode)
	}
	return ""
}

// exitInTask waits for a container to run in the pod's nth task, from 1, and ends it.
func (e *env) exitInTask(pod *corev1.Pod, n int, container string, code int) {
	e.t.Helper()
	e.eventually(fmt.Sprintf("%s to run in task %d of pod %s", container, n, pod.Name), func() bool {
		tasks := e.tasks(pod)
		return len(tasks) >= n && tasks[n-1].Container(container).LastStatus == "RUNNING"
	})
	must(e.t, e.AWS.ExitContainer(e.tasks(pod)[n-1].ARN, container, code))
}

// expectInSequence fails the test if a task was launched before the one before it had stopped.
func expectInSequence(t testing.TB, tasks ...localaws.TaskInfo) {
	t.Helper()
	for i := 1; i < len(tasks); i++ {
		if stopped := tasks[i-1].StoppedAt; stopped.IsZero() || tasks[i].CreatedAt.Before(stopped) {
			t.Errorf("task %s was launched while %s was live", tasks[i].Group, tasks[i-1].Group)
		}
	}
}

func TestStoppedFromOutside(t *testing.T) {
	e := start(t, options{flags: []string{eventsOnly}})
	policies := map[string]corev1.RestartPolicy{"always": corev1.RestartPolicyAlways, "on-failure": corev1.RestartPolicyOnFailure, "never": corev1.RestartPolicyNever}
	for name, policy := range policies {
		e.run(name, policy, forever)
	}
	for name := range policies {
		must(t, e.AWS.StopTask(e.task(e.waitPod(name, ready)).ARN, "stopped in the console"))
	}
	for _, name := range []string{"always", "on-failure"} {
		pod := e.waitPod(name, readyAfterRestarts(1))
		tasks := e.tasks(pod)
		expect(t, name+": last state", lastStateOf(pod.Status.ContainerStatuses[0]), "Completed 0")
		expect(t, name+": address", pod.Status.PodIP, tasks[1].IP)
		expectInSequence(t, tasks...)
		e.waitSeen(name, func(p *corev1.Pod) bool { return p.Status.Phase == corev1.PodRunning && !ready(p) })
		e.never(name, "ended", ended)
		e.never(name, "Pending after it had run", func(p *corev1.Pod) bool {
			return p.Status.Phase == corev1.PodPending && len(p.Status.ContainerStatuses) > 0 && p.Status.ContainerStatuses[0].ContainerID != ""
		})
	}
	pod := e.waitPod("never", ended)
	expect(t, "a run-once pod that was cut short", pod.Status.Phase, corev1.PodFailed)
	expect(t, "DisruptionTarget", conditionOf(pod, corev1.DisruptionTarget), "")
	expect(t, "the status gives the reason", strings.Contains(pod.Status.Message, "stopped in the console"), true)
	e.task(pod)
	e.expectNoRefusedWrite()
}

func TestCrashesBackOff(t *testing.T) {
	e := start(t, options{flags: []string{restartAtOnce}})
	const app, setup = "containers: [{name: main, image: app}]", "initContainers: [{name: setup, image: setup}], "
	e.apply(podWithSpec("always", app) +
		podWithSpec("init", "restartPolicy: OnFailure, "+setup+app) +
		podWithSpec("init-once", "restartPolicy: Never, "+setup+app) +
		podWithSpec("pair", "containers: [{name: first, image: app}, {name: main, image: app}]"))
	always, init, pair := e.pod("always"), e.pod("init"), e.pod("pair")

	e.exitInTask(e.pod("init-once"), 1, "setup", 4)
	e.waitPod("init-once", inPhase(corev1.PodFailed))
	expect(t, "kubectl", e.columns("init-once"), "0/1 Init:Error 0")

	e.waitPod("pair", ready)
	e.exitInTask(pair, 1, "first", 1)
	pair = e.waitPod("pair", readyAfterRestarts(1))
	expect(t, "the crashed container's last state", lastStateOf(pair.Status.ContainerStatuses[0]), "Error 1")
	expect(t, "restarts of the one that shared its task", pair.Status.ContainerStatuses[1].RestartCount, 1)

	e.exitInTask(init, 1, "setup", 5)
	e.exitInTask(init, 2, "setup", 0)
	status := e.waitPod("init", ready).Status.InitContainerStatuses[0]
	expect(t, "init restarts", status.RestartCount, 1)
	expect(t, "init's last state", lastStateOf(status), "Error 5")
	// The new task repeats the init work, though the API server lets no status say so.
	e.exitInTask(init, 2, "main", 1)

	e.exitInTask(always, 1, "main", 0)
	e.exitInTask(always, 2, "main", 3)
	looping := e.waitSeen("always", waitingFor("CrashLoopBackOff"))
	status = looping.Status.ContainerStatuses[0]
	expect(t, "phase in back-off", looping.Status.Phase, corev1.PodRunning)
	expect(t, "restarts in back-off", status.RestartCount, 1)
	expect(t, "last state in back-off", lastStateOf(status), "Error 3")
	expect(t, "the status gives the delay", strings.Contains(status.State.Waiting.Message, "back-off 10s"), true)
	e.waitEvent(always, "BackOff")
	e.expectNoRefusedWrite()
	e.restartNode()

	always = e.waitPod("always", readyAfterRestarts(2))
	tasks := e.tasks(always)
	if due := status.LastTerminationState.Terminated.FinishedAt.Add(10 * time.Second); tasks[2].CreatedAt.Before(due) {
		t.Errorf("restarted at %s, before the back-off ended at %s", tasks[2].CreatedAt, due)
	}
	expect(t, "address", always.Status.PodIP, tasks[2].IP)
	expectInSequence(t, tasks...)

	e.exitInTask(init, 3, "setup", 0)
	e.exitInTask(init, 3, "main", 0)
	init = e.waitPod("init", ended)
	expect(t, "init", outcome(init), "Succeeded Completed 0")
	expect(t, "restarts after init", init.Status.ContainerStatuses[0].RestartCount, 1)
	e.task(e.pod("init-once"))
	e.expectNoRefusedWrite()
}

func TestDeadlinesAndImageUpdates(t *testing.T) {
	e := start(t, options{flags: []string{eventsOnly}})
	e.AWS.FailImagePull("nginx:typo")
	e.apply(podWithSpec("web", "containers: [{name: main, image: 'nginx:1'}]") +
		podWithSpec("once", "restartPolicy: Never, containers: [{name: main, image: 'nginx:1'}]") +
		podWithSpec("late", "activeDeadlineSeconds: 3, containers: [{name: main, image: 'nginx:typo'}]"))

	e.waitPod("web", ready)
	e.kubectl("set", "image", "pod/web", "main=nginx:typo")
	expect(t, "phase while the pull fails", e.waitSeen("web", waitingFor("ImagePullBackOff")).Status.Phase, corev1.PodRunning)
	e.kubectl("set", "image", "pod/web", "main=nginx:2")
	web := e.waitPod("web", readyAfterRestarts(1))
	expect(t, "image", web.Status.ContainerStatuses[0].Image, "nginx:2")
	expect(t, "the task's image", e.waitTask(web, "RUNNING").Container("main").Image, "nginx:2")
	expectInSequence(t, e.tasks(web)...)

	once := e.waitPod("once", ready)
	e.kubectl("set", "image", "pod/once", "main=nginx:2")
	e.waitEvent(once, "ImageUpdateIgnored")
	expect(t, "the run-once task", e.task(once).DesiredStatus, "RUNNING")

	e.kubectl("patch", "pod", "web", "once", "-p", `{"spec":{"activeDeadlineSeconds":1}}`)
	for _, name := range []string{"web", "once", "late"} {
		pod := e.waitPod(name, ended)
		expect(t, name, string(pod.Status.Phase)+" "+pod.Status.Reason, "Failed DeadlineExceeded")
	}
	e.waitNoLiveTask()
	e.expectNoRefusedWrite()
}

func TestFinishedStaysFinished(t *testing.T) {
	e := start(t, options{flags: []string{restartAtOnce, "--reconcile-interval=1s", "--ecs-consistency-window=2s"}})
	for _, name := range []string{"finished", "unheard", "forgotten"} {
		e.run(name, corev1.RestartPolicyNever, forever)
	}
	e.run("server", corev1.RestartPolicyAlways, forever)
	finished, unheard, forgotten, server := e.waitPod("finished", ready), e.waitPod("unheard", ready), e.waitPod("forgotten", ready), e.waitPod("server", ready)
	e.exitInTask(finished, 1, "main", 0)
	e.waitTask(finished, "STOPPED")
	finished = e.waitPod("finished", ended)
	e.waitReconcile()

	e.node.Kill()
	undo := e.AWS.DropEvents(nil)
	for _, pod := range []*corev1.Pod{unheard, forgotten, server} {
		e.exitInTask(pod, 1, "main", 0)
		e.waitTask(pod, "STOPPED")
	}
	for _, pod := range []*corev1.Pod{finished, forgotten, server} {
		must(t, e.AWS.ForgetTask(e.task(pod).ARN))
	}
	undo()
	e.restartNode()

	expect(t, "ended while the node was down", outcome(e.waitPod("unheard", ended)), "Succeeded Completed 0")
	expect(t, "forgotten by ECS", outcome(e.waitPod("forgotten", ended)), "Failed ContainerStatusUnknown 137")
	expect(t, "a forgotten server's last state", lastStateOf(e.waitPod("server", readyAfterRestarts(1)).Status.ContainerStatuses[0]), "ContainerStatusUnknown 137")
	e.waitReconcile()
	expect(t, "outcome", outcome(finished), "Succeeded Completed 0")
	expect(t, "the finished pod's status", e.pod("finished").Status, finished.Status)
	for _, pod := range []*corev1.Pod{finished, unheard, forgotten} {
		e.task(pod)
	}
	e.expectNoRefusedWrite()
}

func TestSameNameNewPod(t *testing.T) {
	e := start(t, options{flags: []string{restartAtOnce, "--reconcile-interval=1s"}})
	manifest := podWithSpec("twin", `restartPolicy: Never, terminationGracePeriodSeconds: 120, containers: [{name: main, image: busybox,
  command: [sh, -c, 'trap "sleep 3600" TERM; sleep 86400 & wait'], env: [{name: POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}]}]`)
	e.apply(manifest)
	old := e.waitPod("twin", ready)
	e.kubectl("delete", "pod", "twin", "--force", "--grace-period=0")
	e.apply(manifest)
	pod := e.waitPod("twin", func(p *corev1.Pod) bool { return p.UID != old.UID && len(p.Status.ContainerStatuses) > 0 })
	e.eventually("the stop of the old task", func() bool { return e.task(old).DesiredStatus == "STOPPED" })
	// The next process can learn of the old pod only from ECS.
	e.restartNode()
	e.waitReconcile()
	expect(t, "tasks while the old one stops", len(e.tasks(pod)), 0)

	e.exit(old, "main", 7)
	e.waitPod("twin", readyAfterRestarts(0))
	e.waitReconcile()
	expect(t, "kubectl", e.columns("twin"), "1/1 Running 0")
	expect(t, "POD_UID", environment(e.task(pod), "main")["POD_UID"], string(pod.UID))
	expectInSequence(t, e.task(old), e.task(pod))
	e.never("twin", "given its predecessor's exit", func(p *corev1.Pod) bool {
		statuses := p.Status.ContainerStatuses
		return p.UID == pod.UID && len(statuses) > 0 && (statuses[0].State.Terminated != nil || lastStateOf(statuses[0]) != "")
	})
}
