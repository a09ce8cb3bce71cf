package shim

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/local"
	"github.com/fargate-kubelet/fargate-kubelet/internal/redact"
)

const (
	codeStartError = 128
	codeStopped    = 128 + int32(syscall.SIGTERM)
	codeKilled     = 128 + int32(syscall.SIGKILL)
)

// shim supervises one container. Only the goroutine of Run uses its fields.
type shim struct {
	root    local.Root
	agent   *agentConn
	signals <-chan os.Signal
	// orders is nil once the agent is gone.
	orders   <-chan local.Order
	run      *local.Run
	children *children
	report   channel.ContainerReport
	// beforeRestart, if set, brings the copies of subPaths up to date.
	beforeRestart func()
	// renewal is the agent's answer to the last request for one.
	renewal *local.Renewal
	held    heldSignals
	// leftovers says that a process has outlived the last run. Only the shim's own exit can end it.
	leftovers bool
	// memoryInDoubt says that the last run may have been killed for memory, which only ECS can tell.
	memoryInDoubt bool

	// killAt is set once the container is ending.
	killAt time.Time
	// These are as in local.Order. ECS's signal also sets the first.
	stopping, maySignal, mayExit, holdExit, ecsStops, abandoned bool
	// ownSignal is the container's stop signal, and ecsSignal the one that asked the shim to stop.
	ownSignal, ecsSignal syscall.Signal
	refusal              string
}

// Run runs the named container, and returns its exit code.
func Run(root local.Root, name string) int {
	s := &shim{root: root, signals: catchSignals(), report: channel.ContainerReport{Name: name}}
	var err error
	if s.agent, err = connect(root.Path(local.Socket), name, s.signals); errors.Is(err, errStopped) {
		return int(codeStopped)
	} else if err != nil {
		return fail(err.Error())
	}
	s.orders = s.agent.orders
	s.waitUntil(nil, func() bool { return s.run != nil || s.refusal != "" || s.cannotStart() })
	if s.refusal != "" {
		return fail(s.refusal)
	}
	exit := s.runContainer()
	// The agent takes this back if a stop from outside has begun.
	exit.Conclusive = !s.memoryInDoubt
	s.report.Exit, s.report.Reason, s.report.Message = &exit, "", ""
	s.report.StartedAt, s.report.Started, s.report.Ready = exit.StartedAt, false, false
	s.publish()
	s.waitUntil(time.After(local.AckWait), func() bool { return s.mayExit || s.orders == nil })
	s.waitUntil(nil, func() bool { return !s.holdExit || s.ecsSignal != 0 || s.orders == nil })
	return int(exit.Code)
}

func fail(message string) int {
	fmt.Fprintln(os.Stderr, "fargate-launcher:", message)
	return codeStartError
}

// runContainer prepares the container and runs its program, as often as its restart policy says.
func (s *shim) runContainer() channel.Exit {
	if s.run == nil || !s.clearToStart() {
		return channel.Exit{Code: codeStopped, FinishedAt: time.Now()}
	}
	if reason, err := s.prepare(); err != nil {
		s.reportFailure(reason, err.Error())
		s.waitUntil(nil, s.cannotStart)
		return channel.Exit{Code: codeStopped, FinishedAt: time.Now()}
	}
	return s.runAndRestart(s.runProcess)
}

// reportFailure says why the container waits.
func (s *shim) reportFailure(reason, message string) {
	s.report.Reason, s.report.Message = reason, message
	s.warn("Failed", "Error: %s", message)
	s.publish()
}

// clearToStart waits until no held signal can turn out to be a stop, and reports whether the program may start.
func (s *shim) clearToStart() bool {
	s.waitUntil(nil, func() bool { return len(s.held.queue)+len(s.signals) == 0 || s.cannotStart() })
	return !s.cannotStart()
}

func (s *shim) ending() bool { return s.stopping || !s.killAt.IsZero() }

// cannotStart ends the wait of a container that has no process yet. It must not wait for ECS's
// signal, which the kernel drops if it reaches a container's first process before its handlers are in place.
func (s *shim) cannotStart() bool { return s.ending() || s.orders == nil }

// waitUntil attends to orders and signals while no process runs, and so drops the signals that are for the program.
func (s *shim) waitUntil(timeout <-chan time.Time, condition func() bool) {
	for {
		_, next := s.sortSignals(time.Now())
		if condition() {
			return
		}
		select {
		case order, open := <-s.orders:
			s.takeOrder(order, open)
		case signal := <-s.signals:
			s.held.add(signal.(syscall.Signal), s.ownSignal, time.Now())
		case <-alarm(next):
		case <-timeout:
			return
		}
	}
}

func (s *shim) takeOrder(order local.Order, open bool) {
	if !open {
		// The agent is essential, so ECS ends the task.
		s.orders, s.maySignal, s.ecsStops, s.abandoned = nil, true, true, s.abandoned || !s.ending()
		return
	}
	s.run, s.renewal = cmp.Or(order.Run, s.run), cmp.Or(order.Renewal, s.renewal)
	if order.KillAfter != nil {
		s.shortenGrace(*order.KillAfter)
	}
	s.refusal, s.mayExit, s.holdExit, s.maySignal = order.Refusal, order.MayExit, order.HoldExit, order.MaySignal
	s.ecsStops, s.held.answers, s.abandoned = order.ECSStops, order.Checks, order.Abandoned
	s.stopping = s.stopping || order.Stop
}

func (s *shim) shortenGrace(left time.Duration) {
	if killAt := time.Now().Add(left); s.killAt.IsZero() || killAt.Before(s.killAt) {
		s.killAt = killAt
	}
}

func (s *shim) podDescription() string { return cmp.Or(s.run.Pod, s.run.Address) }

func (s *shim) publish() { s.agent.send(local.Update{State: &s.report}) }

func (s *shim) warn(reason, format string, args ...any) {
	s.event(channel.Event{Warning: true, Reason: reason, Message: fmt.Sprintf(format, args...)})
}

func (s *shim) event(event channel.Event) {
	message := event.Message[:min(len(event.Message), redact.MaxText+redact.Margin)]
	event.Message = ""
	s.agent.send(local.Update{Event: &event, Message: []byte(message)})
}
