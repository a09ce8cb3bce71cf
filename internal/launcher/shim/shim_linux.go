package shim

import (
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/crashloop"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/local"
	"github.com/fargate-kubelet/fargate-kubelet/internal/redact"
)

const (
	codeStartError = 128
	codeStopped    = 128 + int32(syscall.SIGTERM)
	codeKilled     = 128 + int32(syscall.SIGKILL)

	// restartGap is the least time between two runs. They share a log stream, and the
	// node tells their lines apart by the times in the pod's status, which are whole seconds.
	restartGap = time.Second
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

	// killAt is set once the pod is ending.
	killAt time.Time
	// These are as in local.Order. A stop signal can also set the first two.
	stopping, maySignal, mayExit, holdExit bool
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

// runContainer prepares the container and runs its process, a sidecar's over and over until the pod ends.
func (s *shim) runContainer() channel.Exit {
	if s.run == nil || s.stopping {
		return channel.Exit{Code: codeStopped, FinishedAt: time.Now()}
	}
	if reason, err := s.prepare(); err != nil {
		s.report.Reason, s.report.Message = reason, err.Error()
		s.warn("Failed", "Error: %v", err)
		s.publish()
		s.waitUntil(nil, s.cannotStart)
		return channel.Exit{Code: codeStopped, FinishedAt: time.Now()}
	}
	for restarts := 0; ; restarts++ {
		exit := s.runProcess()
		if s.run.Container.Role != channel.RoleSidecar || s.ending() {
			return exit
		}
		if !exit.StartedAt.IsZero() && crashloop.Resets(exit.FinishedAt.Sub(exit.StartedAt)) {
			restarts = 0
		}
		if !s.backOff(exit, crashloop.Delay(restarts)) {
			return exit
		}
	}
}

// backOff waits to restart a sidecar, and returns false if the pod ends meanwhile.
func (s *shim) backOff(exit channel.Exit, delay time.Duration) bool {
	before := s.report.LastExit
	s.report = channel.ContainerReport{Name: s.report.Name, Reason: "ContainerCreating", Restarts: s.report.Restarts, LastExit: &exit}
	if delay > 0 {
		s.report.Reason = crashloop.Reason
		s.report.Message = fmt.Sprintf("back-off %s restarting failed container=%s", delay, s.report.Name)
		s.warn("BackOff", "Back-off restarting failed container %s", s.report.Name)
	}
	s.publish()
	s.waitUntil(time.After(time.Until(exit.FinishedAt.Add(max(delay, restartGap)))), s.ending)
	if s.ending() {
		s.report.LastExit = before
		return false
	}
	s.report.Reason, s.report.Message = "", ""
	s.report.Restarts++
	return true
}

func (s *shim) ending() bool { return s.stopping || !s.killAt.IsZero() }

// cannotStart ends the wait of a container that has no process yet. It must not wait for ECS's
// signal, which the kernel drops if it reaches a container's first process before its handlers are in place.
func (s *shim) cannotStart() bool { return s.ending() || s.orders == nil }

// waitUntil attends to orders and signals while no process runs.
func (s *shim) waitUntil(timeout <-chan time.Time, condition func() bool) {
	for !condition() {
		select {
		case order, open := <-s.orders:
			s.takeOrder(order, open)
		case signal := <-s.signals:
			s.takeAsStop(signal.(syscall.Signal))
		case <-timeout:
			return
		}
	}
}

func (s *shim) takeOrder(order local.Order, open bool) {
	if !open {
		s.orders, s.maySignal = nil, true
		return
	}
	if order.Run != nil {
		s.run = order.Run
	}
	if order.KillAfter != nil {
		s.shortenGrace(*order.KillAfter)
	}
	s.refusal, s.mayExit, s.holdExit = order.Refusal, order.MayExit, order.HoldExit
	s.stopping, s.maySignal = s.stopping || order.Stop, s.maySignal || order.MaySignal
}

func (s *shim) shortenGrace(left time.Duration) {
	if killAt := time.Now().Add(left); s.killAt.IsZero() || killAt.Before(s.killAt) {
		s.killAt = killAt
	}
}

// takeAsStop begins the stop if a signal is ECS's request to stop, and reports whether it was.
// ECS sends only one, so any later signal is for the process, such as one from a preStop hook.
func (s *shim) takeAsStop(signal syscall.Signal) bool {
	if s.ecsSignal != 0 || !asksToStop(signal) && signal != s.ownSignal {
		return false
	}
	s.ecsSignal, s.stopping = signal, true
	if s.run != nil {
		if s.killAt.IsZero() {
			s.shortenGrace(s.run.Grace)
		}
		s.maySignal = s.maySignal || s.run.Container.Role != channel.RoleSidecar
	}
	s.agent.send(local.Update{Signalled: true, BeforeStart: s.children == nil})
	return true
}

func (s *shim) publish() { s.agent.send(local.Update{State: &s.report}) }

func (s *shim) warn(reason, format string, args ...any) {
	s.event(channel.Event{Warning: true, Reason: reason, Message: fmt.Sprintf(format, args...)})
}

func (s *shim) event(event channel.Event) {
	message := event.Message[:min(len(event.Message), redact.MaxText+redact.Margin)]
	event.Message = ""
	s.agent.send(local.Update{Event: &event, Message: []byte(message)})
}
