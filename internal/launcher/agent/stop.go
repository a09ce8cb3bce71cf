package agent

import (
	"slices"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

const (
	// ecsStopLag is how long ECS may take to signal a container whose turn has come.
	ecsStopLag = 10 * time.Second
	// leastSignalWait leaves ECS time to send the image's own stop signal, however short the grace period.
	leastSignalWait = 2 * time.Second
)

// maySignal holds a sidecar back until all that began after it have ended.
func (s *state) maySignal(index int) bool {
	if index < 0 || s.pod.Containers[index].Role != channel.RoleSidecar {
		return true
	}
	return !slices.ContainsFunc(s.pod.Containers[index+1:], func(later channel.Container) bool {
		c := s.shims[later.Name]
		return c != nil && !c.ended()
	})
}

// essential reports whether ECS stops the task when this container exits.
func (s *state) essential(index int) bool {
	return index >= 0 && !s.pod.RunsToCompletion && s.pod.Containers[index].Role == channel.RoleApp
}

// mustHoldExit holds back an essential container's exit while others still stop:
// ECS would end the task, and cut their grace period down to its own limit.
func (s *state) mustHoldExit(index int) bool {
	return s.stopping && s.essential(index) && s.anyShim(func(c *shim) bool {
		return c.report.Name != s.pod.Containers[index].Name && !c.ended()
	})
}

// finished reports whether the stop must begin without a signal. Either ECS, seeing
// no essential container exit, would not end the task, or nothing is left to signal.
func (s *state) finished() bool {
	if !s.killAt.IsZero() && !s.anyShim(func(c *shim) bool { return !c.ended() }) {
		return true
	}
	appsEnded := true
	for _, container := range s.pod.Containers {
		c := s.shims[container.Name]
		switch container.Role {
		case channel.RoleInit:
			if c.ended() && !c.succeeded() {
				return true
			}
		case channel.RoleSidecar:
			// A sidecar has ended only if its shim has, and then only a new task can bring it back.
			if c.ended() && (!c.everStarted || !s.pod.RunsToCompletion) {
				return true
			}
		default:
			appsEnded = appsEnded && c.ended()
		}
	}
	return s.pod.RunsToCompletion && appsEnded
}

// stopBegan is when the grace period started: ECS signals the app containers first, and the rest once those have exited.
func (s *state) stopBegan(now time.Time) time.Time {
	if !s.signalledAt.IsZero() && now.Before(s.signalledAt.Add(s.grace()+ecsStopLag)) {
		return s.signalledAt
	}
	return now
}

func (s *state) beginGrace(now time.Time) {
	if s.killAt.IsZero() {
		s.killAt = s.stopBegan(now).Add(s.grace())
	}
}

func (s *state) beginStop(now time.Time) {
	s.stopping = true
	s.beginGrace(now)
}

// expectSignal gives ECS some time to signal the containers before the agent stops
// them itself, since only ECS's signal follows the image's STOPSIGNAL.
func (s *state) expectSignal(wait time.Duration, now time.Time) {
	if !s.killAt.IsZero() {
		wait = min(wait, max(s.killAt.Sub(now), leastSignalWait))
	}
	if due := now.Add(wait); s.signalDue.IsZero() || due.Before(s.signalDue) {
		s.signalDue = due
	}
}

// taskStops notes that ECS is stopping the task. A container that has yet to start then ends at once.
func (s *state) taskStops(now time.Time) {
	s.beginGrace(now)
	s.expectSignal(ecsStopLag, now)
}

// takeSignal handles the agent's own stop signal.
func (s *state) takeSignal(now time.Time) {
	s.ownSignalAt, s.skipRecordWait = now, s.skipRecordWait || s.stoppedByOthers()
	s.beginStop(now)
}

func (s *state) applyStop(stop channel.Stop, now time.Time) {
	// A deletion's grace period may be longer than the spec's, but not once the stop is under way.
	killAt := now.Add(max(stop.KillAfter, 0))
	if s.killAt.IsZero() || killAt.Before(s.killAt) {
		s.killAt = killAt
	}
	s.stopping, s.skipRecordWait = s.stopping || stop.Now, s.skipRecordWait || stop.Deleted
	// The node's StopTask may still be queued. If it never comes, the agent begins with half of the grace period left.
	s.expectSignal(max(stop.KillAfter/2, leastSignalWait), now)
}
