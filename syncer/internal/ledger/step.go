package ledger

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
	"github.com/fargate-kubelet/fargate-kubelet/syncer/internal/decide"
)

const keptNotices = 32

// Step is one sync of one pod. Its stops may start at once. Its write, if it has
// one, must land before Commit is called, and only then may the pod be deleted.
// A pod has at most one step under way.
type Step struct {
	UID types.UID
	// Pod is nil if the pod is gone or unknown.
	Pod   *corev1.Pod
	Write *Write
	// Hopeless says that the write is not to be sent, since its like was refused just now.
	Hopeless bool
	// TooLarge is set by the caller of Refused if size was the cause.
	TooLarge bool
	Stops    []decide.Stop
	Delete   bool
	Link     *intent.Link
	Events   []decide.Event
	Notices  []decide.Event
	// Wake is when to plan again if nothing happens; zero for never.
	Wake time.Time

	decision decide.Decision
	changes  int
}

// Plan makes a decided draft the pod's next step. If a launch or the state has moved
// on since the draft was begun, it returns nil and asks for another.
func (l *Ledger) Plan(draft *Draft) *Step {
	known, now := &draft.known, draft.in.Now
	e := l.entries[known.uid]
	if e == nil {
		return nil
	}
	if e.launch != known.launch || e.state != known.state || e.proved != known.proved || (e.pod == nil) != (known.pod == nil) {
		l.cfg.Wake(e.uid)
		return nil
	}
	step := &Step{UID: e.uid, Pod: known.pod, Write: draft.write, decision: draft.decision}
	if e.pod == nil {
		draft.in.Tasks = e.tasks
		step.decision = l.planWithoutPod(e, draft.in)
	}

	d := &step.decision
	if !d.Partial {
		step.changes = len(known.changes)
	}
	step.Delete, step.Link, step.Wake, step.Notices = d.Delete, d.Link, d.Wake, e.unnoticed(d.Notices)
	switch {
	case step.Write == nil:
		e.refusal = refusal{}
	case e.refusal.stands(step.Pod, now):
		step.Hopeless = true
	default:
		step.Events, e.sending = d.Events, step.Write
	}
	if step.Write == nil || e.proved {
		e.startStops(step, now)
	} else if len(d.Stops) > 0 {
		step.Wake = now
	}
	e.launch.revokeUnless(d)
	e.waiting, e.read, e.link = d.Waiting, d.Read, d.Link
	if !d.Unheard {
		e.unheardSince = time.Time{}
	} else if e.unheardSince.IsZero() {
		e.unheardSince = now
	}
	l.sweeps.wanted = max(l.sweeps.wanted, d.Read)
	return step
}

func (l *Ledger) planWithoutPod(e *entry, in decide.Input) decide.Decision {
	d, busy := decide.Orphan(in)
	if unseen, _ := e.unseenTask(); unseen != "" {
		d.Read, busy = max(d.Read, decide.ReadOwnTasks), true
	}
	if !e.gone && len(d.Stops) > 0 {
		// The cache may only be behind. A reconcile's live read will tell.
		d.Stops, d.Read = nil, decide.ReadOwnTasks
	}
	if e.link != nil && slices.ContainsFunc(e.tasks, func(t *decide.Task) bool { return t.ARN == e.link.ARN && !t.Over() }) {
		d.Link = e.link
	}
	if e.busy && !busy {
		for _, other := range l.byName[e.nameKey] {
			if other != e {
				l.cfg.Wake(other.uid)
			}
		}
	}
	e.busy = busy
	return d
}

func (e *entry) landed(w *Write) {
	e.state, e.stateText, e.written, e.writtenAs, e.sending = w.state, w.stateText, w.meant, "", nil
	e.unverified = false
	e.launch.follow(w.state)
}

// Commit ends a step whose write, if any, returned stored. It hands back the changes
// that the step included, and the launch to start, if there is one.
func (l *Ledger) Commit(step *Step, stored *corev1.Pod, now time.Time) ([]Change, *Ticket) {
	e := l.entries[step.UID]
	if e == nil {
		return nil, nil
	}
	if w := step.Write; w != nil && !e.gone && w.state.Seq >= e.state.Seq {
		e.landed(w)
		e.proved, e.refusal = true, refusal{}
		if e.pod.ResourceVersion != stored.ResourceVersion {
			// Otherwise the cache's copy came first, and stays the only one.
			e.takePod(stored, now)
		}
		if w.interim {
			l.cfg.Wake(e.uid)
		} else {
			e.writtenAs = stored.ResourceVersion
		}
	}
	return e.settle(step), e.issueTicket(&step.decision)
}

// settle hands back the changes that a step included.
func (e *entry) settle(step *Step) []Change {
	included := e.changes[:step.changes]
	e.changes = append([]Change(nil), e.changes[step.changes:]...)
	return included
}

func (e *entry) unnoticed(notices []decide.Event) (fresh []decide.Event) {
	for _, n := range notices {
		if !slices.Contains(e.noticed, n) {
			fresh = append(fresh, n)
			e.noticed = append(e.noticed[max(0, len(e.noticed)-keptNotices):], n)
		}
	}
	return fresh
}
