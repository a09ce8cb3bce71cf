package decide

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// A pod that is refused for its thousands of containers must not repeat the cause in each.
const maxExplained = 10

func (p *plan) creatingReason() string {
	if len(p.Pod.Spec.InitContainers) > 0 {
		return reasonInitializing
	}
	return reasonCreating
}

// showWaiting gives the waiting containers their reason, and the pod its phase.
func (p *plan) showWaiting(problem task.Problem) {
	for i, c := range p.containers {
		switch {
		case !c.waiting():
			continue
		case problem.Reason == "" || !c.wasNext():
			c.wait(p.creatingReason(), "")
		case problem.Reason == task.ReasonMountError:
			c.wait(p.creatingReason(), problem.Message)
		case i >= maxExplained:
			c.wait(problem.Reason, "")
		default:
			c.wait(problem.Reason, problem.Message)
		}
		c.Image = c.spec.Image
	}
	p.phase = corev1.PodPending
	if p.everyApp((*container).hasRun) {
		p.phase = corev1.PodRunning
	}
	switch problem.Reason {
	case "", reasonCreating, reasonInitializing, reasonCrashLoop:
	default:
		p.reason, p.message, p.out.Waiting = problem.Reason, problem.Message, problem.Reason
	}
}

func (p *plan) startTime() metav1.Time {
	if p.Previous.StartTime != nil {
		return *p.Previous.StartTime
	}
	return seconds(p.Now)
}

func addressesOf(status *corev1.PodStatus) (addresses []string) {
	for _, ip := range status.PodIPs {
		addresses = append(addresses, ip.IP)
	}
	return addresses
}

// status puts the node's fields over the live status, keeping those of other writers.
func (p *plan) status() *corev1.PodStatus {
	s := p.Pod.Status
	s.Phase, s.Reason, s.Message = p.phase, p.reason, p.message
	s.StartTime, s.ObservedGeneration = new(p.startTime()), p.Pod.Generation

	// A task is its own host.
	s.PodIP, s.HostIP, s.PodIPs, s.HostIPs = "", "", nil, nil
	for _, address := range p.addresses {
		s.PodIP, s.HostIP = p.addresses[0], p.addresses[0]
		s.PodIPs = append(s.PodIPs, corev1.PodIP{IP: address})
		s.HostIPs = append(s.HostIPs, corev1.HostIP{IP: address})
	}

	s.InitContainerStatuses, s.ContainerStatuses, s.EphemeralContainerStatuses = nil, nil, nil
	for _, c := range p.containers {
		p.setReadiness(c)
		if c.kind == kindApp {
			s.ContainerStatuses = append(s.ContainerStatuses, c.ContainerStatus)
		} else {
			s.InitContainerStatuses = append(s.InitContainerStatuses, c.ContainerStatus)
		}
	}
	slices.SortFunc(s.ContainerStatuses, func(a, b corev1.ContainerStatus) int { return cmp.Compare(a.Name, b.Name) })
	for _, spec := range p.Pod.Spec.EphemeralContainers {
		c := container{ContainerStatus: corev1.ContainerStatus{Name: spec.Name, Image: spec.Image}}
		c.wait(task.ReasonUnsupported, "spec.ephemeralContainers: Fargate cannot add a container to a running task")
		s.EphemeralContainerStatuses = append(s.EphemeralContainerStatuses, c.ContainerStatus)
	}

	s.Conditions = p.conditions()
	return &s
}

func (p *plan) setReadiness(c *container) {
	started, ready := p.probed(c)
	c.Started = new(c.running() && started)
	if c.kind == kindInit {
		c.Ready = c.succeeded()
		return
	}
	// Traffic must leave a task as soon as it is told to stop; Spot gives two minutes.
	c.Ready = c.running() && ready && p.current != nil && !p.current.Stopping()
}

func (p *plan) conditions() []corev1.PodCondition {
	conditions := slices.Clone(p.Pod.Status.Conditions)
	set := func(kind corev1.PodConditionType, holds bool, reason, message string) {
		next := corev1.PodCondition{
			Type: kind, Status: corev1.ConditionFalse, Reason: reason, Message: clip(message),
			ObservedGeneration: p.Pod.Generation, LastTransitionTime: seconds(p.Now),
		}
		if holds {
			next.Status = corev1.ConditionTrue
		}
		i := slices.IndexFunc(conditions, func(c corev1.PodCondition) bool { return c.Type == kind })
		if i < 0 {
			conditions = append(conditions, next)
			return
		}
		if conditions[i].Status == next.Status && !conditions[i].LastTransitionTime.IsZero() {
			next.LastTransitionTime = conditions[i].LastTransitionTime
		}
		conditions[i] = next
	}

	set(corev1.PodReadyToStartContainers, len(p.addresses) > 0 && !Terminal(p.phase), "", "")
	initialized, reason, message := p.initialized()
	set(corev1.PodInitialized, initialized, reason, message)

	containersReady, reason, message := p.containersReady()
	if closed := closedGates(p.Pod); containersReady && closed != "" {
		set(corev1.PodReady, false, "ReadinessGatesNotReady", closed)
	} else {
		set(corev1.PodReady, containersReady, reason, message)
	}
	set(corev1.ContainersReady, containersReady, reason, message)
	set(corev1.PodScheduled, true, "", "")
	if p.disrupted {
		set(corev1.DisruptionTarget, true, corev1.PodReasonTerminationByKubelet, p.message)
	}
	return conditions
}

func (p *plan) initialized() (holds bool, reason, message string) {
	if p.phase == corev1.PodSucceeded {
		return true, "PodCompleted", ""
	}
	incomplete := p.names(func(c *container) bool {
		return (c.kind == kindInit && !c.succeeded()) || (c.kind == kindSidecar && !*c.Started)
	})
	if len(incomplete) == 0 || p.anyContainer(func(c *container) bool { return c.kind == kindApp && c.ContainerID != "" }) {
		return true, "", ""
	}
	return false, "ContainersNotInitialized", fmt.Sprintf("containers with incomplete status: %s", incomplete)
}

func (p *plan) containersReady() (holds bool, reason, message string) {
	switch p.phase {
	case corev1.PodSucceeded:
		return false, "PodCompleted", ""
	case corev1.PodFailed:
		return false, "PodFailed", ""
	}
	if unready := p.names(func(c *container) bool { return c.kind != kindInit && !c.Ready }); len(unready) > 0 {
		return false, "ContainersNotReady", fmt.Sprintf("containers with unready status: %s", unready)
	}
	return true, "", ""
}

func (p *plan) names(test func(*container) bool) (names []string) {
	for _, c := range p.containers {
		if test(c) {
			names = append(names, c.Name)
		}
	}
	return names
}

// closedGates describes the readiness gates that are not True; empty if there are none.
func closedGates(pod *corev1.Pod) string {
	var closed []string
	for _, gate := range pod.Spec.ReadinessGates {
		if !slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == gate.ConditionType && c.Status == corev1.ConditionTrue
		}) {
			closed = append(closed, fmt.Sprintf("the status of pod readiness gate %q is not \"True\"", gate.ConditionType))
		}
	}
	return strings.Join(closed, ", ")
}

func disruptedByUs(status *corev1.PodStatus) bool {
	return slices.ContainsFunc(status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.DisruptionTarget && c.Reason == corev1.PodReasonTerminationByKubelet
	})
}

func alwaysRestarts(c *corev1.Container) bool {
	return c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways
}
