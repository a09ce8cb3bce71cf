package agent

import (
	"maps"
	"net"
	"slices"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/local"
)

// state holds the pod's progress and decides what comes next. It does no I/O.
type state struct {
	pod    *channel.Pod
	claims map[string]*claim
	seq    int64
	stamps map[string]string
	// unwritten says why each volume that has no content yet has none.
	unwritten map[string]string

	// killAt is the end of the grace period, once the pod is ending. Nothing starts after that.
	killAt   time.Time
	stopping bool
	// signalledAt is when ECS last began to stop containers.
	signalledAt time.Time
	// signalDue is set once ECS is known to be stopping the task. The stop begins then at the latest, since a signal can be lost.
	signalDue time.Time

	delivery
}

// claim is a container whose shim has connected.
type claim struct {
	conn   net.Conn
	at     time.Time
	report channel.ContainerReport
	// everStarted outlasts a sidecar's restarts.
	everStarted bool
	// exitSeq is the first report with the container's exit.
	exitSeq int64
	// gone says that the shim's process has ended.
	gone bool
}

func newState() state {
	return state{seq: 1, claims: map[string]*claim{}, stamps: map[string]string{}, unwritten: map[string]string{}}
}

func (c *claim) ended() bool     { return c != nil && (c.gone || c.report.Exit != nil) }
func (c *claim) succeeded() bool { return c != nil && c.report.Exit != nil && c.report.Exit.Code == 0 }

func (s *state) containers() []channel.Container {
	if s.pod == nil {
		return nil
	}
	return s.pod.Containers
}

func (s *state) index(name string) int {
	return slices.IndexFunc(s.containers(), func(c channel.Container) bool { return c.Name == name })
}

func (s *state) grace() time.Duration {
	if s.pod == nil {
		return 0
	}
	return local.Seconds(s.pod.GraceSeconds)
}

func (s *state) mayStart(index int) bool {
	if !s.killAt.IsZero() || len(s.unwritten) > 0 {
		return false
	}
	for _, earlier := range s.pod.Containers[:index] {
		c := s.claims[earlier.Name]
		if earlier.Role == channel.RoleInit && !c.succeeded() || earlier.Role == channel.RoleSidecar && (c == nil || !c.everStarted) {
			return false
		}
	}
	return true
}

// maySignal holds a sidecar back until all that began after it have ended.
func (s *state) maySignal(index int) bool {
	if index < 0 || s.pod.Containers[index].Role != channel.RoleSidecar {
		return true
	}
	return !slices.ContainsFunc(s.pod.Containers[index+1:], func(later channel.Container) bool {
		c := s.claims[later.Name]
		return c != nil && !c.ended()
	})
}

// essential reports whether ECS stops the task when this container exits.
func (s *state) essential(index int) bool {
	return index >= 0 && !s.pod.RunOnce && s.pod.Containers[index].Role == channel.RoleApp
}

// mustLinger holds back an essential container's exit while others still stop:
// ECS would end the task, and cut their grace period down to its own limit.
func (s *state) mustLinger(index int) bool {
	if !s.stopping || !s.essential(index) {
		return false
	}
	for name, c := range s.claims {
		if name != s.pod.Containers[index].Name && !c.ended() {
			return true
		}
	}
	return false
}

// finished reports whether the stop must begin without a signal. Either ECS, seeing
// no essential container exit, would not end the task, or nothing is left to signal.
func (s *state) finished() bool {
	if !s.killAt.IsZero() && !s.anyClaim(func(c *claim) bool { return !c.ended() }) {
		return true
	}
	appsEnded := true
	for _, container := range s.containers() {
		c := s.claims[container.Name]
		switch container.Role {
		case channel.RoleInit:
			if c.ended() && !c.succeeded() {
				return true
			}
		case channel.RoleSidecar:
			// Its shim is what restarts it, so only a new task can bring it back.
			if c.ended() && (!c.everStarted || !s.pod.RunOnce) {
				return true
			}
		default:
			appsEnded = appsEnded && c.ended()
		}
	}
	return s.pod != nil && s.pod.RunOnce && appsEnded
}

func (s *state) anyClaim(is func(*claim) bool) bool {
	for _, c := range s.claims {
		if is(c) {
			return true
		}
	}
	return false
}

func (s *state) shimsGone() bool { return !s.anyClaim(func(c *claim) bool { return !c.gone }) }

const (
	// ecsStopLag is how long ECS may take to signal a container whose turn has come.
	ecsStopLag = 10 * time.Second
	// leastSignalWait leaves ECS time to send the image's own stop signal, however short the grace period.
	leastSignalWait = 2 * time.Second
)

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

// expectSignal leaves the programs to ECS for a while, since only its signal follows the image's STOPSIGNAL.
func (s *state) expectSignal(wait time.Duration, now time.Time) {
	if !s.killAt.IsZero() {
		wait = min(wait, max(s.killAt.Sub(now), leastSignalWait))
	}
	if due := now.Add(wait); s.signalDue.IsZero() || due.Before(s.signalDue) {
		s.signalDue = due
	}
}

// taskStops takes in that ECS is stopping the task. A container that has yet to start then ends at once.
func (s *state) taskStops(now time.Time) {
	s.beginGrace(now)
	s.expectSignal(ecsStopLag, now)
}

// takeSignal takes in the agent's own stop signal.
func (s *state) takeSignal(now time.Time) {
	s.ownSignalAt, s.dismissed = now, s.dismissed || s.stoppedByOthers()
	s.beginStop(now)
}

func (s *state) applyStop(stop channel.Stop, now time.Time) {
	// A deletion's grace period may be longer than the spec's, but not once the stop is under way.
	killAt := now.Add(max(stop.KillAfter, 0))
	if s.killAt.IsZero() || killAt.Before(s.killAt) {
		s.killAt = killAt
	}
	s.stopping, s.dismissed = s.stopping || stop.Now, s.dismissed || stop.Deleted
	// The node's StopTask may still be waiting its turn. If it never comes, half of the grace is left.
	s.expectSignal(max(stop.KillAfter/2, leastSignalWait), now)
}

func (s *state) applyUpdate(name string, update local.Update, now time.Time) {
	c := s.claims[name]
	if update.State != nil && c.report.Exit == nil {
		s.containerChanged(now)
		c.report = *update.State
		c.report.Name = name
		c.everStarted = c.everStarted || c.report.Started
		if c.report.Exit != nil {
			c.exitSeq = s.seq
		}
	}
	if update.Signalled {
		s.signalledAt = s.stopBegan(now)
		if i := s.index(name); i >= 0 && s.pod.Containers[i].Role == channel.RoleSidecar {
			s.beginStop(now)
		} else if update.BeforeStart {
			s.taskStops(now)
		}
	}
}

// shimGone invents no exit for a shim that was killed: ECS has its code.
func (s *state) shimGone(name string, now time.Time) {
	c := s.claims[name]
	c.gone = true
	if c.report.Exit == nil {
		s.containerChanged(now)
		c.report.Started, c.report.Ready = false, false
	}
	if s.essential(s.index(name)) {
		s.expectSignal(ecsStopLag, now)
	}
}

func (s *state) report() *channel.Report {
	report := &channel.Report{Seq: s.seq, HasPod: s.pod != nil, Stamps: maps.Clone(s.stamps)}
	for _, container := range s.containers() {
		entry := channel.ContainerReport{Name: container.Name}
		if c := s.claims[container.Name]; c != nil {
			entry = c.report
		}
		if len(s.unwritten) > 0 && entry == (channel.ContainerReport{Name: container.Name}) {
			entry.Reason, entry.Message = "ContainerCreating", slices.Min(slices.Collect(maps.Values(s.unwritten)))
		}
		report.Containers = append(report.Containers, entry)
	}
	return report
}
