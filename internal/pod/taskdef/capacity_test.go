package taskdef

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestAnnotationsOverrideTheNodesCapacity(t *testing.T) {
	both := Capacity{Spot: true, Fallback: true}
	for _, test := range []struct {
		node, want            Capacity
		kind, fallback, fault string
	}{
		{node: both, want: both},
		{kind: " SPOT\r\n", fallback: " tRue ", want: both},
		{node: both, kind: "ON_DEMAND", want: Capacity{Fallback: true}},
		{node: both, fallback: "false", want: Capacity{Spot: true}},
		{kind: strings.Repeat("cheap", 1000), fault: capacityTypeAnnotation},
		{kind: "spot", fallback: "maybe", fault: spotFallbackAnnotation},
	} {
		var pod corev1.Pod
		pod.Annotations = map[string]string{capacityTypeAnnotation: test.kind, spotFallbackAnnotation: test.fallback}
		got, problem := test.node.For(&pod)
		if got != test.want || (problem != nil) != (test.fault != "") ||
			problem != nil && (!strings.Contains(problem.Message, test.fault) || len(problem.Message) > 200) {
			t.Errorf("%.20q, %q: got %+v, %+v", test.kind, test.fallback, got, problem)
		}
	}
}
