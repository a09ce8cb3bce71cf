package e2e

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/localaws"
)

// endsOf gives each container's end as "name reason code message", init containers first.
func endsOf(pod *corev1.Pod) (ends []string) {
	for _, statuses := range [][]corev1.ContainerStatus{pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses} {
		for _, s := range statuses {
			if end := s.State.Terminated; end != nil {
				ends = append(ends, strings.TrimSpace(fmt.Sprintf("%s %s %d %s", s.Name, end.Reason, end.ExitCode, end.Message)))
			}
		}
	}
	return ends
}

func TestRealContainersTellHowTheyEnded(t *testing.T) {
	e := start(t, options{real: true, flags: []string{eventsOnly}})
	e.apply(cuedPod("ends", `
  restartPolicy: Never
  containers:
  - {name: exits-42, BOX, command: [sh, -c, 'printf "input rejected" > /dev/termination-log; exit 42']}
  - {name: from-logs, BOX, command: [sh, -c, 'echo last words >&2; exit 255'], terminationMessagePolicy: FallbackToLogsOnError}
  - {name: hungry, BOX, command: [dd, if=/dev/zero, of=/dev/null, bs=256M], resources: {limits: {memory: 64Mi}}}
  - {name: missing, BOX, command: [no-such-program]}
  - name: survivor
    BOX
    terminationMessagePolicy: FallbackToLogsOnError
    command: [sh, -c, '(true &); (true &); echo line 1; CUE(9001); echo line 2; echo zombies $(cat /proc/[0-9]*/stat | grep -c ") Z ")']`) + cuedPod("bad-init", `
  restartPolicy: Never
  initContainers: [{name: init, BOX, command: [sh, -c, 'printf "no schema" > /dev/termination-log; exit 9']}]
  containers: [{name: main, BOX, command: [echo, ran]}]`) + inNewTasks(cuedPod("half-done", `
  restartPolicy: OnFailure
  containers:
  - {name: done, BOX, command: [echo, once]}
  - {name: flaky, BOX, command: [sh, -c, 'CUE(9001) && exit 1']}`)))

	pod := e.waitPod("ends", func(pod *corev1.Pod) bool { return len(endsOf(pod)) >= 4 })
	expect(t, "phase while one runs", pod.Status.Phase, corev1.PodRunning)
	e.waitLog(pod, "survivor", "line 1")
	e.cue(pod, 9001)
	pod = e.waitPod("ends", inPhase(corev1.PodFailed))
	ends := endsOf(pod)
	// A cgroup kills the program, and its launcher reports that. The watchdog kills both, and ECS does.
	ends[2] = strings.TrimSuffix(ends[2], " OutOfMemoryError: Container killed due to memory usage")
	expect(t, "ends", ends, []string{
		"exits-42 Error 42 input rejected", "from-logs Error 255 last words", "hungry OOMKilled 137",
		`missing StartError 128 exec: "no-such-program": executable file not found in $PATH`, "survivor Completed 0",
	})
	for _, s := range pod.Status.ContainerStatuses {
		if end := s.State.Terminated; s.RestartCount != 0 || end.StartedAt.IsZero() || end.FinishedAt.Before(&end.StartedAt) {
			t.Errorf("container %s: %+v", s.Name, s)
		}
	}
	expect(t, "log", e.logs(pod, "survivor"), []string{"line 1", "line 2", "zombies 0"})
	expect(t, "stop code", fmt.Sprint(e.waitTask(pod, "STOPPED").StopCode), "EssentialContainerExited")

	pod = e.waitPod("bad-init", inPhase(corev1.PodFailed))
	expect(t, "ends", endsOf(pod), []string{"init Error 9 no schema"})
	e.waitTask(pod, "STOPPED")
	expect(t, "log after a failed init container", e.logs(pod, "main"), nil)

	e.cue(e.waitPod("half-done", func(pod *corev1.Pod) bool { return len(endsOf(pod)) == 1 }), 9001)
	pod = e.waitPod("half-done", func(pod *corev1.Pod) bool {
		s := pod.Status.ContainerStatuses[1]
		return s.RestartCount == 1 && s.State.Running != nil
	})
	expect(t, "ends", endsOf(pod), []string{"done Completed 0"})
	expect(t, "restarts of the finished container", pod.Status.ContainerStatuses[0].RestartCount, 0)
	expect(t, "its log", e.logs(pod, "done"), []string{"once"})
}

func TestRealContainersGetTheirGrace(t *testing.T) {
	e := start(t, options{real: true, flags: []string{eventsOnly}})
	const drains = `
  - name: main
    BOX
    command: [sh, -c, 'trap "cat /tmp/drained; exit 0" TERM; echo serving; sleep 3600 & wait']
    lifecycle: {preStop: {exec: {command: [sh, -c, 'CUE(9001); echo drained first >/tmp/drained']}}}`
	e.apply(cuedPod("long", `
  terminationGracePeriodSeconds: 600
  containers:`+drains+`
  - {name: quick, BOX, command: [sh, -c, 'trap "echo leaving; exit 0" TERM; echo serving; sleep 3600 & wait']}`) +
		cuedPod("usual", "\n  terminationGracePeriodSeconds: 90\n  containers:"+drains) + cuedPod("deaf", `
  terminationGracePeriodSeconds: 600
  containers: [{name: main, BOX, command: [sh, -c, 'trap "" TERM; echo serving; sleep 3600']}]`))
	long, usual, deaf := e.waitPod("long", ready), e.waitPod("usual", ready), e.waitPod("deaf", ready)
	for _, pod := range []*corev1.Pod{long, usual, deaf} {
		e.waitLog(pod, "main", "serving")
	}
	e.waitLog(long, "quick", "serving")
	e.kubectl("delete", "pod", "long", "usual", "--wait=false")
	e.waitLog(long, "quick", "leaving")

	e.kubectl("delete", "pod", "deaf", "--wait=false", "--grace-period=3")
	expect(t, "end of a container that ignores the signal", outcome(e.waitGone(deaf).Pod), "Failed Error 137")

	// Once ECS is stopping a task, for whatever reason, it allows only 120 s more.
	expect(t, "the draining task's desired status", e.task(long).DesiredStatus, "RUNNING")
	for _, pod := range []*corev1.Pod{long, usual} {
		expect(t, "log during preStop", e.logs(e.pod(pod.Name), "main"), []string{"serving"})
		e.cue(pod, 9001)
		expect(t, "end", outcome(e.waitGone(pod).Pod), "Succeeded Completed 0")
		expect(t, "log", e.logs(pod, "main"), []string{"serving", "drained first"})
	}
	for _, stop := range awsRequests[struct{ Task string }](t, e.AWS, "StopTask") {
		if stop.Task == e.task(long).ARN {
			t.Error("StopTask was called for the draining task")
		}
	}
}

func TestSidecarsSurroundAJobsWork(t *testing.T) {
	e := start(t, options{real: true, flags: []string{eventsOnly}})
	e.apply(withCues(`
apiVersion: batch/v1
kind: Job
metadata: {name: work}
spec:
  backoffLimit: 0
  template:
    metadata: {labels: {app: work}}
    spec:
      restartPolicy: Never
      volumes: [{name: v, emptyDir: {}}]
      initContainers:
      - name: first
        BOX
        restartPolicy: Always
        volumeMounts: &v [{name: v, mountPath: /v}]
        command: [sh, -c, 'trap "cat /v/order; exit 0" TERM; sleep 1; echo first up >>/v/order; sleep 3600 & wait']
        startupProbe: {exec: {command: [test, -f, /v/order]}, periodSeconds: 1, failureThreshold: 300}
      - {name: init, BOX, volumeMounts: *v, command: [sh, -c, 'echo init >>/v/order']}
      - name: second
        BOX
        restartPolicy: Always
        volumeMounts: *v
        command: [sh, -c, 'test -f /v/again || { CUE(9001); touch /v/again; exit 5; }; trap "sleep 1; echo second down >>/v/order; exit 1" TERM; echo again; sleep 3600 & wait']
      containers:
      - name: main
        BOX
        volumeMounts: *v
        command: [sh, -c, 'CUE(9002); echo work done >>/v/order']
        lifecycle: {postStart: {exec: {command: [sh, -c, 'echo postStart >>/v/order']}}}
`))
	pod := e.waitPod("app=work", ready)
	e.cue(pod, 9001)
	pod = e.waitPod("app=work", func(pod *corev1.Pod) bool { return ready(pod) && pod.Status.InitContainerStatuses[2].RestartCount == 1 })
	expect(t, "the sidecar's last exit code", pod.Status.InitContainerStatuses[2].LastTerminationState.Terminated.ExitCode, 5)
	e.waitLog(pod, "second", "again")
	e.cue(pod, 9002)
	pod = e.waitPod("app=work", ended)
	expect(t, "phase", pod.Status.Phase, corev1.PodSucceeded)
	e.waitTask(pod, "STOPPED")
	expect(t, "order", e.Logs(e.task(pod), "first"), []string{"first up", "init", "postStart", "work done", "second down"})
	pod = e.waitPod("app=work", func(pod *corev1.Pod) bool { return len(endsOf(pod)) == 4 })
	expect(t, "ends", endsOf(pod), []string{"first Completed 0", "init Completed 0", "second Error 1", "main Completed 0"})
	expect(t, "the sidecar's restarts", pod.Status.InitContainerStatuses[2].RestartCount, 1)
	e.kubectl("wait", "--for=condition=Complete", "--timeout=80s", "job/work")
}

func TestRealContainersAreReplacedCleanly(t *testing.T) {
	e := start(t, options{real: true, flags: []string{eventsOnly}})
	sameName := cuedPod("same", `
  restartPolicy: Never
  containers:
  - name: main
    BOX
    command: [sh, -c, 'trap "sleep 5; exit 7" TERM; echo "$POD_UID"; sleep 3600 & wait']
    env: [{name: POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}]`)
	e.apply(sameName + cuedPod("outside", `
  containers: [{name: main, BOX, command: [sh, -c, 'trap "exit 0" TERM; echo started; CUE(9001) & sleep 3600 & wait']}]`))
	old, outside := e.waitPod("same", ready), e.waitPod("outside", ready)
	e.waitLog(old, "main", string(old.UID))
	e.waitLog(outside, "main", "started")
	must(t, e.AWS.StopTask(e.task(outside).ARN, "by hand"))
	e.kubectl("delete", "pod", "same", "--force", "--grace-period=0")
	e.apply(sameName)
	successor := e.waitPod("same", func(pod *corev1.Pod) bool { return pod.UID != old.UID && ready(pod) })
	e.waitTask(old, "STOPPED")

	again := e.waitPod("outside", readyAfterRestarts(1))
	expect(t, "UID", again.UID, outside.UID)
	expect(t, "last exit code", again.Status.ContainerStatuses[0].LastTerminationState.Terminated.ExitCode, 0)
	e.cue(again, 9001)
	e.waitSeen("outside", runningUnready)
	e.never("outside", "ended", ended)

	e.waitDrained()
	e.waitLog(successor, "main", string(successor.UID))
	expect(t, "the new pod's log", e.logs(successor, "main"), []string{string(successor.UID)})
	expect(t, "the new pod's status", e.pod("same").Status, successor.Status)
}

func TestRealJobRunsOnceThoughStartsFailBriefly(t *testing.T) {
	e := start(t, options{real: true})
	undo := e.AWS.RefuseLaunches(localaws.NoCapacity, localaws.UntilCleared)
	e.apply(withCues(`
apiVersion: batch/v1
kind: Job
metadata: {name: brief}
spec:
  completions: 3
  parallelism: 3
  backoffLimit: 0
  template:
    metadata: {labels: {app: brief}}
    spec: {restartPolicy: Never, containers: [{name: main, BOX, command: [echo, done]}]}
`))
	first := e.waitPods("app=brief", 3, inPhase(corev1.PodPending))[0]
	e.eventually("a Warning with the cause", func() bool {
		return strings.Contains(e.kubectl("get", "events", "--field-selector=type=Warning,involvedObject.name="+first.Name), "apacity")
	})
	undo()
	e.AWS.LoseReplies("RunTask", 1)
	for _, pod := range e.waitPods("app=brief", 3, inPhase(corev1.PodSucceeded)) {
		expect(t, "log", e.logs(pod, "main"), []string{"done"})
	}
	e.kubectl("wait", "--for=condition=Complete", "--timeout=80s", "job/brief")
	expect(t, "tasks", len(e.AWS.Tasks()), 3)
}
