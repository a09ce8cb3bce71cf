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

const (
	// RetryAnnotation set to "false" keeps a pod that another provider failed from being retried.
	RetryAnnotation = "fargate-kubelet.io/retry-failed"

	reasonProviderFailed = "ProviderFailed"
	// The old provider's UpdatePod error, which follows a successful launch.
	oldProviderRan = "not implemented by Fargate provider"
)

// inherited reports whether the pod's latest task is one that the old provider launched.
func (p *plan) inherited() bool {
	if p.current != nil {
		return p.current.Owner.Legacy()
	}
	return p.state.Attempt == 0 && p.state.Task != ""
}

// serves picks, among tasks that the old provider launched twice, the one that gets the pod's traffic.
func (p *plan) serves(t *Task) bool {
	return t.Owner.Legacy() && t.IPv4 != "" && t.IPv4 == p.Pod.Status.PodIP
}

func adoptionMessage(t *Task) string {
	return "Adopted task " + task.ID(t.ARN) + " as the old provider started it. Init containers, volumes, probes and hooks apply from the pod's next task."
}

// awaitSurvey handles a pod with no state before ECS has been read: it may have a task.
func (p *plan) awaitSurvey() {
	status := &p.Pod.Status
	if p.ClusterReadProblem == nil || status.Phase != corev1.PodPending || showsSignOfRunning(status) || p.deleting() {
		return
	}
	p.loadContainers()
	p.showWaiting(p.surveyProblem())
	p.out.Status = p.status()
}

func showsSignOfRunning(status *corev1.PodStatus) bool {
	ran := func(s corev1.ContainerStatus) bool {
		return s.State.Running != nil || s.State.Terminated != nil || s.LastTerminationState.Terminated != nil || s.RestartCount > 0
	}
	// The old provider wrote Unknown, and nothing else, whenever it could not describe a task.
	return status.Phase == corev1.PodRunning || status.Phase == corev1.PodUnknown || strings.Contains(status.Message, oldProviderRan) ||
		slices.ContainsFunc(status.ContainerStatuses, ran) || slices.ContainsFunc(status.InitContainerStatuses, ran)
}

// dropForeignAccounts forgets what another writer said of containers that have no task
// to confirm it: its exit code of 0 proves no success. One that it left running
// keeps that status only to be ended with the task of unknown fate.
func (p *plan) dropForeignAccounts() {
	for _, c := range p.containers {
		if c.foreign() && (c.terminated() || p.current == nil) {
			c.forget()
		}
	}
}

// failedByProvider tells a provider's giving up from an eviction or a missed deadline.
func failedByProvider(status *corev1.PodStatus) bool {
	return status.Phase == corev1.PodFailed && (status.Reason == "" || status.Reason == reasonProviderFailed)
}

// mayRevive reports whether a terminal phase that this node did not write is to be undone.
func (p *plan) mayRevive() bool {
	status := &p.Pod.Status
	switch {
	case metav1.GetControllerOf(p.Pod) != nil, p.optedOut():
		return false
	case p.State.Seq > 0:
		// It was written over a pod that this node was running.
		return failedByProvider(status) || (status.Phase == corev1.PodSucceeded && status.Reason == "")
	case !failedByProvider(status), p.deleting():
		return false
	case p.anyTaskLeft():
		return true
	case p.Now.Sub(failedAt(p.Pod)) > p.Policy.RetryWindow:
		return false
	}
	return !p.runOnce() || !showsSignOfRunning(status)
}

func (p *plan) optedOut() bool {
	value := strings.ToLower(strings.TrimSpace(p.Pod.Annotations[RetryAnnotation]))
	retry, err := strconv.ParseBool(value)
	return (err == nil && !retry) || value == "no" || value == "off"
}

// failedAt is the last moment that the pod's status tells of, since a phase has no time of its own.
func failedAt(pod *corev1.Pod) time.Time {
	last := pod.CreationTimestamp.Time
	note := func(t time.Time) {
		if t.After(last) {
			last = t
		}
	}
	for _, c := range pod.Status.Conditions {
		note(c.LastTransitionTime.Time)
	}
	for _, s := range pod.Status.ContainerStatuses {
		if s.State.Terminated != nil {
			note(s.State.Terminated.FinishedAt.Time)
		}
	}
	return last
}

// leaveAlone keeps a terminal phase that another writer set.
func (p *plan) leaveAlone() {
	status := &p.Pod.Status
	gaveUp := failedByProvider(status) && (status.Reason != "" || (p.State.Seq == 0 && !showsSignOfRunning(status)))
	if gaveUp && !p.deleting() {
		p.notice(nil, corev1.EventTypeNormal, "NotRetried", "Another provider failed this pod. It is left as it is, because "+p.whyNotRetried()+".")
	}
	if !p.deleting() {
		// The old provider's task may be doing the pod's work yet. It stops when the pod is deleted.
		p.Tasks = slices.DeleteFunc(slices.Clone(p.Tasks), func(t *Task) bool { return t.Owner.Legacy() })
	}
	p.windDown()
}

func (p *plan) whyNotRetried() string {
	switch owner := metav1.GetControllerOf(p.Pod); {
	case owner != nil:
		return "its " + owner.Kind + " has already counted or replaced it"
	case p.optedOut():
		return "of its annotation " + RetryAnnotation
	case p.runOnce() && showsSignOfRunning(&p.Pod.Status):
		return "it may have run, and its restartPolicy is Never"
	}
	return "that was longer ago than the node's --retry-window"
}
