package main

import (
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/pause"
)

// provokeWarnings creates a pod that cannot run every two seconds while goOn holds. Once the
// node is quiet, outcome says how many of them got their Warning Event, and how late.
func (r *rig) provokeWarnings(goOn func() bool) (outcome func() string) {
	spec := r.spec.DeepCopy()
	spec.NodeName, spec.HostPID = r.node.Name, true
	var refused []*pod
	var creating errgroup.Group
	creating.Go(func() error {
		for pause.For(r.ctx, 2*time.Second) == nil && goOn() {
			made := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{GenerateName: "refused-"}, Spec: *spec}
			made, err := r.kube.CoreV1().Pods(namespace).Create(r.ctx, made, metav1.CreateOptions{})
			if err != nil {
				return err
			}
			refused = append(refused, &pod{Pod: made})
		}
		return nil
	})
	return func() string {
		must(creating.Wait())
		warnings, err := r.kube.CoreV1().Events(namespace).List(r.ctx, metav1.ListOptions{FieldSelector: "type=" + corev1.EventTypeWarning})
		must(err)
		storedAt := map[string]time.Time{}
		for _, event := range warnings.Items {
			storedAt[event.InvolvedObject.Name] = event.CreationTimestamp.Time
		}
		arrived, latest := 0, time.Duration(0)
		for _, p := range refused {
			if at, found := storedAt[p.Name]; found {
				arrived, latest = arrived+1, max(latest, at.Sub(p.CreationTimestamp.Time))
			}
		}
		r.delete(refused)
		return fmt.Sprintf("%d of %d arrived, the latest after %s", arrived, len(refused), latest)
	}
}
