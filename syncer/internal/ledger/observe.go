package ledger

import (
	"slices"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/metrics"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
	"github.com/fargate-kubelet/fargate-kubelet/syncer/internal/decide"
)

const (
	// Ended tasks are kept so that their late events are known to be stale.
	keptTasks = 4
	// Changes that hold no message are only kept to be timed.
	keptChanges = 32
	// Past this, tasks of unknown pods are left for a later reconcile to find.
	maxEntries = 200_000
)

// Change is a task's change that has not yet reached its pod's status.
type Change struct {
	Source task.Source
	// At is zero for one that is not to be timed.
	At time.Time
	// Done, if set, acknowledges the message that told of it.
	Done      func(metrics.EventOutcome)
	heldSince time.Time
}

// Offer takes in an event. Done is called at once if it is stale or not ours, and
// otherwise handed back by the Commit of a step that included it.
func (l *Ledger) Offer(s task.Snapshot, now time.Time, done func(metrics.EventOutcome)) {
	if s.StartedBy == l.cfg.StartedBy {
		l.path.heard()
	}
	if _, outcome := l.observe(s, Change{Source: task.SourceEvent, Done: done}, now); outcome != metrics.EventApplied {
		done(outcome)
	}
}

// observe keeps a snapshot if it is of this node's task and newer than the one held.
func (l *Ledger) observe(s task.Snapshot, change Change, now time.Time) (*decide.Task, metrics.EventOutcome) {
	owner, ours := task.OwnerOf(&s, l.cfg.StartedBy)
	e := l.entries[owner.UID]
	switch {
	case !ours, task.ID(s.ClusterARN) != task.ID(l.cfg.Cluster), owner.Legacy() && e == nil:
		return nil, metrics.EventForeign
	case e == nil && (s.Stopped() || len(l.entries) >= maxEntries):
		return nil, metrics.EventStale
	case e == nil:
		e = l.add(owner.UID, owner.NameKey)
	}

	t := e.task(s.ARN)
	switch {
	case t == nil:
		t = &decide.Task{Owner: owner}
		e.tasks = append(e.tasks, t)
	case !supersedes(&s, t, change.Source):
		return t, metrics.EventStale
	}
	// The last leader may have had the event of a change from before this one's time.
	if change.Source != task.SourceEvent && s.Version > t.Version && !owner.Legacy() && l.Surveyed() && !s.ChangedAt().Before(l.sweeps.firstStart) {
		l.path.expect(now)
	}
	if s.ARN != e.state.Task || s.Version > e.state.TaskVersion || change.Source != task.SourceReconcile {
		change.At = dateOf(&s, t, change.Source, now)
	}
	e.owe(change, now)
	t.Snapshot, t.HeardAt, t.Lost = s, now, t.Lost && change.Source == task.SourceEvent
	e.trimTasks()
	e.touchedAt, e.busy = now, e.busy || (e.pod == nil && !t.Over())
	l.cfg.Wake(e.uid)
	return t, metrics.EventApplied
}

// dateOf returns the earliest time at which a change can have happened. Only an event
// says when. A read's timestamps may all be older than the last look that missed the change.
func dateOf(s *task.Snapshot, held *decide.Task, source task.Source, now time.Time) time.Time {
	switch source {
	case task.SourceEvent:
		return s.ChangedAt()
	case task.SourceReply:
		return now
	}
	return slices.MaxFunc([]time.Time{s.ChangedAt(), held.ReadAt, held.HeardAt}, time.Time.Compare)
}

// owe holds a change until a step has included it.
func (e *entry) owe(change Change, now time.Time) {
	if change.Done != nil || len(e.changes) < keptChanges {
		change.heldSince = now
		e.changes = append(e.changes, change)
	}
}

// supersedes is the version check. ECS does not promise that StopTask's reply
// has a new version, so at equal versions a task may still begin to stop.
func supersedes(s *task.Snapshot, held *decide.Task, source task.Source) bool {
	if s.Version != held.Version {
		return s.Version > held.Version
	}
	return (s.Stopping() && !held.Stopping()) || (held.Lost && source != task.SourceEvent)
}

func (e *entry) task(arn string) *decide.Task {
	if i := slices.IndexFunc(e.tasks, func(t *decide.Task) bool { return t.ARN == arn }); i >= 0 {
		return e.tasks[i]
	}
	return nil
}

// trimTasks forgets the ended tasks of the earliest attempts.
func (e *entry) trimTasks() {
	slices.SortStableFunc(e.tasks, func(a, b *decide.Task) int { return a.Owner.Attempt - b.Owner.Attempt })
	excess := len(e.tasks) - keptTasks
	e.tasks = slices.DeleteFunc(e.tasks, func(t *decide.Task) bool {
		if excess <= 0 || !t.Over() || t.ARN == e.state.Task {
			return false
		}
		excess--
		delete(e.stops, t.ARN)
		return true
	})
}

// unseenTask returns a task that the pod is said to have, of which no snapshot is held.
func (e *entry) unseenTask() (arn string, since time.Time) {
	arn, since = e.state.Task, e.state.Since
	if result := e.launch.pendingResult(e.state); result != nil && result.Outcome == task.Launched {
		arn, since = result.ARN, e.launch.answeredAt
	} else if e.unverified || e.state.Ended || (e.pod != nil && decide.Terminal(e.pod.Status.Phase) && e.read == decide.ReadNothing) {
		return "", since
	}
	if e.task(arn) != nil {
		return "", since
	}
	return arn, since
}
