package agent

import (
	"cmp"
	"slices"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

const (
	// maxStay outlasts a failover of the node, with the new leader's dialling.
	maxStay = time.Minute
	// lastExit is how long after its stop signal the agent exits at the latest. ECS would kill it at 120 s.
	lastExit = 110 * time.Second
)

// delivery is how far the containers' news has come on its way to the pod's status.
type delivery struct {
	// unsentSince and unackedSince date the oldest change that has not been sent, or acknowledged. Zero is none.
	unsentSince, unackedSince time.Time
	sentSeq                   int64
	// recorded is the node's last Recorded. It is nil under a node that tells none.
	recorded *int64
	// dismissed says that someone wants the task gone more than its termination messages.
	dismissed   bool
	ownSignalAt time.Time
}

func (s *state) containerChanged(now time.Time) {
	s.seq++
	s.unsentSince, s.unackedSince = cmp.Or(s.unsentSince, now), cmp.Or(s.unackedSince, now)
}

// markSent returns when the oldest news in the present report happened, or zero.
func (s *state) markSent() (since time.Time) {
	since, s.unsentSince, s.sentSeq = s.unsentSince, time.Time{}, s.seq
	return since
}

func (s *state) applyAck(seq int64, recorded *int64) {
	if s.recorded = recorded; seq >= s.sentSeq {
		s.unackedSince = s.unsentSince
	}
}

// awaitsRecord reports whether a termination message would be lost with the agent: ECS keeps only exit codes.
func (s *state) awaitsRecord() bool {
	return s.recorded != nil && !s.dismissed && s.anyClaim(func(c *claim) bool {
		return c.report.Exit != nil && c.report.Exit.Message != "" && c.exitSeq > *s.recorded
	})
}

// stayLimit is how long the agent may wait for that, once the containers have ended.
func (s *state) stayLimit(now time.Time) time.Duration {
	if s.ownSignalAt.IsZero() {
		return maxStay
	}
	return min(maxStay, s.ownSignalAt.Add(lastExit).Sub(now))
}

// stoppedByOthers reports whether a stop signal now would be someone's wish to end a task whose work is done.
// After an essential container's exit, or an init container's failure, ECS sends one of its own accord.
func (s *state) stoppedByOthers() bool {
	return s.pod != nil && s.pod.RunOnce && s.stopping && s.shimsGone() && !slices.ContainsFunc(s.pod.Containers, func(c channel.Container) bool {
		return c.Role == channel.RoleInit && !s.claims[c.Name].succeeded()
	})
}
