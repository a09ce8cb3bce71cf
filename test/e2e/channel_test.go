package e2e

import (
	"net"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

// deadPort cuts a node off from the tasks that an earlier run launched.
const deadPort = "--launcher-port=17251"

func TestChannelOutlivesTheNode(t *testing.T) {
	e := start(t, options{real: true, flags: []string{"--reconcile-interval=1s"}})
	e.apply(cuedPod("probed", `
  containers:
  - name: main
    BOX
    command: [sh, -c, 'CUE(9001); touch /tmp/sick; CUE(9002); rm /tmp/sick; FOREVER']
    readinessProbe: {exec: {command: [test, '!', -f, /tmp/sick]}, periodSeconds: 1, failureThreshold: 1, timeoutSeconds: 20}`) + cuedPod("once", `
  restartPolicy: Never
  containers: [{name: main, BOX, command: [sh, -c, 'echo run; CUE(9001)']}]`) + withCues(`---
apiVersion: apps/v1
kind: Deployment
metadata: {name: steady}
spec:
  replicas: 3
  selector: {matchLabels: {app: steady}}
  template:
    metadata: {labels: {app: steady}}
    spec: {containers: [{name: main, BOX, command: [sh, -c, 'echo run; FOREVER']}]}
`))
	probed, once, steady := e.waitPod("probed", ready), e.waitPod("once", ready), e.waitPods("app=steady", 3, ready)

	otherKey, err := channel.NewNodeKey(make([]byte, 32))
	must(t, err)
	_, _, err = otherKey.Dial(t.Context(), net.JoinHostPort(probed.Status.PodIP, strconv.Itoa(channel.DefaultPort)), "any")
	if err == nil || !strings.Contains(err.Error(), "bad certificate") {
		t.Errorf("a caller with another key got %v, want a refusal of its certificate", err)
	}

	e.node.Kill()
	e.cue(once, 9001)
	e.waitTask(once, "STOPPED")
	e.cue(probed, 9001)
	e.restartNode(deadPort)
	once = e.waitPod("once", ended)
	expect(t, "end with the node down", outcome(once), "Succeeded Completed 0")
	e.waitReconcile()
	expect(t, "status with no channel", e.pod("probed").Status, probed.Status)
	e.waitEventSaying(probed, "LauncherUnreachable", "readiness stays as it was last heard")
	e.waitMetric(4, "channels_lost")

	must(t, e.AWS.ForgetTask(e.task(once).ARN))
	e.restartNode()
	e.waitPod("probed", runningUnready)
	e.waitEventSaying(probed, "Unhealthy", "Readiness probe failed")
	e.cue(probed, 9002)
	e.waitPod("probed", readyAfterRestarts(0))
	e.eventually("no channel to count as lost", func() bool { return e.metric("channels_lost") == 0 })
	e.waitReconcile()
	for _, pod := range append(steady, once) {
		expect(t, "status of "+pod.Name, e.pod(pod.Name).Status, pod.Status)
		expect(t, "log of "+pod.Name, e.logs(pod, "main"), []string{"run"})
	}
	expect(t, "tasks", len(e.AWS.Tasks()), 5)
}

func TestUnreachableLauncherIsReplacedWithoutADoubleRun(t *testing.T) {
	e := start(t, options{real: true, flags: []string{restartAtOnce}})
	release := e.AWS.HoldPending(nil)
	e.apply(cuedPod("once", " {restartPolicy: Never, containers: [{name: main, BOX, command: [echo, run]}]}"))
	pod := e.waitPod("once", exists)
	e.waitTask(pod, "PENDING")
	e.restartNode(deadPort)
	release()
	pod = e.waitPod("once", waitingFor("LauncherUnreachable"))
	expect(t, "phase", pod.Status.Phase, corev1.PodPending)
	if message := pod.Status.ContainerStatuses[0].State.Waiting.Message; !strings.Contains(message, ":17251") {
		t.Errorf("the message does not name the port: %s", message)
	}

	// No later task is launched while the short timeout is set, so a slow machine cannot miss it.
	release = e.AWS.HoldPending(nil)
	e.restartNode(deadPort, "--start-timeout=1s")
	e.waitTaskByARN(e.tasks(pod)[0].ARN, "STOPPED")
	e.restartNode(deadPort)
	release()
	pod = e.waitPod("once", ended)
	expect(t, "end", outcome(pod), "Succeeded Completed 0")
	expect(t, "restarts", pod.Status.ContainerStatuses[0].RestartCount, 0)
	expect(t, "log", e.logs(pod, "main"), []string{"run"})
	expect(t, "the first task", e.tasks(pod)[0].LastStatus, "STOPPED")
}
