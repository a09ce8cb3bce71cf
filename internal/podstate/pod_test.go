package podstate

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestTheAnnotationCountsOnlyWhereTheStatusIsWithoutItsState(t *testing.T) {
	state := func(seq int64) string { return State{UID: "uid", Seq: seq, Task: "t"}.Encode() }
	released := State{UID: "uid", Seq: 9, Task: "t", Released: true}
	final := released
	final.Final = corev1.PodSucceeded
	succeeds := func(s *corev1.PodStatus) { s.Phase = corev1.PodSucceeded }
	for name, c := range map[string]struct {
		annotation string
		edit       func(*corev1.PodStatus)
		want       string
	}{
		"forged": {state(9), func(*corev1.PodStatus) {}, state(5)},
		"forged, and marked unready": {state(9), func(s *corev1.PodStatus) {
			s.Conditions = append(s.Conditions, corev1.PodCondition{Type: corev1.PodReady})
		}, state(5)},
		"wiped":                  {state(4), func(s *corev1.PodStatus) { *s = corev1.PodStatus{} }, state(4)},
		"kept up by a rollback":  {state(9), succeeds, state(9)},
		"released by a rollback": {released.Encode(), func(*corev1.PodStatus) {}, released.Encode()},
		"released and more":      {final.Encode(), func(*corev1.PodStatus) {}, state(5)},
		"an old copy":            {state(4), succeeds, state(5)},
	} {
		running := &corev1.PodStatus{Phase: corev1.PodRunning}
		pod := &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{UID: "uid", Annotations: map[string]string{Annotation: c.annotation}},
			Status:     *With(running, ConditionFor(running, state(5))),
		}
		c.edit(&pod.Status)
		if got, inStatus := Stored(pod); got != c.want || inStatus != (c.want == state(5)) {
			t.Errorf("%s: got %s, in the status: %t", name, got, inStatus)
		}
	}
}
