package e2e

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/podwatch"
	"github.com/fargate-kubelet/fargate-kubelet/test/internal/harness"
)

// These are this package's names for what package harness does and describes.

const (
	patience       = harness.Patience
	repositoryRoot = harness.RepositoryRoot
)

var (
	crash        = harness.Crash
	goCommand    = harness.Go
	must         = harness.Must
	podSpecPaths = harness.PodSpecPaths
	steer        = harness.Steer
)

// shared is made for each call, since a subtest works on a copy of env with a t of its own.
func (e *env) shared() harness.Env {
	return harness.Env{Stack: e.Stack, T: e.t, Namespace: e.namespace, NodeName: e.nodeName, Watch: e.watch}
}

func (e *env) apply(manifests string) {
	e.t.Helper()
	e.shared().Apply(manifests)
}

func (e *env) kubectl(args ...string) string {
	e.t.Helper()
	return e.shared().Kubectl(args...)
}

func (e *env) tryKubectl(stdin string, args ...string) (string, error) {
	e.t.Helper()
	return e.shared().TryKubectl(stdin, args...)
}

func (e *env) history(selector string) podwatch.History {
	e.t.Helper()
	return e.shared().History(selector)
}

func (e *env) waitPods(selector string, n int, met condition) []*corev1.Pod {
	e.t.Helper()
	return e.shared().WaitPods(selector, n, met)
}

func (e *env) waitPod(selector string, met condition) *corev1.Pod {
	e.t.Helper()
	return e.shared().WaitPod(selector, met)
}

func (e *env) waitSeen(selector string, met condition) podwatch.Version {
	e.t.Helper()
	return e.shared().WaitSeen(selector, met)
}

func (e *env) waitGone(pod *corev1.Pod) podwatch.Version {
	e.t.Helper()
	return e.shared().WaitGone(pod)
}

func (e *env) events(pod *corev1.Pod) []corev1.Event {
	e.t.Helper()
	return e.shared().Events(pod)
}

func (e *env) logs(pod *corev1.Pod, container string) []string {
	e.t.Helper()
	// A pod can end on its agent's word just before the local AWS has stored the last line.
	if tasks := e.tasks(pod); ended(pod) && !e.slowStops && len(tasks) > 0 {
		e.eventually("the exit of "+container, func() bool { return e.tasks(pod)[len(tasks)-1].Container(container).LastStatus != "RUNNING" })
	}
	return e.shared().ContainerLogs(pod, container)
}

func (e *env) waitLog(pod *corev1.Pod, container, text string) string {
	e.t.Helper()
	return e.shared().WaitLog(pod, container, text)
}

func (e *env) eventually(what string, done func() bool) {
	e.t.Helper()
	e.shared().Eventually(what, done)
}
