package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

// countRun begins a script of a container with the emptyDir /d. It sets $n to the number of the run, from 1, and logs that.
const countRun = `echo >>/d/runs; n=$(wc -l </d/runs); echo run $n; `

// countingPod is cuedPod with an emptyDir. In its spec, COUNTED is busybox with that mounted, and COUNT is countRun.
func countingPod(name, spec string) string {
	words := strings.NewReplacer("COUNTED", "BOX, volumeMounts: [{name: d, mountPath: /d}]", "COUNT; ", countRun)
	return cuedPod(name, "\n  volumes: [{name: d, emptyDir: {}}]"+words.Replace(spec))
}

// inNewTasks gives a cuedPod a new task for each restart.
func inNewTasks(manifest string) string {
	return strings.Replace(manifest, "labels:", "annotations: {fargate-kubelet.io/restart: new-task}, labels:", 1)
}

// runsOf describes each container, in order of name, as "main: Running, 1 restarts, after Error 3".
func runsOf(pod *corev1.Pod) (all []string) {
	for _, s := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		text := "Running"
		if end := s.State.Terminated; end != nil {
			text = fmt.Sprint(end.Reason, " ", end.ExitCode)
		} else if s.State.Waiting != nil {
			text = s.State.Waiting.Reason
		}
		if s.RestartCount > 0 || lastStateOf(s) != "" {
			text += fmt.Sprintf(", %d restarts, after %s", s.RestartCount, lastStateOf(s))
		}
		all = append(all, s.Name+": "+text)
	}
	slices.Sort(all)
	return all
}

// waitRuns waits for a pod's phase and containers, and fails the test unless the pod has had one task.
func (e *env) waitRuns(name string, phase corev1.PodPhase, want ...string) *corev1.Pod {
	e.t.Helper()
	slices.Sort(want)
	pod := e.waitPod(name, func(p *corev1.Pod) bool { return p.Status.Phase == phase && slices.Equal(runsOf(p), want) })
	e.task(pod)
	return pod
}

// waitLogs waits for the output of kubectl logs, since a new leader needs a moment to serve.
func (e *env) waitLogs(want string, args ...string) {
	e.t.Helper()
	var out string
	e.eventually(fmt.Sprint("an answer to kubectl logs ", args), func() bool {
		var err error
		out, err = e.tryKubectl("", append([]string{"logs"}, args...)...)
		return err == nil && out != ""
	})
	expect(e.t, fmt.Sprint("kubectl logs ", args), out, want)
}

func TestAContainerRestartsAloneInItsTask(t *testing.T) {
	e := start(t, options{real: true})
	// In CloudWatch Logs only the driver's timestamps tell runs apart, and a busy driver stamps late. So runs pause before they end.
	e.apply(countingPod("helper-waits", `
  restartPolicy: OnFailure
  containers:
  - {name: work, COUNTED, command: [sh, -c, 'COUNT; echo bye $n; sleep 2; test $n = 2 && touch /d/done']}
  - {name: helper, COUNTED, command: [sh, -c, 'until test -f /d/done; do sleep 0.1; done']}`) + countingPod("server", `
  initContainers: [{name: init, BOX, command: [echo, run]}]
  containers:
  - {name: main, COUNTED, command: [sh, -c, 'COUNT; CUE(9001); echo bye $n; sleep 2; exit 3']}
  - {name: neighbour, BOX, command: [sh, -c, 'echo run; FOREVER']}`) + countingPod("hangs", `
  containers:
  - name: main
    BOX
    volumeMounts: [{name: d, mountPath: /d}]
    command: [sh, -c, 'trap "exit 0" TERM; COUNT; sleep 3600 & wait']
    livenessProbe: {exec: {command: [sh, -c, 'test "$(cat /d/runs | wc -l)" != 1 || ! mkdir /d/failed']}, periodSeconds: 1, failureThreshold: 1, timeoutSeconds: 20}`) + countingPod("init-retries", `
  initContainers:
  - {name: first, BOX, command: [echo, run]}
  - {name: flaky, COUNTED, command: [sh, -c, 'COUNT; sleep 2; test $n = 2 || exit 5']}
  containers: [{name: main, BOX, command: [sh, -c, 'FOREVER']}]`) + inNewTasks(countingPod("new-task", `
  containers: [{name: main, COUNTED, command: [sh, -c, 'COUNT; CUE(9001); exit 3']}]`)))

	before := e.waitPod("server", ready)
	first, rest := e.followLogs("server", "main")
	e.cue(before, 9001)
	server := e.waitRuns("server", corev1.PodRunning, "init: Completed 0", "main: Running, 1 restarts, after Error 3", "neighbour: Running")
	expect(t, "what a follower got", first+rest(), "run 1\nbye 1\n")
	expect(t, "address", server.Status.PodIP, before.Status.PodIP)
	expect(t, "the neighbour's status", server.Status.ContainerStatuses[1], before.Status.ContainerStatuses[1])
	e.waitLogs("run 2\n", "server", "-c", "main")
	e.cue(server, 9001)
	looping := e.waitSeen("server", waitingFor("CrashLoopBackOff")).Pod
	expect(t, "in back-off", runsOf(looping)[1], "main: CrashLoopBackOff, 1 restarts, after Error 3")
	expect(t, "the status gives the delay", strings.Contains(looping.Status.ContainerStatuses[0].State.Waiting.Message, "back-off 10s"), true)
	e.waitEvent(server, "BackOff")

	e.cue(e.waitPod("new-task", ready), 9001)
	replaced := e.waitPod("new-task", readyAfterRestarts(1))
	expect(t, "tasks with the annotation", len(e.tasks(replaced)), 2)
	e.waitLogs("run 1\n", "new-task")

	hangs := e.waitRuns("hangs", corev1.PodRunning, "main: Running, 1 restarts, after Completed 0")
	e.waitEventSaying(hangs, "Killing", "failed liveness probe, will be restarted")
	retried := e.waitRuns("init-retries", corev1.PodRunning, "first: Completed 0", "flaky: Completed 0, 1 restarts, after Error 5", "main: Running")
	expect(t, "the log of the init container before", e.logs(retried, "first"), []string{"run"})
	e.waitTask(e.waitRuns("helper-waits", corev1.PodSucceeded, "work: Completed 0, 1 restarts, after Error 1", "helper: Completed 0"), "STOPPED")
	server = e.waitRuns("server", corev1.PodRunning, "init: Completed 0", "main: Running, 2 restarts, after Error 3", "neighbour: Running")
	for _, container := range []string{"init", "neighbour"} {
		expect(t, "the log of "+container, e.logs(server, container), []string{"run"})
	}
	e.expectNoRefusedWrite()

	// A new leader has only the status to tell the runs apart by.
	e.restartNode()
	e.waitLogs("run 2\nbye 2\n", "helper-waits", "-c", "work")
	e.waitLogs("run 1\nbye 1\n", "helper-waits", "-c", "work", "--previous")
	e.waitLogs("run 2\n", "init-retries", "-c", "flaky")
	e.waitLogs("run 1\n", "init-retries", "-c", "flaky", "--previous")
	e.waitLogs("run 3\n", "server", "-c", "main")
	e.waitLogs("run 2\nbye 2\n", "server", "-c", "main", "--previous")
}

func TestContainersRestartWhileTheNodeIsDown(t *testing.T) {
	e := start(t, options{real: true})
	e.apply("{apiVersion: v1, kind: Secret, metadata: {name: key}, stringData: {key: first}}\n" + countingPod("server", `
  containers: [{name: main, COUNTED, envFrom: [{secretRef: {name: key}}], command: [sh, -c, 'COUNT; echo $n has $key; CUE(900$n); printf why$n >/dev/termination-log; exit $n']}]`) + countingPod("job", `
  restartPolicy: OnFailure
  containers: [{name: main, COUNTED, command: [sh, -c, 'COUNT; test $n = 2 || { CUE(9001); exit 4; }']}]`))
	server, job := e.waitPod("server", ready), e.waitPod("job", ready)

	e.node.Kill()
	e.cue(job, 9001)
	e.cue(server, 9001)
	e.cue(server, 9002)
	e.waitLog(server, "main", "3 has first")
	e.waitLog(job, "main", "run 2")
	e.restartNode()

	server = e.waitRuns("server", corev1.PodRunning, "main: Running, 2 restarts, after Error 2")
	expect(t, "the last termination message", server.Status.ContainerStatuses[0].LastTerminationState.Terminated.Message, "why2")
	e.waitRuns("job", corev1.PodSucceeded, "main: Completed 0, 1 restarts, after Error 4")
	e.waitLogs("run 2\n2 has first\n", "server", "--previous")
	e.expectNoRefusedWrite()
}

func TestARestartGetsCurrentSecrets(t *testing.T) {
	e := start(t, options{real: true})
	pod := func(name string) string {
		return fmt.Sprintf("---\n{apiVersion: v1, kind: Secret, metadata: {name: %s}, stringData: {key: first}}\n", name) + cuedPod(name, `
  containers: [{name: main, BOX, envFrom: [{secretRef: {name: `+name+`}}], command: [sh, -c, 'echo $key $0; CUE(9001); exit 1'], args: ["$(key)"]}]`)
	}
	e.apply(pod("changed") + pod("deleted"))
	changed, deleted := e.waitPod("changed", ready), e.waitPod("deleted", ready)

	e.kubectl("patch", "secret", "changed", "-p", `{"stringData":{"key":"second"}}`)
	e.cue(changed, 9001)
	e.kubectl("delete", "secret", "deleted")
	e.cue(deleted, 9001)

	e.waitRuns("changed", corev1.PodRunning, "main: Running, 1 restarts, after Error 1")
	e.waitLogs("second second\n", "changed")
	deleted = e.waitRuns("deleted", corev1.PodRunning, "main: CreateContainerConfigError, 0 restarts, after Error 1")
	expect(t, "why it waits", deleted.Status.ContainerStatuses[0].State.Waiting.Message, `secret "deleted" not found`)
	e.kubectl("create", "secret", "generic", "deleted", "--from-literal=key=again")
	e.waitRuns("deleted", corev1.PodRunning, "main: Running, 1 restarts, after Error 1")
	e.waitLogs("again again\n", "deleted")
}

func TestAContainersOwnRestartPolicyAndRules(t *testing.T) {
	e := start(t, options{real: true})
	const on42 = "restartPolicy: Never, restartPolicyRules: [{action: Restart, exitCodes: {operator: In, values: [42]}}]"
	e.apply(countingPod("rules", `
  restartPolicy: Never
  containers: [{name: main, COUNTED, `+on42+`, command: [sh, -c, 'COUNT; exit $((41 + n))']}]`) + countingPod("retries", `
  restartPolicy: Never
  containers: [{name: main, COUNTED, restartPolicy: OnFailure, command: [sh, -c, 'COUNT; test $n = 2']}]`) + countingPod("one-ends", `
  containers:
  - {name: once, BOX, restartPolicy: Never, command: [sh, -c, 'echo run; exit 6']}
  - {name: main, BOX, command: [sh, -c, 'CUE(9001); exit 3']}`) + countingPod("init-once", `
  initContainers: [{name: init, BOX, restartPolicy: Never, command: [sh, -c, 'exit 7']}]
  containers: [{name: main, BOX, command: [echo, run]}]`))

	e.waitRuns("rules", corev1.PodFailed, "main: Error 43, 1 restarts, after Error 42")
	e.waitRuns("retries", corev1.PodSucceeded, "main: Completed 0, 1 restarts, after Error 1")
	e.waitRuns("init-once", corev1.PodFailed, "init: Error 7", "main: PodInitializing")
	e.cue(e.waitRuns("one-ends", corev1.PodRunning, "once: Error 6", "main: Running"), 9001)
	pod := e.waitRuns("one-ends", corev1.PodRunning, "once: Error 6", "main: Running, 1 restarts, after Error 3")
	expect(t, "the log of the container that ended", e.logs(pod, "once"), []string{"run"})
	e.expectNoRefusedWrite()
}

func TestAnOutOfMemoryKillIsFollowedByARestart(t *testing.T) {
	e := start(t, options{real: true})
	const hog = "dd if=/dev/zero of=/dev/null bs=256M"
	scripts := map[string]string{"main-process": "exec " + hog, "child": hog}
	for name, script := range scripts {
		e.apply(countingPod(name, `
  containers: [{name: main, COUNTED, resources: {limits: {memory: 64Mi}}, command: [sh, -c, 'COUNT; test $n = 2 || `+script+`; FOREVER']}]`))
	}
	for name := range scripts {
		e.waitRuns(name, corev1.PodRunning, "main: Running, 1 restarts, after OOMKilled 137")
	}
}

func TestAChangedImageStopsOneContainerOfARunOncePod(t *testing.T) {
	e := start(t, options{real: true})
	e.apply(cuedPod("p", `
  restartPolicy: Never
  containers:
  - {name: step, BOX, command: [echo, run]}
  - {name: helper, BOX, command: [sh, -c, 'trap "echo stopped; exit 0" TERM; echo run; sleep 3600 & wait']}
  - {name: other, BOX, command: [sh, -c, 'CUE(9001)']}`))
	pod := e.waitRuns("p", corev1.PodRunning, "step: Completed 0", "helper: Running", "other: Running")
	e.waitLog(pod, "helper", "run")
	e.kubectl("set", "image", "pod/p", "helper=busybox:1.37")
	e.cue(e.waitRuns("p", corev1.PodRunning, "step: Completed 0", "helper: Completed 0", "other: Running"), 9001)
	e.waitTask(e.waitRuns("p", corev1.PodSucceeded, "step: Completed 0", "helper: Completed 0", "other: Completed 0"), "STOPPED")
	expect(t, "the logs", [][]string{e.logs(pod, "step"), e.logs(pod, "helper")}, [][]string{{"run"}, {"run", "stopped"}})
	e.expectNoRefusedWrite()
}
