package vk

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

func TestTheSparesConditionIsFalseOnlyOnceNoneIsLeft(t *testing.T) {
	const absent, yes, no = corev1.ConditionStatus(""), corev1.ConditionTrue, corev1.ConditionFalse
	for _, c := range []struct {
		was    corev1.ConditionStatus
		spares *Spares
		want   corev1.ConditionStatus
	}{
		{absent, nil, absent},
		{absent, &Spares{}, absent},
		{absent, &Spares{Kept: true}, yes},
		{absent, &Spares{Left: true}, yes},
		{yes, nil, yes},
		{yes, &Spares{Left: true}, yes},
		{yes, &Spares{}, no},
		{no, nil, no},
		{no, &Spares{Kept: true}, yes},
	} {
		var previous []corev1.NodeCondition
		if c.was != absent {
			previous = []corev1.NodeCondition{{Type: task.SparesCondition, Status: c.was}}
		}
		got := absent
		for _, condition := range sparesCondition(previous, c.spares) {
			got = condition.Status
		}
		if got != c.want {
			t.Errorf("%q with %+v became %q, want %q", c.was, c.spares, got, c.want)
		}
	}
}
