package agent

import (
	"maps"
	"net"
	"slices"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/local"
)

// absentShimWait is how long a postStart hook holds later containers back while its
// own has not appeared. ECS may have failed to start it, and tells the task nothing.
const absentShimWait = 2 * time.Minute

// state holds the pod's progress and decides what comes next. It does no I/O.
type state struct {
	// pod is empty until the node has sent it.
	pod    channel.Pod
	hasPod bool
	shims  map[string]*shim
	// owner is set once a spare is bound.
	owner channel.Owner
	// seq is the Seq of the next report.
	seq int64
	// stamps has the stamp of each volume that has been written.
	stamps map[string]string
	// unwritten has the error of each volume that has never been written.
	unwritten map[string]string
	// shimsOverdue is set absentShimWait after the pod has arrived.
	shimsOverdue bool

	// stoppedAloneAt says when the node asked for a container to stop while the others go on.
	stoppedAloneAt map[string]time.Time
	// killAt is the end of the grace period, once the pod is ending. Nothing starts after that.
	killAt   time.Time
	stopping bool
	// abandoned is as in local.Order.
	abandoned bool
	// signalDue is set once ECS is known to be stopping the task. The stop begins then at the latest, since a signal can be lost.
	signalDue time.Time

	delivery
	disturbance
}

// shim is what the agent knows of a container whose shim has connected. Its methods take nil for one that has not.
type shim struct {
	conn        net.Conn
	connectedAt time.Time
	report      channel.ContainerReport
	// everStarted stays set through a sidecar's restarts.
	everStarted bool
	// tried is set once the first start is over: its postStart hook has returned, or it has failed.
	tried bool
	// checks is as in local.Order.
	checks  int
	renewal renewal
	// exitSeq is the Seq of the first report with the container's exit, and restartSeq of the first with its last restart.
	exitSeq, restartSeq int64
	// gone says that the shim's process has ended.
	gone bool
}

func newState() state {
	return state{seq: 1, shims: map[string]*shim{}, stamps: map[string]string{}, unwritten: map[string]string{}, stoppedAloneAt: map[string]time.Time{}}
}

func (c *shim) ended() bool     { return c != nil && (c.gone || c.report.Exit != nil) }
func (c *shim) succeeded() bool { return c != nil && c.report.Exit != nil && c.report.Exit.Code == 0 }

func (s *state) index(name string) int {
	return slices.IndexFunc(s.pod.Containers, func(c channel.Container) bool { return c.Name == name })
}

func (s *state) grace() time.Duration { return local.Seconds(s.pod.GraceSeconds) }

// mayStart holds a container back until the volumes are written and those before it are out of the way.
func (s *state) mayStart(index int) bool {
	return s.killAtOf(s.pod.Containers[index].Name).IsZero() && len(s.unwritten) == 0 && !slices.ContainsFunc(s.pod.Containers[:index], s.holdsBackLater)
}

func (s *state) holdsBackLater(container channel.Container) bool {
	switch c := s.shims[container.Name]; {
	case container.Role == channel.RoleInit:
		return !c.succeeded()
	case s.stoppedAlone(container.Name):
		return false
	case container.Role == channel.RoleSidecar:
		return c == nil || !c.everStarted
	case c == nil:
		return container.PostStart != nil && !s.shimsOverdue
	default:
		return !c.tried && !c.ended()
	}
}

func (s *state) anyShim(is func(*shim) bool) bool {
	for _, c := range s.shims {
		if is(c) {
			return true
		}
	}
	return false
}

func (s *state) shimsGone() bool { return !s.anyShim(func(c *shim) bool { return !c.gone }) }

func (s *state) applyUpdate(name string, update local.Update, now time.Time) {
	c := s.shims[name]
	if update.State != nil && c.report.Exit == nil {
		s.containerChanged(now)
		if update.State.Restarts > c.report.Restarts {
			c.restartSeq = s.seq
		}
		c.report = *update.State
		c.report.Name = name
		c.everStarted = c.everStarted || c.report.Started
		c.tried = c.tried || !c.report.StartedAt.IsZero() || c.report.Reason != ""
		if c.report.Exit != nil {
			c.exitSeq, c.report.Exit = s.seq, s.qualify(*c.report.Exit, now)
		}
	}
	if update.CheckStop {
		c.checks, s.shimSignalledAt = c.checks+1, now
	}
}

// shimGone invents no exit for a shim that was killed: ECS has its code.
func (s *state) shimGone(name string, now time.Time) {
	c := s.shims[name]
	c.gone = true
	s.seq++
	if c.report.Exit == nil {
		s.containerChanged(now)
		c.report.Started, c.report.Ready = false, false
	}
	if s.essential(s.index(name)) {
		s.taskStops(ecsStopLag, now)
	}
}

func (s *state) report() *channel.Report {
	report := &channel.Report{Seq: s.seq, Revision: channel.Revision, Owner: s.owner, HasPod: s.hasPod, HasCluster: hasCluster(&s.pod), Stamps: maps.Clone(s.stamps)}
	for _, name := range slices.Sorted(maps.Keys(s.shims)) {
		if !s.shims[name].gone {
			report.Present = append(report.Present, name)
		}
	}
	for _, container := range s.pod.Containers {
		entry := channel.ContainerReport{Name: container.Name}
		if c := s.shims[container.Name]; c != nil {
			entry = c.report
		}
		if len(s.unwritten) > 0 && entry == (channel.ContainerReport{Name: container.Name}) {
			entry.Reason, entry.Message = "ContainerCreating", slices.Min(slices.Collect(maps.Values(s.unwritten)))
		}
		report.Containers = append(report.Containers, entry)
	}
	return report
}
