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

// LaunchPermit allows one RunTask call. The launch may wait long for its turn, so
// BeginSend checks the permit again.
type LaunchPermit struct {
	Request intent.LaunchRequest
	// OnRevoke, if set, is called when the permit is no longer wanted.
	OnRevoke func()

	purpose purpose
}

// purpose is the part of the state that a permit was issued for. When it changes, the permit is revoked.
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
	permit   *LaunchPermit
	inFlight bool
	// unsureAt is the last time at which a call may have launched a task unseen.
	unsureAt time.Time
	retryNow bool
	// inherited says that another process began the attempt.
	inherited bool

	result     *task.LaunchResult
	resultFor  purpose
	answeredAt time.Time
}

// follow moves on to the attempt that this process has just written.
func (l *launch) follow(state podstate.State) {
	if state.Attempt != l.attempt {
		l.attempt, l.unsureAt, l.result, l.inherited = state.Attempt, time.Time{}, nil, false
	}
}

// inherit takes over an attempt from another process, which may have sent anything.
func (l *launch) inherit(state podstate.State, now time.Time) {
	l.follow(state)
	if state.Stage() == podstate.Launching {
		l.unsureAt, l.inherited = now, true
	}
	// The watch on an object that the pod waits for starts only when a launch is prepared,
	// so a new process tries at once. Such a try costs no AWS call.
	l.retryNow = state.Reason == task.ReasonConfigError || state.Reason == task.ReasonMountError || state.Reason == task.ReasonUnsupported
}

// pendingResult returns the last answer until a written state has taken it in.
func (l *launch) pendingResult(state podstate.State) *task.LaunchResult {
	if state.Stage() == podstate.Launching && l.resultFor.attempt == state.Attempt && l.resultFor.failures == state.Failures {
		return l.result
	}
	return nil
}

func (l *launch) revoke() {
	if l.permit != nil && l.permit.OnRevoke != nil {
		l.permit.OnRevoke()
	}
	l.permit = nil
}

func (l *launch) revokeUnless(d *decide.Decision) {
	if l.permit != nil && (d.Launch == nil || l.permit.purpose != purposeOf(d.State)) {
		l.revoke()
	}
}

func (e *entry) progress() decide.Progress {
	p := decide.Progress{InFlight: e.launch.inFlight, Result: e.launch.pendingResult(e.state), RetryNow: e.launch.retryNow, Inherited: e.launch.inherited}
	if e.state.Stage() == podstate.Launching && !e.attemptHasTask() {
		p.UnsureAt = e.launch.unsureAt
	}
	return p
}

func (e *entry) attemptHasTask() bool {
	return slices.ContainsFunc(e.tasks, func(t *decide.Task) bool { return t.Owner.Attempt == e.state.Attempt })
}

// permitLaunch returns a permit for the decision's launch, unless something has changed since it was made.
func (e *entry) permitLaunch(d *decide.Decision) *LaunchPermit {
	l := &e.launch
	if d.Launch == nil || e.gone || l.permit != nil || l.inFlight ||
		l.pendingResult(e.state) != nil || purposeOf(e.state) != purposeOf(d.State) {
		return nil
	}
	l.permit, l.retryNow = &LaunchPermit{Request: *d.Launch, purpose: purposeOf(d.State)}, false
	return l.permit
}

// BeginSend spends a permit, and reports whether its RunTask may be sent now.
// If so, SendAnswered must follow.
func (l *Ledger) BeginSend(p *LaunchPermit) bool {
	e := l.entries[p.Request.Owner.UID]
	if e == nil || e.launch.permit != p {
		return false
	}
	e.launch.permit = nil
	if l.nameBusy(e) || l.held(e) || e.attemptHasTask() || e.pod.DeletionTimestamp != nil {
		l.cfg.Enqueue(e.uid)
		return false
	}
	e.launch.inFlight = true
	return true
}

// SendAnswered takes in the answer to a permit's RunTask.
func (l *Ledger) SendAnswered(p *LaunchPermit, result task.LaunchResult, now time.Time) {
	e := l.entries[p.Request.Owner.UID]
	if e == nil {
		return
	}
	if result.Snapshot != nil {
		l.observe(*result.Snapshot, Change{Source: task.SourceReply}, now)
		result.Snapshot = nil
	}
	e.launch.inFlight, e.touchedAt = false, now
	if p.purpose.attempt == e.launch.attempt {
		e.launch.result, e.launch.resultFor, e.launch.answeredAt = &result, p.purpose, now
		switch result.Outcome {
		case task.Unknown:
			e.launch.unsureAt = now
		case task.Launched, task.Refused:
			e.launch.unsureAt = time.Time{}
		}
	}
	l.cfg.Enqueue(e.uid)
}

// NotSent spends a permit whose launch could not be prepared.
func (l *Ledger) NotSent(p *LaunchPermit, problem task.Problem, now time.Time) {
	if l.BeginSend(p) {
		l.SendAnswered(p, task.LaunchResult{Outcome: task.Rejected, Problem: problem}, now)
	}
}

// RetryNow cuts short the back-off of a pod, because something it needs has changed.
func (l *Ledger) RetryNow(uid types.UID) {
	if e := l.entries[uid]; e != nil && e.pod != nil && e.state.CurrentTask() == "" {
		e.launch.retryNow = true
		l.cfg.Enqueue(uid)
	}
}
