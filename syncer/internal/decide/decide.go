package decide

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/podstate"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// plan is one decision in the making.
type plan struct {
	Input
	out        Decision
	state      *podstate.State
	containers []*container
	// current is the task that the status follows; nil between tasks.
	current *Task
	// What the pod's status will say besides its containers.
	phase           corev1.PodPhase
	reason, message string
	addresses       []string
	disrupted       bool
}

// Decide judges one pod.
func Decide(in Input) Decision {
	p := &plan{Input: in, out: Decision{State: in.State}}
	p.state = &p.out.State
	p.state.UID = in.Pod.UID

	switch {
	case in.State.Final != "":
		p.stayFinal()
	case in.State.Seq == 0 && in.ClusterReadAt.IsZero():
		p.awaitSurvey()
	case Terminal(in.Pod.Status.Phase) && !p.mayRevive():
		p.leaveAlone()
	default:
		p.follow()
	}
	return p.out
}

// Terminal reports whether a phase is one that a pod ends in.
func Terminal(phase corev1.PodPhase) bool {
	return phase == corev1.PodSucceeded || phase == corev1.PodFailed
}

// follow handles a pod that has not ended.
func (p *plan) follow() {
	if slices.ContainsFunc(p.Tasks, func(t *Task) bool { return p.hearsay(t) && !t.Over() }) {
		p.need(ReadOwnTasks)
		return
	}
	p.current = p.pickCurrent()
	if p.current != nil && p.state.Open && p.Launch.InFlight && p.Now.After(p.state.Since.Add(tokenMemory)) {
		// ECS may have forgotten the token, and this task with it. The reply will name the one that counts.
		p.out.Partial = true
		return
	}
	p.loadContainers()
	if p.current == nil {
		p.takeLaunchResult()
		if p.current = p.taskOfUnknownFate(); p.current != nil && p.ConfirmedAt.IsZero() {
			p.need(ReadCluster)
			return
		}
		p.dropForeignAccounts()
	}
	if p.current != nil {
		p.adopt(p.current)
	}
	if p.awaitsSnapshot() {
		// Nothing changes until ECS has been heard: a guess could be a lie.
		p.need(ReadOwnTasks)
		return
	}
	p.stopAllBut(p.current, StopDuplicate)
	if p.current != nil {
		p.followTask()
	} else {
		p.followNoTask()
	}
	if Terminal(p.phase) {
		p.state.Final = p.phase
		p.clearBackOff()
		p.dismissAgent()
		p.windDown()
	} else {
		p.wake(p.deadline())
	}
	p.out.Status = p.status()
}

// hearsay reports whether only an event tells of an attempt beyond the state's. It may
// be a late one, from before the state was lost and the count began again.
func (p *plan) hearsay(t *Task) bool {
	return t.Owner.Attempt > p.state.Attempt && t.ReadAt.IsZero()
}

// awaitsSnapshot reports whether the state names a task, or a version of it,
// that this process has not seen.
func (p *plan) awaitsSnapshot() bool {
	if p.current == nil {
		return p.state.Task != "" && !p.state.Ended
	}
	return !p.current.Lost && p.current.Version < p.state.TaskVersion
}

// pickCurrent prefers the task that the state names, unless a later attempt has
// one: the state can be behind ECS, but never ahead of it.
func (p *plan) pickCurrent() *Task {
	named := p.state.Task
	if result := p.Launch.Result; p.state.Open && result != nil && result.Outcome == task.Launched {
		named = result.ARN
	}
	if t := p.taskByARN(named); t != nil && t.neverSeen() {
		// The state may be wrong, so any real task of the attempt is better.
		named = ""
	}
	var best *Task
	for _, t := range p.Tasks {
		switch {
		case t.Owner.Attempt < p.state.Attempt, p.hearsay(t):
		case t.Owner.Attempt == p.state.Attempt && (p.state.Ended || (named != "" && named != t.ARN)):
		case best == nil || p.preferred(t, best):
			best = t
		}
	}
	return best
}

func (p *plan) preferred(a, b *Task) bool {
	switch {
	case a.Owner.Attempt != b.Owner.Attempt:
		return a.Owner.Attempt > b.Owner.Attempt
	case a.neverSeen() != b.neverSeen():
		return b.neverSeen()
	case a.Stopping() != b.Stopping():
		return b.Stopping()
	case p.serves(a) != p.serves(b):
		return p.serves(a)
	case !a.CreatedAt.Equal(b.CreatedAt):
		return a.CreatedAt.Before(b.CreatedAt)
	}
	return a.ARN < b.ARN
}

func (p *plan) adopt(t *Task) {
	if p.state.Task == t.ARN && t.ARN != "" {
		return
	}
	if !p.state.Open || t.Owner.Attempt != p.state.Attempt {
		// No record says what this task was launched with, so the task itself must.
		p.state.Images, p.state.InitImages = imageDigests(p.Pod, &t.Snapshot)
		p.state.Released = t.Wrapped()
	}
	if t.Owner.Legacy() && !t.Over() {
		p.event(nil, corev1.EventTypeNormal, "Adopted", adoptionMessage(t))
	}
	p.state.Attempt = t.Owner.Attempt
	p.recordTask(t.ARN)
}

func (p *plan) recordTask(arn string) {
	p.state.Task, p.state.TaskVersion, p.state.Since = arn, 0, podstate.Time(p.Now)
	p.state.Open, p.state.Ended = false, false
	p.clearBackOff()
}

// stayFinal keeps a status that this node made terminal.
func (p *plan) stayFinal() {
	p.loadContainers()
	p.phase, p.addresses = p.state.Final, addressesOf(p.Previous)
	if p.Previous.Phase == p.phase {
		p.reason, p.message = p.Previous.Reason, p.Previous.Message
	}
	p.disrupted = disruptedByUs(p.Previous)
	p.terminateRemaining()
	p.out.Status = p.status()
	p.current = p.taskByARN(p.state.Task)
	p.dismissAgent()
	p.windDown()
}

// windDown stops what an ended pod has left, and removes a deleted pod once nothing is.
func (p *plan) windDown() {
	cause := StopPodEnded
	if p.deleting() {
		cause = StopPodDeleted
	}
	p.stopAllBut(nil, cause)
	if !p.deleting() || p.anyTaskLeft() || !p.launchSettled() {
		return
	}
	if p.state.Task != "" && !p.state.Ended && p.taskByARN(p.state.Task) == nil {
		p.need(ReadOwnTasks)
		return
	}
	p.out.Delete = true
}

// Orphan decides for a pod that is proved gone: its tasks stop, and a launch of
// unknown result is looked for. It reports whether anything may be left.
func Orphan(in Input) (d Decision, busy bool) {
	p := &plan{Input: in}
	p.stopAllBut(nil, StopOrphan)
	settled := p.launchSettled()
	return p.out, !settled || p.anyTaskLeft()
}

func (p *plan) stopAllBut(keep *Task, cause StopCause) {
	for _, t := range p.Tasks {
		if t != keep {
			p.stop(t, cause)
		}
	}
}

func (p *plan) stop(t *Task, cause StopCause) {
	if !t.Stopping() && !t.Lost && !p.stops(t) {
		p.out.Stops = append(p.out.Stops, Stop{ARN: t.ARN, Cause: cause})
	}
}

func (p *plan) stops(t *Task) bool {
	return slices.ContainsFunc(p.out.Stops, func(s Stop) bool { return s.ARN == t.ARN })
}

func (p *plan) anyTaskLeft() bool {
	for _, t := range p.Tasks {
		if !t.Over() {
			return true
		}
	}
	return false
}

func (p *plan) taskByARN(arn string) *Task {
	for _, t := range p.Tasks {
		if t.ARN == arn {
			return t
		}
	}
	return nil
}

func (p *plan) deleting() bool { return p.Pod.DeletionTimestamp != nil }

func (p *plan) runOnce() bool { return p.Pod.Spec.RestartPolicy == corev1.RestartPolicyNever }

// deadline is when activeDeadlineSeconds runs out; zero if the pod has none.
func (p *plan) deadline() time.Time {
	if p.Pod.Spec.ActiveDeadlineSeconds == nil {
		return time.Time{}
	}
	return p.startTime().Add(time.Duration(*p.Pod.Spec.ActiveDeadlineSeconds) * time.Second)
}

func (p *plan) pastDeadline() bool {
	// The task's word outlasts a startTime that someone else has wiped.
	deadline := p.deadline()
	return (!deadline.IsZero() && !p.Now.Before(deadline)) || (p.current != nil && p.current.stoppedFor(StopDeadline))
}

// ending reports whether the pod must end whatever its restart policy.
func (p *plan) ending() bool { return p.deleting() || p.pastDeadline() }

func (p *plan) need(read Read) { p.out.Read = max(p.out.Read, read) }

func (p *plan) wake(at time.Time) {
	if at.After(p.Now) && (p.out.Wake.IsZero() || at.Before(p.out.Wake)) {
		p.out.Wake = at
	}
}

// reached reports whether a time has come, and asks to be woken for it if not.
func (p *plan) reached(at time.Time) bool {
	p.wake(at)
	return !p.Now.Before(at)
}
