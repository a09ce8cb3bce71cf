package podstate

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validation"
)

const (
	// Condition is the pod condition whose message is the state. A pod's author cannot write it.
	Condition corev1.PodConditionType = "fargate-kubelet.io/State"
	// Annotation holds a copy, for earlier releases and for a pod whose status gets wiped.
	// Whoever may edit the pod can forge it.
	Annotation = "fargate-kubelet.io/state"
)

func isState(c corev1.PodCondition) bool { return c.Type == Condition }

// Stored returns a pod's encoded state: from its status if that has one, else from the annotation.
func Stored(pod *corev1.Pod) (text string, inStatus bool) {
	if i := slices.IndexFunc(pod.Status.Conditions, isState); i >= 0 {
		return pod.Status.Conditions[i].Message, true
	}
	return pod.Annotations[Annotation], false
}

// With returns a shallow copy of a status that carries the encoded state.
func With(status *corev1.PodStatus, text string) *corev1.PodStatus {
	next := *status
	next.Conditions = slices.Clone(status.Conditions)
	condition := corev1.PodCondition{Type: Condition, Status: corev1.ConditionTrue, Message: text}
	if status.StartTime != nil {
		condition.LastTransitionTime = *status.StartTime
	}
	if i := slices.IndexFunc(next.Conditions, isState); i >= 0 {
		next.Conditions[i] = condition
	} else {
		next.Conditions = append(next.Conditions, condition)
	}
	return &next
}

// FitsAnnotations reports whether a pod's own annotations leave room for the copy.
func FitsAnnotations(pod *corev1.Pod, text string) bool {
	size := len(Annotation) + len(text)
	for key, value := range pod.Annotations {
		if key != Annotation {
			size += len(key) + len(value)
		}
	}
	return size <= validation.TotalAnnotationSizeLimitB
}
