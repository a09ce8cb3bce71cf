package decide

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

const (
	containerIDScheme = "ecs://"

	reasonCreating      = "ContainerCreating"
	reasonInitializing  = "PodInitializing"
	reasonCrashLoop     = "CrashLoopBackOff"
	reasonPullBackOff   = "ImagePullBackOff"
	reasonStartError    = "StartError"
	reasonStatusUnknown = "ContainerStatusUnknown"
)

type kind int

const (
	kindInit kind = iota
	kindSidecar
	kindApp
)

// container is one container's status as it is worked out. It starts as a shallow
// copy of the previous status, so states are replaced and never edited in place.
type container struct {
	corev1.ContainerStatus
	spec *corev1.Container
	kind kind
	// after lists the plain init containers that come before this one.
	after []*container
}

func (c *container) running() bool    { return c.State.Running != nil }
func (c *container) terminated() bool { return c.State.Terminated != nil }
func (c *container) waiting() bool    { return !c.running() && !c.terminated() }
func (c *container) succeeded() bool  { return c.terminated() && c.State.Terminated.ExitCode == 0 }

func (c *container) hasRun() bool {
	return !c.waiting() || c.LastTerminationState.Terminated != nil
}

// inTask reports whether the status is of an instance in this task.
func (c *container) inTask(t *Task) bool {
	id, _, _ := strings.Cut(c.ContainerID, restartMark)
	return id == containerID(t, c.Name)
}

// exitIn returns how the container ended in a task, wherever the status keeps it.
func (c *container) exitIn(t *Task) *corev1.ContainerStateTerminated {
	if !c.inTask(t) || c.running() {
		return nil
	}
	return cmp.Or(c.State.Terminated, c.LastTerminationState.Terminated)
}

// contradicts reports whether the status is another writer's account of the
// container, which gives way to the task's own.
func (c *container) contradicts(t *Task) bool {
	seen := t.Container(c.Name)
	return c.foreign() || (seen != nil && seen.LastStatus == task.StatusRunning && !t.Over() && c.exitIn(t) != nil && c.kind != kindSidecar)
}

func (c *container) foreign() bool {
	return !c.waiting() && !strings.HasPrefix(c.ContainerID, containerIDScheme)
}

func (c *container) forget() {
	c.ContainerStatus = corev1.ContainerStatus{Name: c.Name, Image: c.spec.Image, RestartCount: c.RestartCount}
}

func (c *container) fieldPath() string {
	if c.kind == kindApp {
		return "spec.containers{" + c.Name + "}"
	}
	return "spec.initContainers{" + c.Name + "}"
}

func (c *container) wait(reason, message string) {
	if c.terminated() {
		c.LastTerminationState = c.State
	}
	c.State = corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: message}}
}

func containerID(t *Task, name string) string {
	return containerIDScheme + task.ID(t.ARN) + "/" + name
}

// loadContainers lists the pod's containers in start order, with their previous statuses.
func (p *plan) loadContainers() {
	previous := map[string]*corev1.ContainerStatus{}
	for _, list := range [][]corev1.ContainerStatus{p.Previous.InitContainerStatuses, p.Previous.ContainerStatuses} {
		for i := range list {
			previous[list[i].Name] = &list[i]
		}
	}
	var plainInits []*container
	add := func(spec *corev1.Container, k kind) {
		c := &container{spec: spec, kind: k, after: plainInits}
		if k == kindInit {
			plainInits = append(plainInits, c)
		}
		if status := previous[spec.Name]; status != nil {
			c.ContainerStatus = *status
		}
		c.Name = spec.Name
		if p.current != nil && c.contradicts(p.current) {
			c.forget()
		}
		if c.waiting() || c.Image == "" {
			c.Image = spec.Image
		}
		p.containers = append(p.containers, c)
	}
	inits := p.Pod.Spec.InitContainers
	if p.inherited() {
		// The old provider left these out of its task. To wait for them would take a serving pod out of service.
		inits = nil
	}
	for i := range inits {
		spec, k := &inits[i], kindInit
		if alwaysRestarts(spec) {
			k = kindSidecar
		}
		add(spec, k)
	}
	for i := range p.Pod.Spec.Containers {
		add(&p.Pod.Spec.Containers[i], kindApp)
	}
}

func (p *plan) anyContainer(test func(*container) bool) bool {
	return slices.ContainsFunc(p.containers, test)
}

func (p *plan) everyApp(test func(*container) bool) bool {
	return !p.anyContainer(func(c *container) bool { return c.kind == kindApp && !test(c) })
}

// done reports whether a container has ended for good. Its status then never
// changes: the API server would refuse, even when a new task repeats its init work.
func (p *plan) done(c *container) bool {
	switch {
	case !c.terminated() || c.kind == kindSidecar:
		return false
	case p.runOnce():
		return true
	}
	return c.succeeded() && (c.kind == kindInit || p.Pod.Spec.RestartPolicy == corev1.RestartPolicyOnFailure)
}

// observe brings a container's status up to the task's snapshot.
func (p *plan) observe(c *container, t *Task) {
	if p.done(c) || p.held(t) {
		return
	}
	seen := t.Container(c.Name)
	if seen == nil {
		seen = &task.Container{}
	}
	switch exit := exitOf(seen); {
	case exit != nil && p.awaitsAccount(c, t):
		p.out.Partial = true
	case exit != nil:
		p.begin(c, t, seen)
		p.end(c, t, exit)
	case t.Over():
		// In start order, a container can have run only if the init containers before it passed.
		if c.running() || (c.exitIn(t) == nil && t.mayHaveRunUnseen() && c.wasNext() && (p.runOnce() || !t.StartedAt.IsZero())) {
			if !c.running() {
				p.begin(c, t, seen)
			}
			p.end(c, t, unknownExit(unknownEnd(t)))
		}
	case seen.LastStatus == task.StatusRunning && t.Wrapped():
		p.observeLaunched(c, t, seen)
	case seen.LastStatus == task.StatusRunning && c.exitIn(t) == nil:
		p.begin(c, t, seen)
	}
}

// wasNext reports whether every plain init container before this one has passed.
func (c *container) wasNext() bool {
	return !slices.ContainsFunc(c.after, func(earlier *container) bool { return !earlier.succeeded() })
}

// begin records that the container has an instance in this task.
func (p *plan) begin(c *container, t *Task, seen *task.Container) {
	c.Image = cmp.Or(seen.Image, c.Image)
	if seen.ImageDigest != "" {
		c.ImageID = repository(c.Image) + "@" + seen.ImageDigest
	}
	if c.inTask(t) && c.hasRun() {
		return
	}
	if c.running() {
		p.end(c, t, unknownExit("The container's task was replaced before its end was seen"))
	}
	if c.hasRun() {
		c.wait("", "")
		c.RestartCount++
	}
	c.ContainerID = containerID(t, c.Name)
	c.State = corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: p.startedAt(c, t)}}
	if (seen.LastStatus == task.StatusRunning || seen.ExitCode != nil) && !couldNotStart(seen) {
		p.event(c, corev1.EventTypeNormal, "Pulled", fmt.Sprintf("Successfully pulled image %q", c.Image))
		p.event(c, corev1.EventTypeNormal, "Created", "Created container: "+c.Name)
		p.event(c, corev1.EventTypeNormal, "Started", "Started container "+c.Name)
	}
}

// end records the exit of the instance that begin recorded, once.
func (p *plan) end(c *container, t *Task, exit *corev1.ContainerStateTerminated) {
	if !c.running() {
		return
	}
	exit.ContainerID, exit.StartedAt = c.ContainerID, c.State.Running.StartedAt
	exit.FinishedAt = p.firstKnown(t.ExecutionStoppedAt, t.StoppedAt, t.UpdatedAt)
	if t.Lost {
		exit.FinishedAt = seconds(p.Now)
	}
	cutShort := t.interrupted() || t.failedToStart()
	if told := p.told(c); told != nil && told.Exit != nil {
		addAccount(exit, told.Exit)
		cutShort = cutShort || told.Exit.FailedProbeOrHook
	}
	if exit.FinishedAt.Before(&exit.StartedAt) {
		exit.FinishedAt = exit.StartedAt
	}
	c.State = corev1.ContainerState{Terminated: exit}
	if exit.Reason == reasonStartError {
		p.event(c, corev1.EventTypeWarning, "Failed", "Error: "+exit.Message)
	}
	if !p.runOnce() && p.done(c) && c.kind == kindApp && cutShort && !p.deleting() {
		// It must run again; and a written success could not be taken back.
		c.wait(reasonCreating, "")
	}
}

// ECS times the task, not its containers, so these are the nearest moments that it gives.
func (p *plan) startedAt(c *container, t *Task) metav1.Time {
	if told := p.told(c); told != nil && !told.StartedAt.IsZero() {
		return seconds(told.StartedAt)
	}
	if c.kind != kindApp {
		return p.firstKnown(t.PullStoppedAt, t.UpdatedAt)
	}
	if !t.ExecutionStoppedAt.IsZero() && (t.StartedAt.IsZero() || t.StartedAt.After(t.ExecutionStoppedAt)) {
		return p.firstKnown(t.PullStoppedAt, t.ExecutionStoppedAt)
	}
	return p.firstKnown(t.StartedAt, t.UpdatedAt)
}

func (p *plan) firstKnown(times ...time.Time) metav1.Time {
	for _, t := range times {
		if !t.IsZero() {
			return seconds(t)
		}
	}
	return seconds(p.Now)
}

// seconds cuts a time to what the API server stores.
func seconds(t time.Time) metav1.Time { return metav1.Unix(t.Unix(), 0) }

func couldNotStart(seen *task.Container) bool {
	return strings.HasPrefix(seen.Reason, "CannotStartContainerError") || strings.HasPrefix(seen.Reason, "ContainerRuntimeError")
}

// exitOf returns how a container ended, or nil if it has not, or ECS does not say.
func exitOf(seen *task.Container) *corev1.ContainerStateTerminated {
	exit := &corev1.ContainerStateTerminated{Reason: "Error", Message: seen.Reason}
	switch {
	case seen.LastStatus != task.StatusStopped:
		return nil
	case couldNotStart(seen):
		exit.Reason, exit.ExitCode = reasonStartError, 128
	case strings.HasPrefix(seen.Reason, "OutOfMemoryError"):
		// ECS has reported this with exit code 0, which must not read as success.
		exit.Reason, exit.ExitCode = "OOMKilled", 137
		if seen.ExitCode != nil && *seen.ExitCode != 0 {
			exit.ExitCode = *seen.ExitCode
		}
	case seen.ExitCode == nil:
		return nil
	case *seen.ExitCode == 0:
		exit.Reason = "Completed"
	default:
		exit.ExitCode = *seen.ExitCode
	}
	return exit
}

func unknownExit(message string) *corev1.ContainerStateTerminated {
	return &corev1.ContainerStateTerminated{Reason: reasonStatusUnknown, ExitCode: 137, Message: message}
}

func unknownEnd(t *Task) string {
	if t.Lost {
		return "ECS no longer knows the container's task, so its result is unknown"
	}
	return strings.TrimSuffix("The task stopped with no exit code for the container: "+t.StoppedReason, ": ")
}

// terminateRemaining gives an ended pod's containers a final state, as the kubelet
// does: those behind an unfinished init container keep waiting.
func (p *plan) terminateRemaining() {
	for _, c := range p.containers {
		switch {
		case c.terminated():
		case c.waiting() && c.LastTerminationState.Terminated != nil:
			c.State, c.LastTerminationState = c.LastTerminationState, corev1.ContainerState{}
		case c.running() || c.wasNext():
			c.State = corev1.ContainerState{Terminated: unknownExit("The container could not be located when the pod was terminated")}
		default:
			c.wait(reasonInitializing, "")
		}
	}
}

// repository strips the tag or digest from an image name.
func repository(image string) string {
	image, _, _ = strings.Cut(image, "@")
	if colon := strings.LastIndexByte(image, ':'); colon > strings.LastIndexByte(image, '/') {
		return image[:colon]
	}
	return image
}

func (p *plan) event(c *container, eventType, reason, message string) {
	p.out.Events = append(p.out.Events, newEvent(c, eventType, reason, message))
}

func (p *plan) notice(c *container, eventType, reason, message string) {
	p.out.Notices = append(p.out.Notices, newEvent(c, eventType, reason, message))
}

func newEvent(c *container, eventType, reason, message string) Event {
	e := Event{Type: eventType, Reason: reason, Message: message}
	if c != nil {
		e.FieldPath = c.fieldPath()
	}
	return e
}
