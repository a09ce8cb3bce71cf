package e2e

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestAProgramFindsWhatAKubeletGivesIt(t *testing.T) {
	e := start(t, options{real: true})
	e.apply(`
apiVersion: v1
kind: Secret
metadata: {name: binary}
data: {key: Qf/+gEI=}
---
apiVersion: v1
kind: Pod
metadata: {name: bytes}
spec:
  restartPolicy: Never
  containers:
    - name: main
      image: busybox:1.36
      env: [{name: KEY, valueFrom: {secretKeyRef: {name: binary, key: key}}}, {name: JOINED, value: "<$(KEY)>"}]
      command: [sh, -c, 'printf "got "; printf %s "$KEY" "$0" "$JOINED" | xxd -p', $(KEY)]
---
apiVersion: v1
kind: Pod
metadata: {name: pid1}
spec:
  restartPolicy: Never
  containers:
    - name: root
      image: busybox:1.36
      env: [{name: COLOUR, value: green}]
      command: &check
        - sh
        - -ec
        - |
          tr '\0' '\n' </proc/1/environ | grep -x COLOUR=green
          if grep -q FARGATE_ /proc/1/environ; then exit 1; fi
          echo by stdout >/dev/stdout
          echo by pid 1 >/proc/1/fd/1
          echo "score $(cat /proc/self/oom_score_adj)"
          until test -e /dev/shm/$COLOUR$(id -u); do sleep 0.1; done
      lifecycle: &hook
        postStart: {exec: {command: [sh, -ec, 'echo from hook >/proc/1/fd/1; touch /dev/shm/$COLOUR$(id -u)']}}
    - name: user
      image: busybox:1.36
      securityContext: {runAsUser: 1000, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
      env: [{name: COLOUR, value: green}]
      command: *check
      lifecycle: *hook
---
apiVersion: v1
kind: Pod
metadata: {name: fallback}
spec:
  restartPolicy: Never
  initContainers:
    - name: web
      image: busybox:1.36
      restartPolicy: Always
      command: [sh, -c, 'printf "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n" >/tmp/reply; exec nc -ll -p 8080 -e sh -c "head -c 1 >/dev/null; cat /tmp/reply; cat >/dev/null"']
      startupProbe: {tcpSocket: {port: 8080}, periodSeconds: 1, failureThreshold: 60}
  containers:
    - name: main
      image: busybox:1.36
      command: [sleep, "600"]
      lifecycle: {postStart: {httpGet: {scheme: HTTPS, port: 8080}}}
  terminationGracePeriodSeconds: 1
`)
	const key = "41fffe8042"
	if got, want := e.waitLog(e.waitPod("bytes", inPhase(corev1.PodSucceeded)), "main", "got"), "got "+key+key+"3c"+key+"3e"; got != want {
		t.Errorf("logged %q, want %q", got, want)
	}

	pid1 := e.waitPod("pid1", inPhase(corev1.PodSucceeded))
	for _, container := range []string{"root", "user"} {
		for _, text := range []string{"COLOUR=green", "by stdout", "by pid 1", "from hook", "score 1000"} {
			e.waitLog(pid1, container, text)
		}
	}

	fallback := e.waitPod("fallback", ready)
	e.waitEvent(fallback, "LifecycleHTTPFallback")

	output, err := e.tryKubectl("", "patch", "pod", "fallback", "--subresource=resize", "-p",
		`{"spec":{"containers":[{"name":"main","resizePolicy":[{"resourceName":"cpu","restartPolicy":"RestartContainer"}]}]}}`)
	if err == nil || !strings.Contains(output, "without support for resize") {
		t.Errorf("resizing a running pod gave %q, and docs/pod-fields.md says that it is refused", output)
	}
}
