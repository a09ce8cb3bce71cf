package pod

import (
	"maps"
	"reflect"

	corev1 "k8s.io/api/core/v1"
)

// Trim makes a pod that has just been decoded cheaper to keep. It drops the managed fields, which the node never reads,
// and shares what is unchanged with an earlier version, which may be nil. A Model and a channel's link each outlive
// the version that they were made from, and would otherwise each hold a spec of their own.
func Trim(p, earlier *corev1.Pod) {
	p.ManagedFields = nil
	if earlier == nil {
		return
	}
	if reflect.DeepEqual(&p.Spec, &earlier.Spec) {
		p.Spec = earlier.Spec
	}
	if maps.Equal(p.Labels, earlier.Labels) {
		p.Labels = earlier.Labels
	}
}
