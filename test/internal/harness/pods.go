package harness

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/podwatch"
)

// selects matches a pod by its name, or by a label if selector is "key=value".
func selects(selector string) func(podwatch.Version) bool {
	key, value, isLabel := strings.Cut(selector, "=")
	return func(v podwatch.Version) bool {
		if isLabel {
			return v.Labels[key] == value
		}
		return v.Name == selector
	}
}

// History returns every version of the selected pods that the watch has delivered.
func (e Env) History(selector string) podwatch.History {
	return e.Watch.History().Where(selects(selector))
}

// WaitHistory waits until done accepts the versions seen so far.
func (e Env) WaitHistory(what string, done func(podwatch.History) bool) podwatch.History {
	e.T.Helper()
	ctx, cancel := context.WithTimeout(e.T.Context(), Patience)
	defer cancel()
	history, err := e.Watch.Wait(ctx, done)
	if err != nil {
		e.T.Fatalf("waited %s for %s", Patience, what)
	}
	return history
}

// WaitPods waits until exactly n selected pods meet the condition at once.
func (e Env) WaitPods(selector string, n int, met func(*corev1.Pod) bool) []*corev1.Pod {
	e.T.Helper()
	var pods []*corev1.Pod
	e.WaitHistory(fmt.Sprintf("%d of the pods %q to meet a condition", n, selector), func(h podwatch.History) bool {
		pods = nil
		for _, v := range h.Current().Where(selects(selector)) {
			if met(v.Pod) {
				pods = append(pods, v.DeepCopy())
			}
		}
		return len(pods) == n
	})
	return pods
}

// WaitPod waits until the pod's latest version meets the condition. For a
// state that passes quickly, use WaitSeen.
func (e Env) WaitPod(selector string, met func(*corev1.Pod) bool) *corev1.Pod {
	e.T.Helper()
	return e.WaitPods(selector, 1, met)[0]
}

// WaitSeen returns the first version, past or future, that meets the condition.
func (e Env) WaitSeen(selector string, met func(*corev1.Pod) bool) podwatch.Version {
	e.T.Helper()
	match := func(v podwatch.Version) bool { return selects(selector)(v) && met(v.Pod) }
	return e.WaitHistory(fmt.Sprintf("any version of pod %q to meet a condition", selector), func(h podwatch.History) bool {
		return slices.ContainsFunc(h, match)
	}).Where(match)[0]
}

// WaitGone waits for the pod's removal, and returns its last state.
func (e Env) WaitGone(pod *corev1.Pod) podwatch.Version {
	e.T.Helper()
	match := func(v podwatch.Version) bool { return v.Gone && v.UID == pod.UID }
	return e.WaitHistory("the removal of pod "+pod.Name, func(h podwatch.History) bool {
		return slices.ContainsFunc(h, match)
	}).Where(match)[0]
}

// Events lists the pod's Kubernetes Events, in the order of their making.
func (e Env) Events(pod *corev1.Pod) []corev1.Event {
	e.T.Helper()
	list, err := e.Plane.Client().CoreV1().Events(e.Namespace).List(e.T.Context(), metav1.ListOptions{FieldSelector: "involvedObject.uid=" + string(pod.UID)})
	Must(e.T, err)
	// An Event's name ends in the time at which it was recorded.
	slices.SortFunc(list.Items, func(a, b corev1.Event) int { return strings.Compare(a.Name, b.Name) })
	return list.Items
}
