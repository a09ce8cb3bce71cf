package ledger

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/podstate"
	"github.com/fargate-kubelet/fargate-kubelet/syncer/internal/decide"
)

// takeState reads the state from a new version of the pod.
func (e *entry) takeState(now time.Time) {
	text, inStatus := podstate.Stored(e.pod)
	switch {
	case text == e.stateText:
		e.unverified = e.unverified && !inStatus
	case inStatus && e.sending != nil && text == e.sending.stateText:
		// Every try of one write has the same state but maybe another status, so the status is taken from the pod.
		// The state is not yet known to be current: a cache that is behind may be replaying the last leader's equal write.
		e.landed(e.sending)
		e.written = &e.pod.Status
	default:
		// A state that does not parse counts as none, and is written over at the next sync.
		state, _ := podstate.Parse(text, e.uid)
		// A state that was inherited may have come from a cache that was behind, so the pod's always replaces it.
		if !e.stateCurrent || (inStatus && state.Seq > e.state.Seq) {
			e.stateText, e.written, e.stateCurrent = text, nil, false
			e.state, e.unverified = state, !inStatus && state.Seq > 0
			e.launch.inherit(state, now)
		}
	}
}

// verifyState settles a state that only the annotation had, and reports whether it could.
func verifyState(in decide.Input, podSeenAt time.Time) (state podstate.State, settled bool) {
	if in.ClusterReadAt.IsZero() || in.ClusterReadAt.Before(podSeenAt) {
		return podstate.State{}, false
	}
	if arn := in.State.CurrentTask(); in.State.Seal != "" && arn != "" && !slices.ContainsFunc(in.Tasks, func(t *decide.Task) bool { return t.ARN == arn }) {
		// No token would find a claimed spare again, so the reconcile asks for it by name.
		return podstate.State{}, false
	}
	if state, agrees := decide.Verify(in); agrees {
		return state, true
	}
	return podstate.State{}, decide.CanRefute(in)
}

func (e *entry) setVerified(state podstate.State, now time.Time) {
	e.state, e.unverified = state, false
	e.launch.inherit(state, now)
}

// takeVerified keeps the state that a draft has verified, unless the pod has had another since.
func (e *entry) takeVerified(d *Draft) {
	if d.verified && e.unverified && e.stateText == d.known.stateText {
		e.setVerified(d.known.state, d.in.Now)
	}
}

// releaseIsSafe reports whether a task may be sent its pod with no further write. A release in
// the annotation alone cannot start a pod: its author could take it back, and the pod would run again.
func (e *entry) releaseIsSafe(pod *corev1.Pod, arn string) bool {
	text, inStatus := podstate.Stored(pod)
	started := e.report != nil && e.report.ARN == arn && e.report.Agent != nil && e.report.Agent.HasPod
	return e.state.Stage() == podstate.Released && e.state.CurrentTask() == arn && (started || (inStatus && text == e.stateText))
}
