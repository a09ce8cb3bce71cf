package ledger

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
	"github.com/fargate-kubelet/fargate-kubelet/syncer/internal/decide"
)

const (
	// keptNotices bounds how many of a pod's notices are remembered as sent.
	keptNotices = 32
	// A refused write costs as much as its pod is large, and is seldom taken later unless the pod changes.
	refusedRetry = 30 * time.Second
)

// Plan is what one sync of one pod must do. Its stops may start at once. Its write, if it has
// one, must land before Commit is called, and only then may the pod be deleted.
// A pod has at most one plan under way.
type Plan struct {
	UID types.UID
	// Pod is nil if the pod is gone or unknown.
	Pod   *corev1.Pod
	Write *Write
	// SkipWrite says that the API server has just refused even a brief status for this
	// version of the pod. The write is not sent, and the sync ends with Skipped.
	SkipWrite bool
	Stops     []decide.Stop
	Delete    bool
	Link      *intent.Link
	// Events are sent once the write has landed, and Notices at once.
	Events, Notices []decide.Event
	// Wake is when to sync again if nothing happens; zero for never.
	Wake time.Time

	decision decide.Decision
	// changes is how many of the pod's held changes the decision includes.
	changes int
}

// wakeBy brings the pod's next sync forward to the given time, if it would come later.
func (p *Plan) wakeBy(at time.Time) {
	if p.Wake.IsZero() || at.Before(p.Wake) {
		p.Wake = at
	}
}

// Accept turns a decided draft into the pod's plan. If a launch or the state has moved
// on since BeginSync, it returns nil and asks for another sync.
func (l *Ledger) Accept(draft *Draft) *Plan {
	known, now := &draft.known, draft.in.Now
	e := l.entries[known.uid]
	if e == nil {
		return nil
	}
	e.takeVerified(draft)
	stateMoved := e.state != known.state || e.stateCurrent != known.stateCurrent || e.unverified != known.unverified
	if e.launch != known.launch || stateMoved || (e.pod == nil) != (known.pod == nil) {
		l.cfg.Enqueue(e.uid)
		return nil
	}
	plan := &Plan{UID: e.uid, Pod: known.pod, Write: draft.write, decision: draft.decision}
	if e.pod == nil {
		draft.in.Tasks = e.tasks
		plan.decision = l.planWithoutPod(e, draft.in)
	}

	d := &plan.decision
	if !d.Partial {
		plan.changes = len(known.changes)
	}
	plan.Delete, plan.Link, plan.Wake, plan.Notices = d.Delete, d.Link, d.Wake, e.unsent(d.Notices)
	switch {
	case plan.Write == nil:
		e.refusal = refusal{}
	case e.refusal.stands(plan.Pod, now):
		plan.SkipWrite = true
	default:
		plan.Events, e.sending = d.Events, plan.Write
	}
	if plan.Write == nil || e.stateCurrent {
		e.startStops(plan, now)
	} else if len(d.Stops) > 0 {
		plan.Wake = now
	}
	e.launch.revokeUnless(d)
	e.waiting, e.read, e.link = d.Waiting, d.Read, d.Link
	if !d.Unheard {
		e.unheardSince = time.Time{}
	} else if e.unheardSince.IsZero() {
		e.unheardSince = now
	}
	l.reconciles.wanted = max(l.reconciles.wanted, d.Read)
	return plan
}

// planWithoutPod decides for tasks whose pod is gone or unknown.
func (l *Ledger) planWithoutPod(e *entry, in decide.Input) decide.Decision {
	d, busy := decide.Orphan(in)
	if unseen, _ := e.unseenTask(); unseen != "" {
		d.Read, busy = max(d.Read, decide.ReadOwnTasks), true
	}
	if !e.gone && len(d.Stops) > 0 {
		// The pod may exist, with the cache behind. The reconcile asks the API server before any task is stopped.
		d.Stops, d.Read = nil, decide.ReadOwnTasks
	}
	if e.link != nil && slices.ContainsFunc(e.tasks, func(t *decide.Task) bool { return t.ARN == e.link.ARN && !t.Over() }) {
		d.Link = e.link
	}
	if e.busy && !busy {
		for _, other := range l.byName[e.nameKey] {
			if other != e {
				l.cfg.Enqueue(other.uid)
			}
		}
	}
	e.busy = busy
	return d
}

// landed records that a write is in the pod.
func (e *entry) landed(w *Write) {
	e.state, e.stateText, e.written, e.writtenAs, e.sending = w.state, w.stateText, w.decided, "", nil
	e.unverified = false
	e.launch.follow(w.state)
}

// Commit ends a sync whose write, if any, returned stored. It hands back the changes
// that the plan included, and the launch to start, if there is one.
func (l *Ledger) Commit(plan *Plan, stored *corev1.Pod, now time.Time) ([]Change, *LaunchPermit) {
	e := l.entries[plan.UID]
	if e == nil {
		return nil, nil
	}
	if w := plan.Write; w != nil && !e.gone && w.state.Seq >= e.state.Seq {
		e.landed(w)
		e.stateCurrent, e.refusal = true, refusal{}
		if e.pod.ResourceVersion != stored.ResourceVersion {
			// If the watch has brought this version already, its copy stays the only one in memory.
			e.takePod(stored, now)
		}
		if w.interim {
			l.cfg.Enqueue(e.uid)
		} else {
			e.writtenAs = stored.ResourceVersion
		}
	}
	return e.takeChanges(plan), e.permitLaunch(&plan.decision)
}

// takeChanges hands back the changes that a plan included.
func (e *entry) takeChanges(plan *Plan) []Change {
	included := e.changes[:plan.changes]
	e.changes = append([]Change(nil), e.changes[plan.changes:]...)
	return included
}

// unsent returns the notices that have not been sent before, and remembers them.
func (e *entry) unsent(notices []decide.Event) (fresh []decide.Event) {
	for _, n := range notices {
		if !slices.Contains(e.noticed, n) {
			fresh = append(fresh, n)
			e.noticed = append(e.noticed[max(0, len(e.noticed)-keptNotices):], n)
		}
	}
	return fresh
}

// refusal is what the API server has refused of a pod since its last write landed.
type refusal struct {
	// tryBrief says that the whole status was refused, so the next write has a brief one.
	tryBrief bool
	// version is the pod's when a brief status was refused too. None is sent on it before retryAt.
	version  string
	retryAt  time.Time
	tooLarge bool
}

// stands reports whether a write to this version of the pod would be refused again.
func (r refusal) stands(pod *corev1.Pod, now time.Time) bool {
	return r.version == pod.ResourceVersion && now.Before(r.retryAt)
}

// Refused records that the API server refused a plan's write on the pod's latest version.
// After a whole status that ends the sync, and another follows with a brief status. After
// a brief one the ledger gives up for a while, and the sync goes on with Skipped.
func (l *Ledger) Refused(plan *Plan, tooLarge bool, now time.Time) (gaveUp bool) {
	e := l.entries[plan.UID]
	if e == nil {
		return false
	}
	if !e.refusal.tryBrief {
		e.refusal.tryBrief = true
		l.cfg.Enqueue(e.uid)
		return false
	}
	e.refusal = refusal{version: plan.Pod.ResourceVersion, retryAt: now.Add(refusedRetry), tooLarge: tooLarge}
	// The API server has shown this version of the pod to be its latest, so the state in it is the latest too.
	e.stateCurrent = e.stateCurrent || (e.pod != nil && e.pod.ResourceVersion == plan.Pod.ResourceVersion)
	return true
}

// Skipped ends a sync without its write. It takes out of the plan what needed that write,
// and hands back the changes all the same, so that one such pod cannot fill the consumer.
func (l *Ledger) Skipped(plan *Plan) []Change {
	e := l.entries[plan.UID]
	if e == nil {
		return nil
	}
	if plan.Link != nil && plan.Link.Released {
		plan.Link.Released = e.releaseIsSafe(plan.Pod, plan.Link.ARN)
	}
	plan.wakeBy(e.refusal.retryAt)
	return e.takeChanges(plan)
}
