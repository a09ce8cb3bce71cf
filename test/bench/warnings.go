package main

import (
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/pause"
)

// provokeWarnings creates a pod that cannot run every two seconds while goOn holds.
// slowest says how late the last of their warning Events was, in whole seconds.
func (r *rig) provokeWarnings(goOn func() bool) (slowest func() time.Duration) {
	model := replica()
	model.GenerateName, model.Spec.HostPID = "refused-", true
	var refused []*corev1.Pod
	var creating errgroup.Group
	creating.Go(func() error {
		for more := true; more; more = pause.For(r.ctx, 2*time.Second) == nil && goOn() {
			made, err := r.kube.CoreV1().Pods(namespace).Create(r.ctx, model, metav1.CreateOptions{})
			if err != nil {
				return err
			}
			refused = append(refused, made)
		}
		return nil
	})
	return func() (latest time.Duration) {
		must(creating.Wait())
		defer r.discard(refused)
		storedAt := map[string]time.Time{}
		r.await("the warnings", func() bool {
			warnings, err := r.kube.CoreV1().Events(namespace).List(r.ctx, metav1.ListOptions{FieldSelector: "type=" + corev1.EventTypeWarning})
			must(err)
			for _, event := range warnings.Items {
				storedAt[event.InvolvedObject.Name] = event.CreationTimestamp.Time
			}
			return !slices.ContainsFunc(refused, func(pod *corev1.Pod) bool { return storedAt[pod.Name].IsZero() })
		})
		for _, pod := range refused {
			latest = max(latest, storedAt[pod.Name].Sub(pod.CreationTimestamp.Time))
		}
		return latest
	}
}
