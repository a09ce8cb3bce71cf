package vk

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestTheLibraryHearsOnlyOfChangesOfIntent(t *testing.T) {
	for name, c := range map[string]struct {
		edit func(*corev1.Pod)
		want bool
	}{
		"status write": {func(p *corev1.Pod) {
			p.Status.Phase, p.Annotations = corev1.PodRunning, map[string]string{"fargate-kubelet.io/state": "{}"}
		}, false},
		"new spec": {func(p *corev1.Pod) { p.Generation++ }, true},
		"replaced": {func(p *corev1.Pod) { p.UID = "new" }, true},
		"deleted":  {func(p *corev1.Pod) { p.DeletionTimestamp = new(metav1.Now()) }, true},
	} {
		pod := podNamed("web", "old")
		if c.edit(pod); edited(podNamed("web", "old"), pod) != c.want {
			t.Errorf("%s: edited is %t", name, !c.want)
		}
	}
}
