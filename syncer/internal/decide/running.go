package decide

import (
	"cmp"
	"fmt"
	"hash"
	"hash/fnv"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// followTask handles a pod that has a task.
func (p *plan) followTask() {
	t := p.current
	p.state.TaskVersion = max(p.state.TaskVersion, t.Version)
	for _, c := range p.containers {
		p.observe(c, t)
	}
	p.takeAddresses(t)

	switch {
	case p.finish(t):
		p.state.Ended = t.Over()
	case t.Over():
		p.scheduleReplacement(t)
		p.current, p.addresses = nil, nil
		p.followNoTask()
	default:
		p.stopIfDue(t)
		p.link(t)
		p.showWaiting(p.whileStarting(t))
		p.showLauncherWaits()
	}
}

func (p *plan) takeAddresses(t *Task) {
	for _, address := range []string{t.IPv4, t.IPv6} {
		if address != "" {
			p.addresses = append(p.addresses, address)
		}
	}
	if len(p.addresses) == 0 {
		if p.State.Task == t.ARN || t.Over() {
			p.addresses = addressesOf(p.Previous)
		}
		return
	}
	if p.Previous.PodIP != p.addresses[0] && !t.Stopping() {
		for _, c := range p.containers {
			if c.waiting() {
				p.event(c, corev1.EventTypeNormal, "Pulling", fmt.Sprintf("Pulling image %q in task %s", c.spec.Image, task.ID(t.ARN)))
			}
		}
	}
}

// finish makes the phase terminal if the pod has ended and no container can still run.
func (p *plan) finish(t *Task) bool {
	if p.anyContainer((*container).running) {
		return false
	}
	allDone := p.everyApp(p.done)
	initFailed := p.anyContainer(func(c *container) bool { return c.kind == kindInit && p.done(c) && !c.succeeded() })
	spent := p.runOnce() && t.Over() && p.anyContainer((*container).hasRun)
	quiet := t.Over() || p.everyApp(func(c *container) bool { return p.done(c) || c.exitIn(t) != nil })
	// A node that was down may hear late of work that was finished in time.
	inTime := !t.stoppedFor(StopDeadline) && (!p.pastDeadline() || !p.anyContainer(func(c *container) bool {
		return c.terminated() && c.State.Terminated.FinishedAt.After(p.deadline())
	}))

	switch {
	case (allDone || initFailed || spent) && inTime:
		p.conclude()
		p.explainInterruption(t)
	case p.ending() && quiet:
		p.endPod()
	default:
		return false
	}
	return true
}

// conclude takes the terminal phase from the containers' exits.
func (p *plan) conclude() {
	// One that was waiting to run again had not finished its work, whatever it exited with.
	unfinished := p.Pod.Spec.RestartPolicy != corev1.RestartPolicyAlways && !p.everyApp((*container).terminated)
	p.terminateRemaining()
	p.phase = corev1.PodFailed
	if !unfinished && p.everyApp((*container).succeeded) {
		p.phase = corev1.PodSucceeded
	}
}

// endPod ends a pod that was deleted or has passed its deadline.
func (p *plan) endPod() {
	p.conclude()
	if p.pastDeadline() {
		p.phase, p.reason = corev1.PodFailed, "DeadlineExceeded"
		p.message = "Pod was active on the node longer than the specified deadline"
		p.event(nil, corev1.EventTypeNormal, p.reason, p.message)
	}
}

// explainInterruption fails a run-once pod whose task was taken from it.
func (p *plan) explainInterruption(t *Task) {
	switch {
	case t.stoppedFor(StopInitFailed):
		// The stop was the failure's effect, and the init container tells the cause.
	case t.interrupted() && p.runOnce() && (t.disrupted() || !p.deleting()):
		p.phase, p.reason, p.disrupted = corev1.PodFailed, "Terminated", t.disrupted()
		p.message = "The pod's task was stopped: " + t.StoppedReason
	case t.failedToStart() && p.phase == corev1.PodFailed:
		p.message = t.startProblem().Message
	}
}

// stopIfDue stops a live task that the pod can no longer use.
func (p *plan) stopIfDue(t *Task) {
	if t.Stopping() {
		if t.disrupted() {
			p.notice(nil, corev1.EventTypeWarning, "TaskInterrupted", "Task "+task.ID(t.ARN)+" is being stopped: "+t.StoppedReason)
		}
		return
	}
	var cause StopCause
	switch {
	case p.ending() && p.draining(t):
	case p.deleting():
		cause = StopPodDeleted
	case p.pastDeadline():
		cause = StopDeadline
	case p.failedInit(t) != nil:
		// Such a task has been seen to hang in PENDING.
		cause = StopInitFailed
	case p.stillborn(t):
		cause = StopStartFailed
	case p.imageChangeApplies(t):
		cause = StopImageChanged
	case p.startTimedOut(t):
		cause = StopStartTimeout
	default:
		return
	}
	if cause != "" {
		p.stop(t, cause)
	}
	for _, c := range p.containers {
		if c.running() {
			p.notice(c, corev1.EventTypeNormal, "Killing", "Stopping container "+c.Name+" in task "+task.ID(t.ARN))
		}
	}
}

// failedInit reads the snapshot, since an init container that once passed keeps that status.
func (p *plan) failedInit(t *Task) *task.Container {
	for _, c := range p.containers {
		if seen := t.Container(c.Name); c.kind == kindInit && seen != nil && !p.held(t) {
			if exit := exitOf(seen); exit != nil && exit.ExitCode != 0 {
				return seen
			}
		}
	}
	return nil
}

func (p *plan) imageChangeApplies(t *Task) bool {
	images, initImages := imageDigests(p.Pod, nil)
	if images == p.state.Images && (initImages == p.state.InitImages || !t.StartedAt.IsZero()) {
		return false
	}
	if p.runOnce() && p.anyContainer((*container).hasRun) {
		p.notice(nil, corev1.EventTypeWarning, "ImageUpdateIgnored",
			"A container's image was changed, but with restartPolicy Never a pod that has started is not started again. Create a new pod.")
		return false
	}
	// A pod that may run only once is stopped on a fresh read alone: it may have started unheard.
	if p.runOnce() && !p.held(t) && p.Now.Sub(t.ReadAt) > freshRead {
		p.need(ReadOwnTasks)
		return false
	}
	return true
}

func (p *plan) startedNothing(t *Task) bool {
	if t.Wrapped() {
		return p.launcherStalled(t)
	}
	return t.StartedAt.IsZero() && !p.anyContainer(func(c *container) bool {
		seen := t.Container(c.Name)
		return seen != nil && (seen.LastStatus == task.StatusRunning || seen.ExitCode != nil)
	})
}

func (p *plan) startTimedOut(t *Task) bool {
	if !p.startedNothing(t) {
		return false
	}
	since := p.state.Since
	if p.State.Task != t.ARN && !t.HeardAt.IsZero() {
		// While no write records the task, each decision takes it for new.
		since = t.HeardAt
	}
	due := since.Add(p.Policy.StartTimeout)
	if !p.reached(due) {
		return false
	}
	// Silence may only mean lost events.
	if t.ReadAt.Before(due) {
		p.need(ReadOwnTasks)
		return false
	}
	return true
}

// whileStarting tells of a failed start without waiting for the task to be gone.
func (p *plan) whileStarting(t *Task) task.Problem {
	if t.failedToStart() && p.failedInit(t) == nil && !p.ending() {
		return t.startProblem()
	}
	return p.channelProblem(t)
}

// imageDigests sums the image names of the long-running and of the init containers:
// as a task has them, if one is given, else as the pod asks.
func imageDigests(pod *corev1.Pod, t *task.Snapshot) (images, initImages string) {
	long, init := fnv.New64a(), fnv.New64a()
	add := func(sum hash.Hash, c *corev1.Container) {
		image := c.Image
		if t != nil && t.Container(c.Name) != nil {
			image = cmp.Or(t.Container(c.Name).Image, image)
		}
		_, _ = sum.Write([]byte(image + " "))
	}
	for i := range pod.Spec.InitContainers {
		if c := &pod.Spec.InitContainers[i]; alwaysRestarts(c) {
			add(long, c)
		} else {
			add(init, c)
		}
	}
	for i := range pod.Spec.Containers {
		add(long, &pod.Spec.Containers[i])
	}
	if len(pod.Spec.InitContainers) > 0 {
		initImages = strconv.FormatUint(init.Sum64(), 36)
	}
	return strconv.FormatUint(long.Sum64(), 36), initImages
}
