package e2e

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/localaws"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

func TestATerminationMessageOutlivesTheNode(t *testing.T) {
	e := start(t, options{real: true})
	pod := func(name, policy, end string) string {
		return cuedPod(name, " {restartPolicy: "+policy+", containers: [{name: main, BOX, command: [sh, -c, 'CUE(9001); "+end+"']}]}")
	}
	e.apply(pod("result", "Never", "printf answer >/dev/termination-log") + pod("silent", "Never", "true") +
		inNewTasks(pod("crash", "Always", "printf why >/dev/termination-log; exit 3")))
	result, crash, silent := e.waitPod("result", ready), e.waitPod("crash", ready), e.waitPod("silent", ready)

	e.node.Kill()
	for _, pod := range []*corev1.Pod{result, crash, silent} {
		e.cue(pod, 9001)
		e.eventually("the exit of "+pod.Name, func() bool {
			return slices.ContainsFunc(e.task(pod).Containers, func(c localaws.ContainerState) bool { return c.Name == "main" && c.ExitCode != nil })
		})
	}
	// With no message to deliver, a task needs no node to end.
	e.waitTask(silent, "STOPPED")
	e.restartNode()

	exitOf := func(pod *corev1.Pod) *corev1.ContainerStateTerminated {
		if len(pod.Status.ContainerStatuses) == 0 {
			return nil
		}
		return cmp.Or(pod.Status.ContainerStatuses[0].State.Terminated, pod.Status.ContainerStatuses[0].LastTerminationState.Terminated)
	}
	for name, want := range map[string]string{"result": "answer", "crash": "why"} {
		// A controller reads a termination message only once, so the first status with the exit must have it.
		seen := e.waitSeen(name, func(pod *corev1.Pod) bool { return exitOf(pod) != nil })
		expect(t, "the message of "+name, exitOf(seen.Pod).Message, want)
		e.eventually("the first task of "+name+" to stop", func() bool { return e.tasks(seen.Pod)[0].LastStatus == "STOPPED" })
		stopped := map[string]localaws.ContainerState{}
		for _, c := range e.tasks(seen.Pod)[0].Containers {
			stopped[c.Name] = c
		}
		if stay := stopped[task.AgentContainer].StoppedAt.Sub(stopped["main"].StoppedAt); stay.Minutes() > 0.95 {
			t.Errorf("the agent of %s was never allowed to exit: it stayed %s", name, stay)
		}
	}
	expect(t, "end", outcome(e.waitPod("result", ended)), "Succeeded Completed 0")
}

func TestAProbeGivesAwayNoSecretOrToken(t *testing.T) {
	const mark = "zq7canary4xk"
	e := start(t, options{real: true})
	secret := func(rotated string) string {
		return fmt.Sprintf("apiVersion: v1\nkind: Secret\nmetadata: {name: hush}\nstringData: {long: %q, rotated: %q, marker: %q}\n",
			strings.Repeat(mark, 1000), rotated, strings.Repeat("[sec\nret]\n", 18))
	}
	// The program keeps the first value, and the probe prints it only once it has been replaced.
	e.apply(secret(mark+"-1") + cuedPod("user", `
  volumes: [{name: v, secret: {secretName: hush}}]
  containers:
  - name: main
    BOX
    command: [sh, -c, 'cp /v/rotated /tmp/first; FOREVER']
    volumeMounts: [{name: v, mountPath: /v}]
    readinessProbe:
      periodSeconds: 1
      timeoutSeconds: 30
      exec:
        command:
        - sh
        - -c
        - |
          test ! -s /tmp/first && exit 1
          cmp -s /tmp/first /v/rotated && exit 0
          cd /var/run/secrets/kubernetes.io/serviceaccount
          echo "[sec $(cat /tmp/first) $(cat token) $(head -c 5000 /v/long) in $(cat namespace)"; exit 1`))
	pod := e.waitPod("user", ready)
	e.apply(secret("second value"))
	e.waitEventSaying(pod, "Unhealthy", "Readiness probe failed: [secret] [secret] [secret] [secret] in "+e.namespace)
	log, err := e.node.Log()
	must(t, err)
	if all := log + e.kubectl("get", "events", "-o", "json"); strings.Contains(all, mark) || strings.Contains(all, "eyJhbGci") {
		t.Error("a Secret or the token is in an Event or the node's log")
	}
}

func TestAnEnvironmentTooLargeToSendWaitsUnbilled(t *testing.T) {
	e := start(t, options{real: true})
	// JSON spends six bytes on each of these.
	data := map[string]string{}
	for i := range 10 {
		data[fmt.Sprint("V", i)] = strings.Repeat("<", 100_000)
	}
	_, err := e.client.CoreV1().ConfigMaps(e.namespace).Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "large"}, Data: data}, metav1.CreateOptions{})
	must(t, err)
	var containers []string
	for i := range 6 {
		containers = append(containers, fmt.Sprintf("{name: c%d, BOX, command: ['true'], envFrom: [{configMapRef: {name: large}}]}", i))
	}
	e.apply(cuedPod("large", " {containers: ["+strings.Join(containers, ", ")+"]}"))
	pod := e.waitPod("large", waitingFor("CreateContainerConfigError"))
	if message := pod.Status.ContainerStatuses[0].State.Waiting.Message; !strings.Contains(message, "move large values into files") {
		t.Errorf("the message is %q", message)
	}
	expect(t, "tasks", len(e.tasks(pod)), 0)
}
