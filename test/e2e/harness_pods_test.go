package e2e

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/podwatch"
)

// podSpecPaths says where each kind keeps its pod spec.
var podSpecPaths = map[string][]string{
	"Pod":         {"spec"},
	"Deployment":  {"spec", "template", "spec"},
	"ReplicaSet":  {"spec", "template", "spec"},
	"StatefulSet": {"spec", "template", "spec"},
	"DaemonSet":   {"spec", "template", "spec"},
	"Job":         {"spec", "template", "spec"},
	"CronJob":     {"spec", "jobTemplate", "spec", "template", "spec"},
}

// apply runs kubectl apply in the test's namespace. Pods get the node's
// toleration, and a selector for this test's node unless they name a host.
func (e *env) apply(manifests string) {
	e.t.Helper()
	var documents []string
	decoder := utilyaml.NewYAMLOrJSONDecoder(strings.NewReader(manifests), 4096)
	for {
		var object map[string]any
		err := decoder.Decode(&object)
		if errors.Is(err, io.EOF) {
			break
		}
		must(e.t, err)
		if object == nil {
			continue
		}
		must(e.t, steer(object, e.nodeName))
		text, err := yaml.Marshal(object)
		must(e.t, err)
		documents = append(documents, string(text))
	}
	if out, err := e.tryKubectl(strings.Join(documents, "---\n"), "apply", "--validate=false", "-f", "-"); err != nil {
		e.t.Fatalf("kubectl apply: %v\n%s", err, out)
	}
}

func steer(object map[string]any, nodeName string) error {
	path, ok := podSpecPaths[fmt.Sprint(object["kind"])]
	if !ok {
		return nil
	}
	spec, found, err := unstructured.NestedMap(object, path...)
	if !found {
		return errors.Join(fmt.Errorf("the %v has no pod spec", object["kind"]), err)
	}
	host, _, _ := unstructured.NestedString(spec, "nodeSelector", corev1.LabelHostname)
	if err := unstructured.SetNestedField(spec, cmp.Or(host, nodeName), "nodeSelector", corev1.LabelHostname); err != nil {
		return err
	}
	tolerations, _ := spec["tolerations"].([]any)
	spec["tolerations"] = append(tolerations, map[string]any{"key": "virtual-kubelet.io/provider", "operator": "Exists"})
	return unstructured.SetNestedMap(object, spec, path...)
}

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

// kubectl runs in the test's namespace, and fails the test unless it succeeds.
func (e *env) kubectl(args ...string) string {
	e.t.Helper()
	out, err := e.tryKubectl("", args...)
	if err != nil {
		e.t.Fatalf("kubectl %s: %v\n%s", strings.Join(args, " "), err, out)
	}
	return out
}

func (e *env) tryKubectl(stdin string, args ...string) (string, error) {
	// This does not use the test's context, which has ended by the time of the clean-up.
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	cmd := e.Plane.Kubectl(ctx, append([]string{"--namespace", e.namespace}, args...)...)
	cmd.Stdin = strings.NewReader(stdin)
	out, err := cmd.CombinedOutput()
	return string(out), err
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

// history returns every version of the selected pods that the watch has delivered.
func (e *env) history(selector string) podwatch.History {
	return e.watch.History().Where(selects(selector))
}

func (e *env) waitHistory(what string, done func(podwatch.History) bool) podwatch.History {
	e.t.Helper()
	ctx, cancel := context.WithTimeout(e.t.Context(), patience)
	defer cancel()
	history, err := e.watch.Wait(ctx, done)
	if err != nil {
		e.t.Fatalf("waited %s for %s", patience, what)
	}
	return history
}

// waitPods waits until exactly n selected pods meet the condition at once.
func (e *env) waitPods(selector string, n int, met condition) []*corev1.Pod {
	e.t.Helper()
	var pods []*corev1.Pod
	e.waitHistory(fmt.Sprintf("%d of the pods %q to meet a condition", n, selector), func(h podwatch.History) bool {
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

// waitPod waits until the pod's latest version meets the condition. For a
// state that passes quickly, use waitSeen.
func (e *env) waitPod(selector string, met condition) *corev1.Pod {
	e.t.Helper()
	return e.waitPods(selector, 1, met)[0]
}

// waitSeen returns the first version, past or future, that meets the condition.
func (e *env) waitSeen(selector string, met condition) podwatch.Version {
	e.t.Helper()
	match := func(v podwatch.Version) bool { return selects(selector)(v) && met(v.Pod) }
	return e.waitHistory(fmt.Sprintf("any version of pod %q to meet a condition", selector), func(h podwatch.History) bool {
		return slices.ContainsFunc(h, match)
	}).Where(match)[0]
}

// waitGone waits for the pod's removal, and returns its last state.
func (e *env) waitGone(pod *corev1.Pod) podwatch.Version {
	e.t.Helper()
	match := func(v podwatch.Version) bool { return v.Gone && v.UID == pod.UID }
	return e.waitHistory("the removal of pod "+pod.Name, func(h podwatch.History) bool {
		return slices.ContainsFunc(h, match)
	}).Where(match)[0]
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

// events lists the pod's Kubernetes Events, in the order of their making.
func (e *env) events(pod *corev1.Pod) []corev1.Event {
	e.t.Helper()
	list, err := e.client.CoreV1().Events(e.namespace).List(e.t.Context(), metav1.ListOptions{FieldSelector: "involvedObject.uid=" + string(pod.UID)})
	must(e.t, err)
	// An Event's name ends in the time at which it was recorded.
	slices.SortFunc(list.Items, func(a, b corev1.Event) int { return strings.Compare(a.Name, b.Name) })
	return list.Items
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
