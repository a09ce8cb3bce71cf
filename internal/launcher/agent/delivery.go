package agent

import (
	"cmp"
	"slices"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

const (
	// maxRecordWait is how long the agent waits for the node to record termination messages.
	// It outlasts a failover of the node, with the new leader's dialling.
	maxRecordWait = time.Minute
	// lastExit is how long after its stop signal the agent exits at the latest. ECS would kill it at 120 s.
	lastExit = 110 * time.Second
)

// delivery tracks the containers' changes on their way to the pod's status: sent, acknowledged, and then recorded.
type delivery struct {
	// unsentSince and unackedSince date the oldest change that has not been sent, or acknowledged. Zero is none.
	unsentSince, unackedSince time.Time
	sentSeq                   int64
	// recorded is the node's last Recorded. It is nil with an older node, which sends none.
	recorded *int64
	// skipRecordWait is set when the pod is deleted, or someone stops a task that runs to completion.
	skipRecordWait bool
	// ownSignalAt is when the agent got its stop signal.
	ownSignalAt time.Time
}

func (s *state) containerChanged(now time.Time) {
	s.seq++
	s.unsentSince, s.unackedSince = cmp.Or(s.unsentSince, now), cmp.Or(s.unackedSince, now)
}

// markSent returns when the oldest change in the present report happened, or zero.
func (s *state) markSent() (since time.Time) {
	since, s.unsentSince, s.sentSeq = s.unsentSince, time.Time{}, s.seq
	return since
}

func (s *state) applyAck(seq int64, recorded *int64) {
	if s.recorded = recorded; seq >= s.sentSeq {
		s.unackedSince = s.unsentSince
	}
}

// awaitsRecord reports whether a termination message or a restart would be lost with the agent: ECS keeps only exit codes.
func (s *state) awaitsRecord() bool {
	return s.recorded != nil && !s.skipRecordWait && s.anyShim(func(c *shim) bool {
		return c.restartSeq > *s.recorded || c.report.Exit != nil && c.report.Exit.Message != "" && c.exitSeq > *s.recorded
	})
}

// recordWaitLimit is how long the agent may wait for the node to record termination messages, once the containers have ended.
func (s *state) recordWaitLimit(now time.Time) time.Duration {
	if s.ownSignalAt.IsZero() {
		return maxRecordWait
	}
	return min(maxRecordWait, s.ownSignalAt.Add(lastExit).Sub(now))
}

// stoppedByOthers reports whether a stop signal now must come from someone's StopTask.
// After an essential container's exit, or an init container's failure, ECS sends one unasked.
func (s *state) stoppedByOthers() bool {
	return s.pod.RunsToCompletion && !slices.ContainsFunc(s.pod.Containers, func(c channel.Container) bool {
		return c.Role == channel.RoleInit && s.shims[c.Name].ended() && !s.shims[c.Name].succeeded()
	})
}
