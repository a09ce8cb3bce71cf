package ledger

import (
	"time"

	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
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
		// Tries of one write share their state, so the pod says which status landed.
		// It proves nothing: a cache that is behind may be replaying the last leader's equal write.
		e.landed(e.sending)
		e.written = &e.pod.Status
	default:
		// One that does not parse is as good as none, and is written over at the next sync.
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
// One that ECS contradicts is dropped only after a second cluster-wide reconcile, since reads can be stale.
func (l *Ledger) verifyState(e *entry, now time.Time) bool {
	if !l.HasReadCluster() || l.reconciles.clusterReadAt.Before(e.podSeenAt) {
		return false
	}
	state, agrees := decide.Verify(decide.Input{Now: now, Pod: e.pod, Verdict: podmodel.Verdict{Model: podmodel.Read(e.pod)}, State: e.state, Tasks: e.tasks})
	if !agrees {
		if l.reconciles.confirmedAt.Before(e.podSeenAt) {
			return false
		}
		state = podstate.State{}
	}
	e.state, e.unverified = state, false
	e.launch.inherit(state, now)
	return true
}
