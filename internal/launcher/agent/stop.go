package agent

import (
	"cmp"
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

// stopIfFinished begins a stop for which no signal will come.
func (s *state) stopIfFinished(now time.Time) {
	s.abandoned = s.abandoned || s.killAt.IsZero() && slices.ContainsFunc(s.pod.Containers, s.needsNewTask)
	if s.abandoned || s.finished() {
		s.beginStop(now)
	}
}

// needsNewTask reports whether a container that should still run has lost its shim, which only a new task can bring back.
func (s *state) needsNewTask(container channel.Container) bool {
	c := s.shims[container.Name]
	if !c.ended() || s.stoppedAlone(container.Name) || s.essential(s.index(container.Name)) {
		return false
	}
	if container.Role == channel.RoleSidecar {
		// Work that cannot be done again goes on without its sidecar.
		return !c.everStarted || !s.pod.RunsToCompletion || !slices.ContainsFunc(s.pod.Containers, func(other channel.Container) bool {
			return !other.RestartPolicy().OnFailure
		})
	}
	const killed = 137
	exit := cmp.Or(c.report.Exit, &channel.Exit{Code: killed})
	return container.RestartPolicy().Restarts(exit.Code, exit.FailedProbeOrHook)
}

// finished reports whether nothing is left to signal, or the pod is over though no essential container has exited.
func (s *state) finished() bool {
	if !s.killAt.IsZero() && !s.anyShim(func(c *shim) bool { return !c.ended() }) {
		return true
	}
	appsEnded := true
	for _, container := range s.pod.Containers {
		c := s.shims[container.Name]
		if container.Role == channel.RoleInit && c.ended() && !c.succeeded() {
			return true
		}
		appsEnded = appsEnded && (container.Role != channel.RoleApp || c.ended())
	}
	return s.pod.RunsToCompletion && appsEnded
}

func (s *state) beginGrace(now time.Time) {
	if s.killAt.IsZero() {
		s.killAt = now.Add(s.grace())
	}
}

func (s *state) beginStop(now time.Time) {
	s.stopping = true
	s.beginGrace(now)
}

// taskStops notes that ECS is stopping the task. A container that has yet to start then ends at once. ECS gets some
// time to signal the others before the agent stops them itself, since only ECS's signal follows the image's STOPSIGNAL.
func (s *state) taskStops(wait time.Duration, now time.Time) {
	s.beginGrace(now)
	wait = max(min(wait, s.killAt.Sub(now)), leastSignalWait)
	if due := now.Add(wait); s.signalDue.IsZero() || due.Before(s.signalDue) {
		s.signalDue = due
	}
}

func (s *state) ecsStops() bool { return !s.signalDue.IsZero() }

// takeSignal handles the agent's own stop signal. The shims have had theirs, or are about to.
func (s *state) takeSignal(now time.Time) {
	s.ownSignalAt, s.skipRecordWait = now, s.skipRecordWait || s.stoppedByOthers()
	s.taskStops(leastSignalWait, now)
}

func (s *state) applyStop(stop channel.Stop, now time.Time) {
	s.deletedFirst = s.deletedFirst || stop.Deleted && !s.disturbed(now)
	// A deletion's grace period may be longer than the spec's, but not once the stop is under way.
	killAt := now.Add(max(stop.KillAfter, 0))
	if s.killAt.IsZero() || killAt.Before(s.killAt) {
		s.killAt = killAt
	}
	s.stopping, s.skipRecordWait = s.stopping || stop.Now, s.skipRecordWait || stop.Deleted
	if !stop.Now {
		// The node's StopTask may still be queued. If it never comes, the agent begins with half of the grace period left.
		s.taskStops(stop.KillAfter/2, now)
	}
}

func (s *state) stopContainers(names []string, now time.Time) {
	for _, name := range names {
		if !s.stoppedAlone(name) && len(s.stoppedAloneAt) < channel.MaxContainers {
			s.stoppedAloneAt[name] = now
		}
	}
}

func (s *state) stoppedAlone(name string) bool { return !s.stoppedAloneAt[name].IsZero() }

// killAtOf is the end of one container's grace period, or zero if it is not ending.
func (s *state) killAtOf(name string) time.Time {
	if own := s.stoppedAloneAt[name].Add(s.grace()); s.stoppedAlone(name) && (s.killAt.IsZero() || own.Before(s.killAt)) {
		return own
	}
	return s.killAt
}
