//go:build compat

package e2e

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/devtools"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox"
)

// The releases are built before TestMain, as there is no internet inside the namespaces.
var releases, releasesErr = devtools.Releases(context.Background())

// A build is a node and the image of the launcher that it is given.
type build struct{ node, launcherImage string }

const releasedLauncher = "sandbox.invalid/fargate-launcher:released"

func withEachRelease(t *testing.T, test func(e *env, released, current build)) {
	t.Parallel()
	must(t, releasesErr)
	for _, release := range releases {
		t.Run(release.Name, func(t *testing.T) {
			e := start(t, options{real: true, noNode: true})
			must(t, e.AddLauncher(releasedLauncher, filepath.Join(release.Bin, "fargate-launcher")))
			test(e, build{filepath.Join(release.Bin, "fargate-kubelet"), releasedLauncher}, build{binary(t, "fargate-kubelet"), sandbox.LauncherImage})
		})
	}
}

func TestUpgradeFromARelease(t *testing.T) {
	withEachRelease(t, func(e *env, released, current build) { e.runPodsThrough(released, current) })
}

func TestRollbackToARelease(t *testing.T) {
	withEachRelease(t, func(e *env, released, current build) { e.runPodsThrough(current, released) })
}

func TestLauncherOfAReleaseServesNewPods(t *testing.T) {
	withEachRelease(t, func(e *env, released, current build) {
		mixed := build{current.node, released.launcherImage}
		e.runPodsThrough(mixed, mixed)
	})
}

func TestLauncherOfAReleaseIsNotSilentlyDifferent(t *testing.T) {
	withEachRelease(t, func(e *env, released, current build) {
		e.rollTo(build{current.node, released.launcherImage})
		e.apply(cuedPod("own-policy", `
  containers: [{name: main, BOX, restartPolicy: Never, command: [echo, run]}]`) + cuedPod("shell", `
  restartPolicy: Never
  containers: [{name: main, BOX, stdin: true, tty: true, command: [test, -p, /dev/stdin]}]`))
		waits := e.waitPod("own-policy", waitingFor("CreateContainerConfigError"))
		message := waits.Status.ContainerStatuses[0].State.Waiting.Message
		expect(e.t, "the fix is in "+message, strings.Contains(message, "update --launcher-image"), true)

		shell := e.waitPod("shell", ended)
		expect(e.t, "the phase of the pod that needs an open input", shell.Status.Phase, corev1.PodSucceeded)
		expect(e.t, "ECS is to keep its input open", definitionOf(e.task(shell), "main").Interactive, new(true))
		e.waitEventSaying(shell, "NoTerminal", "update --launcher-image")
		expect(e.t, "the log of the pod that waits", e.logs(waits, "main"), nil)
	})
}

// A task restarts its containers as it did when it began, whichever node follows it.
func TestRestartsInPlaceAcrossARelease(t *testing.T) {
	withEachRelease(t, func(e *env, released, current build) {
		const spec = `
  initContainers: [{name: side, BOX, restartPolicy: Always, command: [sh, -c, 'CUE(9000)']}]
  containers: [{name: main, COUNTED, command: [sh, -c, 'COUNT; CUE(900$n); exit $n']}]`
		e.rollTo(current)
		e.apply(countingPod("new", spec))
		e.cue(e.waitPod("new", ready), 9000)
		e.cue(e.pod("new"), 9001)
		const side = "side: Running, 1 restarts, after Completed 0"
		pod := e.waitRuns("new", corev1.PodRunning, side, "main: Running, 1 restarts, after Error 1")

		e.rollTo(released)
		e.apply(countingPod("old", spec))
		e.waitReconcile()
		e.waitRuns("new", corev1.PodRunning, side, "main: Running, 1 restarts, after Error 1")
		e.cue(pod, 9002)
		e.waitLog(pod, "main", "run 3")
		e.waitRuns("new", corev1.PodRunning, side, "main: Running, 2 restarts, after Error 2")
		old := e.waitPod("old", ready)

		e.rollTo(current)
		e.waitRuns("new", corev1.PodRunning, side, "main: Running, 2 restarts, after Error 2")
		// The release's status has whole seconds, so two quick runs are told apart only once the agent has reported.
		e.eventually("the previous log to hold the second run alone", func() bool {
			out, _ := e.tryKubectl("", "logs", "new", "-c", "main", "--previous")
			return out == "run 2\n"
		})
		e.cue(old, 9001)
		e.waitPod("old", readyAfterRestarts(1))
		expect(e.t, "tasks of the pod that the release began", len(e.tasks(old)), 2)
	})
}

// The release stores only what it knows of, so anything newer that it leaves on a pod goes stale.
func TestUpgradeAfterARollbackToARelease(t *testing.T) {
	withEachRelease(t, func(e *env, released, current build) {
		e.rollTo(current)
		const waitsForConfigMap = `
  restartPolicy: Never
  containers: [{name: main, BOX, envFrom: [{configMapRef: {name: late}}], command: [sh, -c, 'echo run; CUE(9001); exit 7']}]`
		e.apply(crashingPod + cuedPod("late", waitsForConfigMap) + cuedPod("forgotten", waitsForConfigMap))
		e.waitPod("crashes", ready)
		e.waitPod("late", waitingFor("CreateContainerConfigError"))
		e.waitPod("forgotten", waitingFor("CreateContainerConfigError"))

		e.rollTo(released)
		e.kubectl("create", "configmap", "late")
		e.crash(0)
		late := e.waitPod("late", ready)
		crashes := e.waitPod("crashes", readyAfterRestarts(1))
		forgotten := e.waitPod("forgotten", ready)
		e.cue(forgotten, 9001)
		e.waitPod("forgotten", ended)
		must(e.t, e.AWS.ForgetTask(e.waitTask(forgotten, "STOPPED").ARN))

		e.rollTo(current)
		e.waitReconcile()
		e.cue(late, 9001)
		for _, pod := range []*corev1.Pod{late, forgotten} {
			expect(e.t, "end of "+pod.Name, outcome(e.waitPod(pod.Name, ended)), "Failed Error 7")
			expect(e.t, "tasks of "+pod.Name, len(e.tasks(pod)), 1)
		}
		expect(e.t, "tasks of crashes", len(e.tasks(crashes)), 2)
		e.crash(1)
		e.waitSeen("crashes", backingOff("10s"))
	})
}

// crashingPod gets a new task at each restart from every build, so its back-off is the stored state's.
var crashingPod = inNewTasks(cuedPod("crashes", `
  containers: [{name: main, BOX, command: [sh, -c, 'echo run; CUE(9001); exit 3']}]`))

// crash ends the run of crashingPod that follows so many restarts.
func (e *env) crash(restarts int32) {
	e.t.Helper()
	e.cue(e.waitPod("crashes", readyAfterRestarts(restarts)), 9001)
}

// backingOff matches a delay. That follows from the count of crashes, which only the stored state has.
func backingOff(delay string) condition {
	return func(p *corev1.Pod) bool {
		return waitingFor("CrashLoopBackOff")(p) && strings.Contains(p.Status.ContainerStatuses[0].State.Waiting.Message, "back-off "+delay)
	}
}

// rollTo changes the node as a Deployment does: a new replica stands by, and then the old one stops.
func (e *env) rollTo(b build) {
	e.t.Helper()
	next, err := e.StartNode(sandbox.NodeOptions{Name: e.nodeName, Binary: b.node, Flags: []string{
		"--launcher-image=" + b.launcherImage, "--log-level=debug", "--reconcile-interval=2s", "--token-refresh-interval=2s",
	}})
	must(e.t, err)
	must(e.t, next.WaitReady(e.t.Context()))
	old := e.node
	e.node = next
	if old != nil {
		expect(e.t, "the new replica leads beside the old one", e.metric("leader"), 0)
		must(e.t, old.Stop())
	}
	e.waitMetric(1, "leader")
}

// execOutput waits until a command succeeds in the pod, since a new leader needs a moment to serve.
func (e *env) execOutput(pod *corev1.Pod, script string) (out string) {
	e.t.Helper()
	e.eventually(fmt.Sprintf("%q to succeed in pod %s", script, pod.Name), func() bool {
		var err error
		out, err = e.tryKubectl("", "exec", pod.Name, "-c", "main", "--", "sh", "-c", script)
		return err == nil
	})
	return out
}

var podsThroughAChange = `
{apiVersion: v1, kind: ConfigMap, metadata: {name: site}, data: {page: one}}
---
{apiVersion: v1, kind: Secret, metadata: {name: key}, stringData: {key: first-secret}}
` + cuedPod("server", `
  volumes: [{name: site, configMap: {name: site}}, {name: key, secret: {secretName: key}}]
  initContainers:
  - {name: prepare, BOX, command: [echo, run]}
  - {name: sidecar, BOX, restartPolicy: Always, command: [sh, -c, 'echo run; FOREVER']}
  containers:
  - name: main
    BOX
    command: [sh, -c, 'echo run; httpd -p 8080 -h /site; trap "exit 5" TERM; sleep 3600 & wait']
    env: [{name: KEY, valueFrom: {secretKeyRef: {name: key, key: key}}}]
    volumeMounts: [{name: site, mountPath: /site}, {name: key, mountPath: /key}]
    livenessProbe: {httpGet: {port: 8080, path: /page}, periodSeconds: 1, failureThreshold: 60, timeoutSeconds: 20}
    readinessProbe: {exec: {command: [sh, -c, 'test ! -f /tmp/sick || ! echo "sick with $KEY"']}, periodSeconds: 1, failureThreshold: 1, timeoutSeconds: 20}
    lifecycle: {preStop: {exec: {command: [sh, -c, 'echo preStop >/proc/1/fd/1']}}}`) + cuedPod("fails", `
  restartPolicy: Never
  containers: [{name: main, BOX, command: [sh, -c, 'echo run; CUE(9001); printf result >/dev/termination-log; exit 7']}]`) + cuedPod("succeeds", `
  restartPolicy: Never
  containers: [{name: main, BOX, command: [sh, -c, 'echo run; CUE(9001)']}]`) + cuedPod("finished", `
  restartPolicy: Never
  containers: [{name: main, BOX, command: [sh, -c, 'echo run; exit 4']}]`) + crashingPod + withCues(`---
apiVersion: v1
kind: Pod
metadata: {name: plain, annotations: {fargate-kubelet.io/launcher: "false"}}
spec:
  restartPolicy: Never
  containers: [{name: main, BOX, command: [sh, -c, 'echo run; CUE(9001); exit 9']}]
`)

// runPodsThrough starts pods under one build, and takes them to their ends under another.
func (e *env) runPodsThrough(first, second build) {
	t := e.t
	e.rollTo(first)
	e.apply(podsThroughAChange)
	server, fails, succeeds, plain := e.waitPod("server", ready), e.waitPod("fails", ready), e.waitPod("succeeds", ready), e.waitPod("plain", ready)
	finished := e.waitPod("finished", ended)
	e.waitTask(finished, "STOPPED")
	// Once the node has read the tasks, their pods' statuses have no more cause to change.
	e.waitReconcile()
	settled := len(e.watch.History())
	expect(t, "the launcher's image", e.task(server).Containers[0].Image, first.launcherImage)
	e.crash(0)
	e.crash(1)
	e.waitSeen("crashes", backingOff("10s"))

	e.rollTo(second)
	e.waitReconcile()
	expect(t, "exec", e.execOutput(server, `echo $KEY`), "first-secret\n")
	last := map[string]corev1.PodStatus{}
	for i, v := range e.watch.History() {
		status := withoutOwnConditions(v.Status)
		if i >= settled && v.Name != "crashes" {
			expect(t, "status of "+v.Name, status, last[v.Name])
		}
		last[v.Name] = status
	}

	e.expectServes(server)

	for pod, want := range map[*corev1.Pod]string{fails: "Failed Error 7", succeeds: "Succeeded Completed 0", plain: "Failed Error 9"} {
		e.cue(pod, 9001)
		expect(t, "end of "+pod.Name, outcome(e.waitPod(pod.Name, ended)), want)
	}
	e.waitPod("fails", func(p *corev1.Pod) bool { return p.Status.ContainerStatuses[0].State.Terminated.Message == "result" })
	expect(t, "end of finished", outcome(e.pod("finished")), "Failed Error 4")

	crashes := e.waitPod("crashes", readyAfterRestarts(2))
	exit := crashes.Status.ContainerStatuses[0].LastTerminationState.Terminated
	tasks := e.tasks(crashes)
	expect(t, "the last crash", exit.ExitCode, 3)
	expect(t, "tasks of crashes", len(tasks), 3)
	if waited := tasks[2].CreatedAt.Sub(exit.FinishedAt.Time); waited.Seconds() < 9 {
		t.Errorf("the back-off of 10 s lasted %s", waited)
	}
	e.crash(2)
	e.waitSeen("crashes", backingOff("20s"))

	e.kubectl("delete", "pods", "--all", "--wait=false")
	expect(t, "end of server", outcome(e.waitGone(server).Pod), "Failed Error 5")
	expect(t, "log of server", e.logs(server, "main"), []string{"run", "preStop"})
	for _, pod := range []*corev1.Pod{server, fails, succeeds, plain, finished, crashes} {
		e.waitGone(pod)
		e.waitTask(pod, "STOPPED")
		if pod != crashes {
			expect(t, "tasks of "+pod.Name, len(e.tasks(pod)), 1)
			expect(t, "runs of "+pod.Name, strings.Count(strings.Join(e.logs(pod, "main"), " "), "run"), 1)
		}
	}
}

// expectServes tries all that a running pod needs the node for.
func (e *env) expectServes(server *corev1.Pod) {
	const readToken = "cat /var/run/secrets/kubernetes.io/serviceaccount/token"
	e.kubectl("patch", "configmap", "site", "-p", `{"data":{"page":"two"}}`)
	e.kubectl("patch", "secret", "key", "-p", `{"stringData":{"other":"added-secret"}}`)
	e.execOutput(server, `[ "$(wget -qO- 127.0.0.1:8080/page) $(cat /key/other)" = "two added-secret" ]`)

	var token string
	before := e.execOutput(server, readToken)
	e.eventually("a new token", func() bool { token = e.execOutput(server, readToken); return token != before })
	expect(e.t, "the token's user", e.reviewToken(token).User.Username, "system:serviceaccount:"+e.namespace+":default")

	e.execOutput(server, "touch /tmp/sick")
	e.waitPod("server", runningUnready)
	e.waitEventSaying(server, "Unhealthy", "sick with")
	if events := fmt.Sprint(e.events(server)); strings.Contains(events, "first-secret") {
		e.t.Errorf("an Event holds the Secret's value: %s", events)
	}
	e.execOutput(server, "rm /tmp/sick")
	e.waitPod("server", readyAfterRestarts(0))

	out, err := e.tryKubectl("typed", "exec", "-i", "server", "-c", "main", "--", "sh", "-c", "cat; exit 6")
	if err == nil || !strings.HasPrefix(out, "typed") || !strings.Contains(out, "exit code 6") {
		e.t.Errorf("exec gave %q, %v; want its input back and exit code 6", out, err)
	}
	expect(e.t, "kubectl logs", e.kubectl("logs", "server", "-c", "sidecar"), "run\n")
}

// withoutOwnConditions leaves out where a node keeps its state, which a release may not have had.
func withoutOwnConditions(status corev1.PodStatus) corev1.PodStatus {
	status.Conditions = slices.DeleteFunc(slices.Clone(status.Conditions), func(c corev1.PodCondition) bool {
		return strings.HasPrefix(string(c.Type), "fargate-kubelet.io/")
	})
	return status
}
