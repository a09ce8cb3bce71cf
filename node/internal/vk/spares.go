package vk

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// Spares says whether the node has spares that no pod has claimed.
type Spares struct {
	// Kept says that more may be launched, and Left that some have yet to stop.
	Kept, Left bool
}

// sparesCondition is absent from a Node that has never kept spares. While they are unknown, it stays as it was.
func sparesCondition(previous []corev1.NodeCondition, spares *Spares) []corev1.NodeCondition {
	i := slices.IndexFunc(previous, func(c corev1.NodeCondition) bool { return c.Type == task.SparesCondition })
	condition := func(status corev1.ConditionStatus, reason, message string) []corev1.NodeCondition {
		return []corev1.NodeCondition{{Type: task.SparesCondition, Status: status, Reason: reason, Message: message}}
	}
	switch {
	case spares != nil && spares.Kept:
		return condition(corev1.ConditionTrue, "SparesAllowed", "The node keeps spares for the pods that ask")
	case spares != nil && spares.Left:
		return condition(corev1.ConditionTrue, "SparesStopping", "Some spares have yet to stop")
	case i < 0:
		return nil
	case spares == nil:
		return previous[i : i+1]
	}
	return condition(corev1.ConditionFalse, "NoSpares", "The Node is cordoned or --max-spare-vcpus is 0, and no spare is left")
}

// cordonFeed says at each version of the Node whether it is cordoned.
func cordonFeed(cordoned func(bool)) cache.ResourceEventHandler {
	tell := func(object any) { cordoned(object.(*corev1.Node).Spec.Unschedulable) }
	return cache.ResourceEventHandlerFuncs{AddFunc: tell, UpdateFunc: func(_, object any) { tell(object) }}
}
