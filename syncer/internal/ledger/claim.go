package ledger

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
	"github.com/fargate-kubelet/fargate-kubelet/internal/podstate"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
	"github.com/fargate-kubelet/fargate-kubelet/syncer/internal/decide"
	"github.com/fargate-kubelet/fargate-kubelet/syncer/internal/pools"
)

// A claim is a launch whose call is the agent's binding and not RunTask. A task becomes a pod's
// only when its agent says so, and an agent binds once. The node then seals that fact into the
// pod's state, so no two pods ever hold a seal for one task, and an old seal is still true.

// Claim learns a pod's pool, and spends the permit on a ready spare if it can. It returns
// the spare, whose agent must now be asked to bind, or nothing if the pod is to launch cold.
func (l *Ledger) Claim(permit *LaunchPermit, described *intent.Pool, now time.Time) (arn string) {
	namespace := task.NamespaceKey(permit.Request.Pod.Namespace)
	p, e := l.learn(described, namespace, now), l.entries[permit.Request.Owner.UID]
	if p == nil || e == nil || e.launch.permit != permit || l.needsToken(e) {
		return ""
	}
	var oldest *spare
	for _, s := range p.spares {
		usable := s.ready() && s.id.Namespace == namespace && !p.outdated(s) && now.Before(pools.RetireAt(s.CreatedAt, l.spares.limits.MaxAge))
		if usable && (oldest == nil || s.CreatedAt.Before(oldest.CreatedAt)) {
			oldest = s
		}
	}
	if oldest == nil || !l.BeginSend(permit) {
		return ""
	}
	oldest.claim, oldest.claimedAt = permit, now
	return oldest.ARN
}

// needsToken reports whether the attempt may have a task that only a RunTask with its token would find.
func (l *Ledger) needsToken(e *entry) bool {
	// An earlier leader may have launched a pod whose state was wiped since. The API server cuts times to seconds.
	inherited := e.pod.CreationTimestamp.Add(time.Second).Before(l.reconciles.firstStart)
	return !e.launch.unsureAt.IsZero() || (inherited && len(e.tasks) == 0 && l.reconciles.confirmedAt.Before(e.podSeenAt))
}

// confirm gives a spare to the owner that its agent names, which need not be the pod that claimed it.
func (l *Ledger) confirm(s *spare, report intent.SpareReport, now time.Time) {
	permit := s.claim
	l.assign(s.ARN, report.Owner, now)
	if permit == nil || permit.Request.Owner != report.Owner {
		return
	}
	l.SendAnswered(permit, task.LaunchResult{Outcome: task.Launched, ARN: s.ARN}, now)
	// The agent has just answered, so the write that records the task can release it too.
	l.Reported(report.Owner.UID, intent.Report{ARN: s.ARN, Connected: true, Agent: report.Agent}, now)
}

// dropClaim ends a claim's call. Unless a task came of it, the pod launches again at once, with the same attempt.
func (l *Ledger) dropClaim(s *spare) {
	if s.claim == nil {
		return
	}
	if e := l.entries[s.claim.Request.Owner.UID]; e != nil {
		e.launch.inFlight = false
		l.cfg.Enqueue(e.uid)
	}
	s.claim = nil
}

// assign records whose a spare is. From then on it is a task like any other.
func (l *Ledger) assign(arn string, owner task.Owner, now time.Time) {
	l.spares.owners[arn] = owner
	s := l.spares.byARN[arn]
	if s == nil {
		return
	}
	delete(l.spares.byARN, arn)
	l.takeFromPool(s)
	l.cfg.Enqueue(intent.SparesKey)

	e := l.entries[owner.UID]
	if e == nil {
		e = l.add(owner.UID, owner.NameKey)
	}
	t := e.task(arn)
	if t == nil {
		t = new(decide.Task)
		e.tasks = append(e.tasks, t)
	}
	*t = s.Task
	t.Owner, t.HeardAt = owner, now
	l.taskChanged(e, t, now)
}

// ownerOf is task.OwnerOf, and knows the claimed spares too.
func (l *Ledger) ownerOf(s *task.Snapshot) (task.Owner, bool) {
	if owner, claimed := l.spares.owners[s.ARN]; claimed {
		return owner, true
	}
	return task.OwnerOf(s, l.cfg.StartedBy)
}

// sealOf vouches that the state's task is bound to its pod and attempt.
func sealOf(seal func(string) string, s podstate.State) string {
	return seal(fmt.Sprintf("%q %d %q", s.UID, s.Attempt, s.Task))
}

func (l *Ledger) sealed(s podstate.State) bool {
	return s.Seal != "" && l.spares.seal != nil && s.Seal == sealOf(l.spares.seal, s)
}

// takeSeal believes the seal of a state that was read from the pod, or else drops it.
func (l *Ledger) takeSeal(e *entry, now time.Time) {
	if e.state.Seal == "" || l.spares.seal == nil {
		return
	}
	owner := task.Owner{UID: e.uid, Attempt: e.state.Attempt, NameKey: e.nameKey}
	switch {
	case l.spares.owners[e.state.Task] == owner:
	case l.sealed(e.state):
		l.assign(e.state.Task, owner, now)
	default:
		e.state.Seal = ""
	}
}

// StateRead takes the seal, and nothing else, from a pod that was read from the API server itself.
func (l *Ledger) StateRead(pod *corev1.Pod, state podstate.State, now time.Time) {
	if l.spares.byARN[state.Task] != nil && l.sealed(state) {
		l.assign(state.Task, task.Owner{UID: pod.UID, Attempt: state.Attempt, NameKey: task.NameKey(pod.Namespace, pod.Name)}, now)
	}
}

// StatesRead says that StateRead has had every pod of a read that began at start.
func (l *Ledger) StatesRead(start time.Time) {
	l.spares.statesReadAt = start
	l.cfg.Enqueue(intent.SparesKey)
}

// markSpare adds to a decision what the state and the link say of a task that was started as a spare.
func (d *Draft) markSpare() {
	state := &d.decision.State
	if t := d.known.task(state.Task); t != nil && t.Owner.Attempt == state.Attempt {
		if _, isSpare := task.SpareOf(&t.Snapshot, d.startedBy); isSpare && d.seal != nil {
			state.Seal = sealOf(d.seal, *state)
		}
	}
	if link := d.decision.Link; link != nil {
		link.Spare, _ = task.SpareOf(&d.known.task(link.ARN).Snapshot, d.startedBy)
	}
}
