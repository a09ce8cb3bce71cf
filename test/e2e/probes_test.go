package e2e

import (
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/localaws"
)

// cuedPod gives a pod's manifest. In its spec, BOX stands for the image, and CUE(port) waits for e.cue.
func cuedPod(name, spec string) string {
	return fmt.Sprintf("---\napiVersion: v1\nkind: Pod\nmetadata: {name: %s, labels: {app: %[1]s}}\nspec:%s\n", name, withCues(spec))
}

func withCues(manifest string) string {
	return strings.NewReplacer("BOX", `image: "busybox:1.36"`, "CUE(", "(nc </dev/null >/dev/null -l -p ", "FOREVER", `trap "exit 0" TERM; sleep 3600 & wait`).Replace(manifest)
}

// cue lets a script go on from CUE(port), with or without a node. The tests' own network namespace has the tasks' addresses.
func (e *env) cue(pod *corev1.Pod, port int) {
	e.t.Helper()
	e.eventually(fmt.Sprintf("pod %s to listen on port %d", pod.Name, port), func() bool {
		conn, err := net.DialTimeout("tcp", net.JoinHostPort(pod.Status.PodIP, strconv.Itoa(port)), time.Second)
		return err == nil && conn.Close() == nil
	})
}

func (e *env) waitEventSaying(pod *corev1.Pod, reason, text string) {
	e.t.Helper()
	e.eventually(fmt.Sprintf("the Event %s %q on pod %s", reason, text, pod.Name), func() bool {
		return slices.ContainsFunc(e.events(pod), func(event corev1.Event) bool {
			return event.Reason == reason && strings.Contains(event.Message, text)
		})
	})
}

func (e *env) waitReadyEndpoints(service string, want ...string) {
	e.t.Helper()
	e.eventually(fmt.Sprintf("Service %s to have the ready endpoints %v", service, want), func() bool {
		list, err := e.client.DiscoveryV1().EndpointSlices(e.namespace).List(e.t.Context(), metav1.ListOptions{LabelSelector: "kubernetes.io/service-name=" + service})
		must(e.t, err)
		var listed int
		var got []string
		for _, slice := range list.Items {
			for _, endpoint := range slice.Endpoints {
				if listed++; *endpoint.Conditions.Ready {
					got = append(got, fmt.Sprint(endpoint.Addresses[0], ":", *slice.Ports[0].Port))
				}
			}
		}
		return listed > 0 && slices.Equal(got, want)
	})
}

func runningUnready(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodRunning && !ready(pod)
}

func TestReadinessFollowsProbes(t *testing.T) {
	e := start(t, options{real: true, flags: []string{eventsOnly}})
	e.apply(cuedPod("web", `
  containers:
  - name: main
    BOX
    command: [sh, -c, 'mkdir -p /tmp/site; httpd -p 8080 -h /tmp/site; CUE(9001); echo ok >/tmp/site/ready; CUE(9002); rm /tmp/site/ready; FOREVER']
    ports: [{name: web, containerPort: 8080}]
    readinessProbe: {httpGet: {path: /ready, port: web}, periodSeconds: 1, failureThreshold: 2, timeoutSeconds: 20}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec: {selector: {app: web}, ports: [{port: 80, targetPort: web}]}`) + cuedPod("slow", `
  containers:
  - name: main
    BOX
    command: [sh, -c, 'CUE(9001); touch /tmp/up; CUE(9002); httpd -p 8080; FOREVER']
    startupProbe: {exec: {command: [test, -f, /tmp/up]}, periodSeconds: 1, failureThreshold: 300, timeoutSeconds: 20}
    livenessProbe: {exec: {command: [test, -f, /tmp/up]}, periodSeconds: 1, failureThreshold: 1, timeoutSeconds: 20}
    readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 1, timeoutSeconds: 20}`))
	web, slow := e.waitPod("web", runningUnready), e.waitPod("slow", runningUnready)
	e.waitEventSaying(web, "Unhealthy", "Readiness probe failed: HTTP probe failed with statuscode: 404")
	e.waitEventSaying(slow, "Unhealthy", "Startup probe failed")
	e.waitReadyEndpoints("web")
	expect(t, "started before the startup probe passed", *e.pod("slow").Status.ContainerStatuses[0].Started, false)
	e.waitDrained()
	calls := e.AWS.Calls(localaws.ECS)

	e.cue(web, 9001)
	e.cue(slow, 9001)
	e.waitPod("web", ready)
	e.waitReadyEndpoints("web", web.Status.PodIP+":8080")
	e.cue(web, 9002)
	e.waitPod("slow", func(pod *corev1.Pod) bool { return *pod.Status.ContainerStatuses[0].Started })
	e.waitEventSaying(slow, "Unhealthy", "connection refused")
	e.never("slow", "ready with its port closed", ready)
	e.cue(slow, 9002)
	e.waitPod("slow", ready)
	e.waitPod("web", runningUnready)
	e.waitReadyEndpoints("web")

	expect(t, "calls to ECS", e.AWS.Calls(localaws.ECS), calls)
	expect(t, "web", e.columns("web"), "0/1 Running 0")
	expect(t, "slow", e.columns("slow"), "1/1 Running 0")
}

func TestFailedProbesAndHooksStopTheContainer(t *testing.T) {
	e := start(t, options{real: true, flags: []string{eventsOnly}})
	const sickens = `
  containers:
  - name: main
    BOX
    command: [sh, -c, 'trap "echo term; exit 0" TERM; { CUE(9001); touch /tmp/sick; } & sleep 3600 & wait']
    livenessProbe: {exec: {command: [sh, -c, 'echo unwell; test ! -f /tmp/sick']}, periodSeconds: 1, failureThreshold: 1, timeoutSeconds: 20}
    lifecycle: {preStop: {exec: {command: [sh, -c, 'rm /tmp/sick; echo preStop >/proc/1/fd/1']}}}`
	e.apply(cuedPod("always", sickens) + cuedPod("on-failure", sickens+"\n  restartPolicy: OnFailure") + cuedPod("never-starts", `
  restartPolicy: Never
  containers:
  - name: main
    BOX
    command: [sh, -c, 'trap "" TERM; touch /tmp/deaf; sleep 3600']
    lifecycle: {postStart: {exec: {command: [sh, -c, 'until test -f /tmp/deaf; do sleep 0.1; done']}}}
    startupProbe: {tcpSocket: {port: 1}, periodSeconds: 1, failureThreshold: 2, terminationGracePeriodSeconds: 1}`) + cuedPod("bad-hook", `
  restartPolicy: Never
  containers:
  - {name: main, BOX, command: [sleep, "3600"], lifecycle: {postStart: {exec: {command: [sh, -c, 'echo no licence; exit 3']}}}}`))

	pod := e.waitPod("never-starts", ended)
	expect(t, "after a failed startup probe", outcome(pod), "Failed Error 137")
	e.waitEventSaying(pod, "Killing", "failed startup probe")
	pod = e.waitPod("bad-hook", ended)
	expect(t, "after a failed postStart", outcome(pod), "Failed Error 143")
	e.waitEventSaying(pod, "FailedPostStartHook", "no licence")
	e.never("bad-hook", "ready", ready)

	// A container that a probe stopped has not done its work, though it exits 0.
	for _, name := range []string{"always", "on-failure"} {
		e.cue(e.waitPod(name, ready), 9001)
	}
	for _, name := range []string{"always", "on-failure"} {
		pod = e.waitPod(name, func(pod *corev1.Pod) bool { return ended(pod) || readyAfterRestarts(1)(pod) })
		e.never(name, "ended", ended)
		e.waitEventSaying(pod, "Unhealthy", "Liveness probe failed: unwell")
		e.waitEventSaying(pod, "Killing", "Container main failed liveness probe")
		expect(t, "log", e.logs(pod, "main"), []string{"preStop", "term"})
		expect(t, "last exit code", pod.Status.ContainerStatuses[0].LastTerminationState.Terminated.ExitCode, 0)
	}
}
