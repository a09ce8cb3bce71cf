package pod

import (
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestTrimSharesOnlyWhatIsUnchanged(t *testing.T) {
	t.Parallel()
	earlier := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"tier": "web"}},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "app:1"}}},
	}
	for name, c := range map[string]struct {
		earlier    *corev1.Pod
		edit       func(*corev1.Pod)
		sharesSpec bool
	}{
		"the first version": {nil, func(*corev1.Pod) {}, false},
		"a new status":      {earlier, func(p *corev1.Pod) { p.Status.Phase = corev1.PodRunning }, true},
		"a new label":       {earlier, func(p *corev1.Pod) { p.Labels["tier"] = "api" }, true},
		"a new image":       {earlier, func(p *corev1.Pod) { p.Spec.Containers[0].Image = "app:2" }, false},
	} {
		want := earlier.DeepCopy()
		c.edit(want)
		got := want.DeepCopy()
		got.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: "kubectl"}}
		Trim(got, c.earlier)
		if !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %v, want %v", name, got, want)
		}
		if shares := &got.Spec.Containers[0] == &earlier.Spec.Containers[0]; shares != c.sharesSpec {
			t.Errorf("%s: shares the spec: %t, want %t", name, shares, c.sharesSpec)
		}
	}
}
