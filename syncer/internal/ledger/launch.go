package ledger

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
	"github.com/fargate-kubelet/fargate-kubelet/internal/podstate"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
	"github.com/fargate-kubelet/fargate-kubelet/syncer/internal/decide"
)

// Ticket allows one RunTask call. It may wait long for its turn, so it is checked
// again by BeginSend.
type Ticket struct {
	Request intent.LaunchRequest
	// OnRevoke, if set, is called when the ticket is no longer wanted.
	OnRevoke func()

	purpose purpose
}

// purpose is what a ticket was issued for.
type purpose struct {
	attempt, failures  int
	images, initImages string
}

func purposeOf(s podstate.State) purpose {
	return purpose{s.Attempt, s.Failures, s.Images, s.InitImages}
}

// launch tracks the RunTask calls of one attempt.
type launch struct {
	attempt  int
	ticket   *Ticket
	inFlight bool
	unsureAt time.Time
	retryNow bool

	result     *task.LaunchResult
	resultFor  purpose
	answeredAt time.Time
}

// follow moves on to the attempt that this process has just written.
func (l *launch) follow(state podstate.State) {
	if state.Attempt != l.attempt {
		l.attempt, l.unsureAt, l.result = state.Attempt, time.Time{}, nil
	}
}

// inherit takes over an attempt from another process, which may have sent anything.
func (l *launch) inherit(state podstate.State, now time.Time) {
	l.follow(state)
	if state.Open {
		l.unsureAt = now
	}
	// Only a try starts the watch on the object that the pod waits for. It costs no AWS call.
	l.retryNow = state.Reason == task.ReasonConfigError || state.Reason == task.ReasonMountError || state.Reason == task.ReasonUnsupported
}

// pendingResult returns the last answer until a written state has taken it in.
func (l *launch) pendingResult(state podstate.State) *task.LaunchResult {
	if state.Open && l.resultFor.attempt == state.Attempt && l.resultFor.failures == state.Failures {
		return l.result
	}
	return nil
}

func (l *launch) revoke() {
	if l.ticket != nil && l.ticket.OnRevoke != nil {
		l.ticket.OnRevoke()
	}
	l.ticket = nil
}

func (l *launch) revokeUnless(d *decide.Decision) {
	if l.ticket != nil && (d.Launch == nil || l.ticket.purpose != purposeOf(d.State)) {
		l.revoke()
	}
}

func (e *entry) progress() decide.Progress {
	p := decide.Progress{InFlight: e.launch.inFlight, Result: e.launch.pendingResult(e.state), RetryNow: e.launch.retryNow}
	if e.state.Open && !e.attemptHasTask() {
		p.UnsureAt = e.launch.unsureAt
	}
	return p
}

func (e *entry) attemptHasTask() bool {
	return slices.ContainsFunc(e.tasks, func(t *decide.Task) bool { return t.Owner.Attempt == e.state.Attempt })
}

// issueTicket checks again what may have changed since the decision was made.
func (e *entry) issueTicket(d *decide.Decision) *Ticket {
	l := &e.launch
	if d.Launch == nil || e.gone || l.ticket != nil || l.inFlight ||
		l.pendingResult(e.state) != nil || purposeOf(e.state) != purposeOf(d.State) {
		return nil
	}
	l.ticket, l.retryNow = &Ticket{Request: *d.Launch, purpose: purposeOf(d.State)}, false
	return l.ticket
}

// BeginSend spends a ticket, and reports whether its RunTask may be sent now.
// If so, SendAnswered must follow.
func (l *Ledger) BeginSend(t *Ticket) bool {
	e := l.entries[t.Request.Owner.UID]
	if e == nil || e.launch.ticket != t {
		return false
	}
	e.launch.ticket = nil
	if l.nameBusy(e) || e.attemptHasTask() || e.pod.DeletionTimestamp != nil {
		l.cfg.Wake(e.uid)
		return false
	}
	e.launch.inFlight = true
	return true
}

// SendAnswered takes in the answer to a ticket's RunTask.
func (l *Ledger) SendAnswered(t *Ticket, result task.LaunchResult, now time.Time) {
	e := l.entries[t.Request.Owner.UID]
	if e == nil {
		return
	}
	if result.Snapshot != nil {
		l.observe(*result.Snapshot, Change{Source: task.SourceReply}, now)
		result.Snapshot = nil
	}
	e.launch.inFlight, e.touchedAt = false, now
	if t.purpose.attempt == e.launch.attempt {
		e.launch.result, e.launch.resultFor, e.launch.answeredAt = &result, t.purpose, now
		switch result.Outcome {
		case task.Unknown:
			e.launch.unsureAt = now
		case task.Launched, task.Refused:
			e.launch.unsureAt = time.Time{}
		}
	}
	l.cfg.Wake(e.uid)
}

// NotSent spends a ticket whose launch could not be prepared.
func (l *Ledger) NotSent(t *Ticket, problem task.Problem, now time.Time) {
	if l.BeginSend(t) {
		l.SendAnswered(t, task.LaunchResult{Outcome: task.Rejected, Problem: problem}, now)
	}
}

// RetryNow cuts short the back-off of a pod, because something it needs has changed.
func (l *Ledger) RetryNow(uid types.UID) {
	if e := l.entries[uid]; e != nil && e.pod != nil && (e.state.Task == "" || e.state.Ended) {
		e.launch.retryNow = true
		l.cfg.Wake(uid)
	}
}
