package ledger

import (
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/fargate-kubelet/fargate-kubelet/internal/metrics"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
	"github.com/fargate-kubelet/fargate-kubelet/syncer/internal/decide"
)

const (
	// Batch is the most tasks that one ECS read covers.
	Batch = 100
	// A hurried reconcile keeps this gap, and to half of the account's 20 reads a second.
	hurriedGap  = 3 * time.Second
	timePerRead = 100 * time.Millisecond
	// The last leader's long polls can outlive it, and hide events for this long.
	catchUp = 25 * time.Second
	// Two surveys this far apart are taken not to be stale in the same way.
	confirmGap = 20 * time.Second
	// A pod that is gone is remembered this long, so that its late events are known to be stale.
	goneMemory = 2 * time.Minute
)

type sweepHistory struct {
	firstStart   time.Time
	lastStart    time.Time
	lastReads    int
	lastFailed   bool
	catchUpUntil time.Time
	wanted       decide.Read

	surveyedAt time.Time
	// The survey at unconfirmedAt is confirmed by the first one confirmGap after it.
	unconfirmedAt, confirmedAt time.Time
	surveyProblem              *task.Problem
	// settled holds the listed tasks that no survey need describe again: others', and ended ones.
	settled map[string]bool
}

// Surveyed reports whether the whole ECS cluster has been read once.
func (l *Ledger) Surveyed() bool { return !l.sweeps.surveyedAt.IsZero() }

// SweepDue reports whether it is time for a reconcile.
func (l *Ledger) SweepDue(now time.Time) bool {
	h := &l.sweeps
	gap := l.cfg.Interval
	if l.hurried(now) {
		gap = min(gap, max(hurriedGap, time.Duration(h.lastReads)*timePerRead))
	}
	return h.lastStart.IsZero() || now.Sub(h.lastStart) >= gap
}

func (l *Ledger) hurried(now time.Time) bool {
	h := &l.sweeps
	return h.lastFailed || now.Before(h.catchUpUntil) || h.wanted != decide.ReadNothing || l.path.missedOne(now) || l.EventPathFault(now) != ""
}

// Sweep is one reconcile. Its methods are called in the order in which they
// stand here, which is what makes its conclusions safe.
type Sweep struct {
	// Survey says to list the whole cluster's running tasks and then its stopped
	// ones. Otherwise the node's own running tasks are enough.
	Survey bool
	// Routine says that nothing waits for this reconcile, so it can take its time.
	Routine bool
	// Drift counts the changes that this reconcile was first to find.
	Drift int

	ledger  *Ledger
	start   time.Time
	reads   int
	problem *task.Problem
	listed  map[string]bool
	// expected is by task ID, since ECS answers any spelling of an ARN with its own.
	expected map[string][]expectation
	settled  map[string]bool
	// absent holds the expected tasks to give up, if the reconcile completes.
	absent   []expectation
	suspects []types.UID
}

// expectation is a task that a pod is thought to have. Edited states can give several pods one.
type expectation struct {
	entry *entry
	arn   string
	since time.Time
}

// BeginSweep starts a reconcile.
func (l *Ledger) BeginSweep(now time.Time) *Sweep {
	s := &Sweep{
		Survey:  !l.Surveyed() || l.sweeps.wanted == decide.ReadCluster,
		Routine: l.Surveyed() && !l.hurried(now),
		ledger:  l, start: now, listed: map[string]bool{}, expected: map[string][]expectation{}, settled: map[string]bool{},
	}
	if l.sweeps.firstStart.IsZero() {
		l.sweeps.firstStart = now
	}
	l.sweeps.wanted, l.sweeps.lastStart = decide.ReadNothing, now
	return s
}

// Failed records that a call failed, so that nothing is concluded from absence.
func (s *Sweep) Failed(problem task.Problem) { s.problem = &problem }

// Listed takes in one complete list of tasks.
func (s *Sweep) Listed(arns []string) {
	s.reads += len(arns)/Batch + 1
	for _, arn := range arns {
		s.listed[arn] = true
	}
}

// Batches returns what to describe, the pods' own tasks first. A task that is
// shutting down has left the running list, so those are named one by one.
func (s *Sweep) Batches() [][]string {
	named := map[string]bool{}
	expect := func(want expectation) {
		named[want.arn] = true
		s.expected[task.ID(want.arn)] = append(s.expected[task.ID(want.arn)], want)
	}
	for _, e := range s.ledger.entries {
		if arn, since := e.unseenTask(); arn != "" {
			expect(expectation{e, arn, since})
		}
		for _, t := range e.tasks {
			if !t.Over() {
				expect(expectation{e, t.ARN, t.CreatedAt})
			}
		}
	}
	arns := slices.Sorted(maps.Keys(named))
	for _, arn := range slices.Sorted(maps.Keys(s.listed)) {
		switch {
		case named[arn]:
		case s.Survey && s.ledger.sweeps.settled[arn]:
			s.settled[arn] = true
		default:
			arns = append(arns, arn)
		}
	}
	batches := slices.Collect(slices.Chunk(arns, Batch))
	s.reads += len(batches)
	return batches
}

// Described takes in the answer for one batch.
func (s *Sweep) Described(found []task.Snapshot, missing []string, now time.Time) {
	l := s.ledger
	for _, snapshot := range found {
		t, outcome := l.observe(snapshot, Change{Source: task.SourceReconcile}, now)
		if outcome == metrics.EventApplied && l.Surveyed() {
			s.Drift++
		}
		if t != nil {
			t.ReadAt = s.start
		}
		if outcome == metrics.EventForeign || (t != nil && snapshot.Stopped()) {
			s.settled[snapshot.ARN] = true
		}
		for _, want := range s.expected[task.ID(snapshot.ARN)] {
			if want.entry.task(want.arn) == nil {
				// The state names a task that is not the pod's.
				s.absent = append(s.absent, want)
			}
		}
	}
	for _, arn := range missing {
		for _, want := range s.expected[task.ID(arn)] {
			if want.arn == arn && !s.listed[arn] && s.start.Sub(want.since) >= l.cfg.Policy.Consistency {
				s.absent = append(s.absent, want)
			}
		}
	}
}

func (s *Sweep) lose(arn string, e *entry) {
	t := e.task(arn)
	if t == nil {
		if unseen, _ := e.unseenTask(); unseen != arn {
			return
		}
		t = &decide.Task{Snapshot: task.Snapshot{ARN: arn}, Owner: task.Owner{UID: e.uid, Attempt: e.state.Attempt}}
		e.tasks = append(e.tasks, t)
	}
	t.Lost = !t.Stopped()
	s.ledger.cfg.Wake(e.uid)
}

// NeedsPods reports whether some task's pod is unknown. If so, the node's pods
// must now be read from the API server itself, never from a cache.
func (s *Sweep) NeedsPods() bool {
	for _, e := range s.ledger.entries {
		if e.pod == nil && !e.gone && e.busy {
			s.suspects = append(s.suspects, e.uid)
		}
	}
	slices.Sort(s.suspects)
	return len(s.suspects) > 0
}

// PodsListed takes in the live read. A task is older than this read and its pod
// older still, so a pod that is not in it is gone.
func (s *Sweep) PodsListed(live map[types.UID]bool, now time.Time) {
	for _, uid := range s.suspects {
		if !live[uid] {
			s.ledger.PodGone(uid, now)
		}
	}
}

// End finishes the reconcile, and wakes the pods that are waiting for anything.
// It returns why the reconcile is incomplete, or nil.
func (s *Sweep) End(now time.Time) *task.Problem {
	l, h := s.ledger, &s.ledger.sweeps
	wakeAll := !l.Surveyed()
	if !l.Surveyed() && len(s.expected) > 0 {
		h.catchUpUntil = now.Add(catchUp)
	}
	if s.problem == nil {
		for _, want := range s.absent {
			s.lose(want.arn, want.entry)
		}
	}
	h.lastReads, h.lastFailed = s.reads, s.problem != nil
	switch {
	case s.Survey && s.problem == nil:
		h.surveyedAt, h.surveyProblem, h.settled = s.start, nil, s.settled
		if s.start.Sub(h.unconfirmedAt) >= confirmGap {
			h.confirmedAt, h.unconfirmedAt = h.unconfirmedAt, s.start
		}
	case !l.Surveyed():
		wakeAll = h.surveyProblem == nil || h.surveyProblem.Reason != s.problem.Reason
		if wakeAll {
			h.surveyProblem = s.problem
		}
	}
	for _, uid := range slices.Sorted(maps.Keys(l.entries)) {
		switch e := l.entries[uid]; {
		case e.pod == nil && !e.busy && len(e.changes) == 0 && now.Sub(e.touchedAt) > goneMemory:
			l.remove(e)
		case wakeAll || e.read != decide.ReadNothing || !e.atRest():
			l.cfg.Wake(uid)
		}
	}
	return s.problem
}

// atRest reports whether only a change to the pod or its task can call for a sync.
func (e *entry) atRest() bool {
	if e.pod == nil {
		return !e.busy
	}
	return e.pod.DeletionTimestamp == nil && (e.state.Final != "" || (e.state.Task != "" && !e.state.Ended))
}
