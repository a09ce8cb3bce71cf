package decide

import (
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// This file is about pods that the old provider, virtual-kubelet/aws-fargate, or another writer has left.

const (
	// RetryAnnotation set to "false" keeps a pod that another provider failed from being retried.
	RetryAnnotation = "fargate-kubelet.io/retry-failed"

	reasonProviderFailed = "ProviderFailed"
	// The old provider's UpdatePod error, which follows a successful launch.
	oldProviderRan = "not implemented by Fargate provider"
)

// awaitClusterRead decides for a pod with no state before ECS has been read. The pod may
// have a task, so its status changes only to say why the read fails.
func awaitClusterRead(in Input) Decision {
	status := &in.Pod.Status
	var problem task.Problem
	switch {
	case status.Phase != corev1.PodPending || showsSignOfRunning(status) || in.deleting():
		return Decision{State: in.State}
	case in.SparesUnasked:
		problem = unaskedSparesProblem(in)
	case in.ClusterReadProblem != nil:
		problem = clusterReadProblem(in)
	default:
		return Decision{State: in.State}
	}
	return show(in, nil, waitingSummary(in.model(), previousContainers(in, nil), problem))
}

func showsSignOfRunning(status *corev1.PodStatus) bool {
	ran := func(s corev1.ContainerStatus) bool {
		return s.State.Running != nil || s.State.Terminated != nil || s.LastTerminationState.Terminated != nil || s.RestartCount > 0
	}
	// The old provider wrote Unknown, and nothing else, whenever it could not describe a task.
	return status.Phase == corev1.PodRunning || status.Phase == corev1.PodUnknown || strings.Contains(status.Message, oldProviderRan) ||
		slices.ContainsFunc(status.ContainerStatuses, ran) || slices.ContainsFunc(status.InitContainerStatuses, ran)
}

// failedByProvider reports whether a provider gave up on the pod. An eviction or a missed deadline has another reason.
func failedByProvider(status *corev1.PodStatus) bool {
	return status.Phase == corev1.PodFailed && (status.Reason == "" || status.Reason == reasonProviderFailed)
}

// mayRevive reports whether a terminal phase that this node did not write is to be undone.
func mayRevive(in Input) bool {
	status := &in.Pod.Status
	switch {
	case metav1.GetControllerOf(in.Pod) != nil, optedOut(in.Pod):
		return false
	case in.State.Seq > 0:
		// The phase was written over a pod that this node was running.
		return failedByProvider(status) || (status.Phase == corev1.PodSucceeded && status.Reason == "")
	case !failedByProvider(status), in.deleting():
		return false
	case in.anyTaskLeft():
		return true
	case in.Now.Sub(failedAt(in.Pod)) > in.Policy.RetryWindow:
		return false
	}
	return !in.model().RunsOnce() || !showsSignOfRunning(status)
}

func optedOut(pod *corev1.Pod) bool {
	value := strings.ToLower(strings.TrimSpace(pod.Annotations[RetryAnnotation]))
	retry, err := strconv.ParseBool(value)
	return (err == nil && !retry) || value == "no" || value == "off"
}

// failedAt is the latest time in the pod's status, since a phase has no time of its own.
func failedAt(pod *corev1.Pod) time.Time {
	times := []time.Time{pod.CreationTimestamp.Time}
	for _, c := range pod.Status.Conditions {
		times = append(times, c.LastTransitionTime.Time)
	}
	for _, s := range pod.Status.ContainerStatuses {
		if s.State.Terminated != nil {
			times = append(times, s.State.Terminated.FinishedAt.Time)
		}
	}
	return slices.MaxFunc(times, time.Time.Compare)
}

// leaveAlone keeps a terminal phase that another writer set.
func leaveAlone(in Input) Decision {
	if in.deleting() {
		return Decision{State: in.State, Effects: windDown(in)}
	}
	var explanation Effects
	if status := &in.Pod.Status; failedByProvider(status) && (status.Reason != "" || (in.State.Seq == 0 && !showsSignOfRunning(status))) {
		explanation = notice(normal("NotRetried", "Another provider failed this pod. It is left as it is, because "+whyNotRetried(in)+"."))
	}
	// The old provider's task may still be doing the pod's work. It stops when the pod is deleted.
	in.Tasks = slices.DeleteFunc(slices.Clone(in.Tasks), func(t *Task) bool { return t.Owner.Legacy() })
	return Decision{State: in.State, Effects: merge(explanation, windDown(in))}
}

func whyNotRetried(in Input) string {
	switch owner := metav1.GetControllerOf(in.Pod); {
	case owner != nil:
		return "its " + owner.Kind + " has already counted or replaced it"
	case optedOut(in.Pod):
		return "of its annotation " + RetryAnnotation
	case in.model().RunsOnce() && showsSignOfRunning(&in.Pod.Status):
		return "it may have run, and its restartPolicy is Never"
	}
	return "that was longer ago than the node's --retry-window"
}
