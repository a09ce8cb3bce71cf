package podstate

import (
	"fmt"
	"hash/crc32"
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

// Stored returns a pod's encoded state, and whether it comes from the status.
//
// The annotation is used if the status has no state. It is also used if it is the newer of the
// two and the status has changed since the condition was written. That happens after a
// rollback to a release that writes only the annotation.
func Stored(pod *corev1.Pod) (text string, inStatus bool) {
	annotation := pod.Annotations[Annotation]
	i := slices.IndexFunc(pod.Status.Conditions, isState)
	if i < 0 {
		return annotation, false
	}
	condition := pod.Status.Conditions[i]
	if annotation != condition.Message {
		inCondition, _ := Parse(condition.Message, pod.UID)
		inAnnotation, _ := Parse(annotation, pod.UID)
		if inAnnotation.Seq > inCondition.Seq && (condition.Reason != statusDigest(&pod.Status) || onlyReleases(inCondition, inAnnotation)) {
			return annotation, false
		}
	}
	return condition.Message, true
}

// statusDigest sums the parts of a status that change as a pod's life goes on, and that only a node writes.
func statusDigest(status *corev1.PodStatus) string {
	sum := crc32.NewIEEE()
	fmt.Fprintln(sum, status.Phase, status.Message, status.PodIP)
	for _, list := range [][]corev1.ContainerStatus{status.InitContainerStatuses, status.ContainerStatuses} {
		for i := range list {
			if c := &list[i]; c.ContainerID != "" {
				fmt.Fprintln(sum, c.ContainerID, c.State.Running != nil)
			}
		}
	}
	return fmt.Sprintf("Status%08x", sum.Sum32())
}

// ConditionFor returns the condition that stores an encoded state beside a status.
func ConditionFor(status *corev1.PodStatus, text string) corev1.PodCondition {
	condition := corev1.PodCondition{Type: Condition, Status: corev1.ConditionTrue, Reason: statusDigest(status), Message: text}
	if status.StartTime != nil {
		condition.LastTransitionTime = *status.StartTime
	}
	return condition
}

// With returns a shallow copy of a status that has the condition.
func With(status *corev1.PodStatus, condition corev1.PodCondition) *corev1.PodStatus {
	next := *status
	next.Conditions = slices.Clone(status.Conditions)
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
