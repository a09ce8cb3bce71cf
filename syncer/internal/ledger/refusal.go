package ledger

import (
	"time"

	corev1 "k8s.io/api/core/v1"
)

// A refused write costs as much as its pod is large, and is seldom taken later unless the pod changes.
const refusedRetry = 30 * time.Second

// refusal is what the API server has refused of a pod since its last write landed.
type refusal struct {
	// tryBrief says that the whole status was refused, so the next write has a brief one.
	tryBrief bool
	// version is the pod's when a brief status was refused too. None is sent on it before retryAt.
	version  string
	retryAt  time.Time
	tooLarge bool
}

func (r refusal) stands(pod *corev1.Pod, now time.Time) bool {
	return r.version == pod.ResourceVersion && now.Before(r.retryAt)
}

// Refused ends a step whose write is hopeless, or was refused on the pod's latest version.
// After a whole status it asks for a step with a brief one. Otherwise it hands back the
// changes, so that one such pod cannot fill the consumer, and reports that the step goes
// on as far as it needs no write.
func (l *Ledger) Refused(step *Step, now time.Time) (changes []Change, goOn bool) {
	e := l.entries[step.UID]
	switch {
	case e == nil:
		return nil, false
	case step.Hopeless:
	case !e.refusal.tryBrief:
		e.refusal.tryBrief = true
		l.cfg.Wake(e.uid)
		return nil, false
	default:
		e.refusal = refusal{version: step.Pod.ResourceVersion, retryAt: now.Add(refusedRetry), tooLarge: step.TooLarge}
		// The pod was current, and so is the state that was read from it.
		e.proved = e.proved || (e.pod != nil && e.pod.ResourceVersion == step.Pod.ResourceVersion)
	}
	if step.Link != nil {
		step.Link.Released = step.Link.Released && e.state.Released && e.state.Task == step.Link.ARN
	}
	if step.Wake.IsZero() || e.refusal.retryAt.Before(step.Wake) {
		step.Wake = e.refusal.retryAt
	}
	return e.settle(step), true
}
