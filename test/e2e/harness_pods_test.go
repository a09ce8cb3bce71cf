package e2e

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/podwatch"
)

// run applies a pod with one container, main, whose command is sh -c script.
func (e *env) run(name string, policy corev1.RestartPolicy, script string) {
	e.t.Helper()
	e.apply(fmt.Sprintf(`
apiVersion: v1
kind: Pod
metadata: {name: %q}
spec:
  restartPolicy: %s
  containers: [{name: main, image: "busybox:1.37", command: [sh, -c, %q]}]
`, name, policy, script))
}

// pods is a client for the test's namespace.
func (e *env) pods() typedcorev1.PodInterface { return e.client.CoreV1().Pods(e.namespace) }

// pod reads a pod from the API server.
func (e *env) pod(name string) *corev1.Pod {
	e.t.Helper()
	pod, err := e.pods().Get(e.t.Context(), name, metav1.GetOptions{})
	must(e.t, err)
	return pod
}

// condition is something to wait for in a pod.
type condition func(*corev1.Pod) bool

func exists(*corev1.Pod) bool    { return true }
func ready(pod *corev1.Pod) bool { return podwatch.Ready(pod) }

func inPhase(phase corev1.PodPhase) condition {
	return func(pod *corev1.Pod) bool { return pod.Status.Phase == phase }
}

// waitingFor matches a pod in which any container waits with this reason.
func waitingFor(reason string) condition {
	return func(pod *corev1.Pod) bool {
		return slices.ContainsFunc(slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses), func(s corev1.ContainerStatus) bool {
			return s.State.Waiting != nil && s.State.Waiting.Reason == reason
		})
	}
}

// never fails the test if any version seen so far met the condition.
func (e *env) never(selector, what string, met condition) {
	e.t.Helper()
	for _, v := range e.history(selector) {
		if met(v.Pod) {
			status, _ := yaml.Marshal(v.Status)
			e.t.Fatalf("pod %s was %s:\n%s", v.Name, what, status)
		}
	}
}

// waitEvent waits for the pod's first Event with this reason.
func (e *env) waitEvent(pod *corev1.Pod, reason string) (found corev1.Event) {
	e.t.Helper()
	e.eventually("the Event "+reason+" on pod "+pod.Name, func() bool {
		for _, found = range e.events(pod) {
			if found.Reason == reason {
				return true
			}
		}
		return false
	})
	return found
}
