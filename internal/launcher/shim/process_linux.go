package shim

import (
	"cmp"
	"context"
	"net"
	"syscall"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/crashloop"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/local"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/probe"
)

const (
	// minGrace is the least time between the stop signal and SIGKILL.
	minGrace = 2 * time.Second
	// killWait is how long a process may take to die of SIGKILL.
	killWait = 10 * time.Second
)

// process is one run of the container's command.
type process struct {
	*shim
	spec         *channel.Container
	main         *child
	startedAt    time.Time
	runner       probe.Runner
	probeResults chan probeResult
	// hookWarnings brings Events from the hooks' goroutines.
	hookWarnings chan channel.Event
	oom          oomCounter
	wasReady     bool
	// Hooks and the readiness probe run untilExit. The other probes run untilEnding, since an ending pod does not get them.
	untilExit, untilEnding context.Context

	// failedKillAt is the end of the grace period, once a failed probe or hook is stopping this run.
	failedKillAt time.Time
	stopBegun    bool
	// preStop is not nil while that hook runs.
	preStop               <-chan error
	signalledAt, killedAt time.Time
}

// runProcess runs the program once. All of its output lies between the exit's two times.
func (s *shim) runProcess() (channel.Exit, crashloop.Run) {
	spec := &s.run.Container
	p := &process{shim: s, spec: spec, probeResults: make(chan probeResult), hookWarnings: make(chan channel.Event), oom: newOOMCounter(s.root)}
	p.runner = probe.Runner{Address: s.run.Address, Exec: s.children.exec, Warn: p.warnFromHook}
	logs, err := openLogs(spec, func() net.Conn { return s.agent.openLog(s.report.Restarts) })
	if err == nil {
		clearMessage(s.root, spec)
		s.children.useEnvironment(spec.Env)
		p.startedAt = time.Now()
		p.main, err = logs.start(s.children, spec.Argv)
	}
	if err != nil {
		logs.finish()
		s.warn("Failed", "Error: %v", err)
		return channel.Exit{Code: codeStartError, Reason: channel.ReasonStartError, Message: err.Error(), FinishedAt: time.Now()}, crashloop.Run{Failed: true}
	}
	endCommands := s.agent.commands.admit(s.children, logs)
	exit := p.exit(p.supervise())
	s.memoryInDoubt = exit.Reason == "" && !p.oom.own && (p.oom.rose() || exit.Code == codeKilled && p.killedAt.IsZero())
	run := crashloop.Run{Lasted: time.Since(p.startedAt), WasReady: p.wasReady, Failed: exit.Code != 0 || exit.FailedProbeOrHook}
	s.leftovers = !s.children.killAll()
	endCommands()
	exit.Message = terminationMessage(s.root, spec, exit.Code, logs.finish())
	awaitLogDriver()
	exit.FinishedAt = time.Now()
	return exit, run
}

// exit says what the process's exit code stands for.
func (p *process) exit(code int32) channel.Exit {
	exit := channel.Exit{Code: code, StartedAt: p.startedAt, FailedProbeOrHook: !p.failedKillAt.IsZero()}
	switch {
	case (p.oom.own || code == codeKilled && p.killedAt.IsZero()) && p.oom.rose():
		exit.Code, exit.Reason = codeKilled, "OOMKilled"
	case code == 0 && p.abandoned && p.stopBegun && p.spec.Restart != nil && !p.spec.Restart.OnSuccess:
		// ECS keeps only the code, and 0 would pass for finished work.
		exit.Code = codeStopped
	}
	return exit
}

// supervise returns the process's exit code.
func (p *process) supervise() int32 {
	var exited, ending context.CancelFunc
	p.untilExit, exited = context.WithCancel(context.Background())
	p.untilEnding, ending = context.WithCancel(p.untilExit)
	defer exited()
	defer ending()
	postStart := p.startHook(p.spec.PostStart)
	if postStart == nil {
		p.running()
	}
	oomPolls := p.oom.polls()
	for {
		pass, nextForSignals := p.sortSignals(time.Now())
		p.forward(pass)
		if p.ending() {
			ending()
		}
		nextForStop := p.advanceStop(time.Now())
		select {
		case code := <-p.main.exited:
			return code
		case order, open := <-p.orders:
			p.takeOrder(order, open)
		case signal := <-p.signals:
			p.held.add(signal.(syscall.Signal), p.ownSignal, time.Now())
		case <-alarm(nextForSignals):
		case <-oomPolls:
			if p.oom.rose() {
				return codeKilled
			}
		case event := <-p.hookWarnings:
			p.event(event)
		case err := <-postStart:
			if err == nil {
				p.running()
			} else if !p.stopBegun {
				p.warn("FailedPostStartHook", "PostStartHook failed: %v", err)
				p.stopAsFailed("FailedPostStartHook", nil)
			}
		case err := <-p.preStop:
			p.preStop = nil
			if err != nil {
				p.warn("FailedPreStopHook", "PreStopHook failed: %v", err)
			}
		case r := <-p.probeResults:
			p.takeProbeResult(r)
		case <-alarm(nextForStop):
			if !p.killedAt.IsZero() && len(p.main.exited) == 0 {
				return codeKilled
			}
		}
	}
}

func (p *process) startHook(hook *channel.Action) <-chan error {
	if hook == nil {
		return nil
	}
	done := make(chan error, 1)
	go func() { done <- p.runner.Hook(p.untilExit, *hook) }()
	return done
}

func (p *process) warnFromHook(reason, message string) {
	select {
	case p.hookWarnings <- channel.Event{Warning: true, Reason: reason, Message: message}:
	case <-p.untilExit.Done():
	}
}

// running is called once the postStart hook has returned.
func (p *process) running() {
	p.report.StartedAt = p.startedAt
	if p.spec.Startup == nil {
		p.started()
		return
	}
	p.publish()
	p.watch(startup, p.spec.Startup)
}

// started is called once the startup probe, if there is one, has passed.
func (p *process) started() {
	p.report.Started = true
	p.setReady(p.spec.Readiness == nil && p.spec.Role != channel.RoleInit)
	p.watch(readiness, p.spec.Readiness)
	p.watch(liveness, p.spec.Liveness)
}

func (p *process) setReady(ready bool) {
	p.report.Ready, p.wasReady = ready, p.wasReady || ready
	p.publish()
}

// stopAsFailed has advanceStop end the process, because a probe or hook has failed.
func (p *process) stopAsFailed(why string, graceSeconds *int64) {
	grace := p.run.Grace
	if graceSeconds != nil {
		grace = local.Seconds(*graceSeconds)
	}
	p.failedKillAt = time.Now().Add(grace)
	p.event(channel.Event{Reason: "Killing", Message: why})
}

// advanceStop takes the steps of a stop that are due: preStop, the signal, SIGKILL. It returns when to look again.
func (p *process) advanceStop(now time.Time) time.Time {
	failed := !p.failedKillAt.IsZero()
	if !p.stopping && !failed {
		return time.Time{}
	}
	deadline := p.killAt
	if failed && (deadline.IsZero() || p.failedKillAt.Before(deadline)) {
		deadline = p.failedKillAt
	}
	if !p.stopBegun {
		p.stopBegun = true
		if now.Before(deadline) {
			p.preStop = p.startHook(p.spec.PreStop)
		}
	}
	if p.signalledAt.IsZero() {
		if due := p.preStop == nil && (p.maySignal || failed); !due && now.Before(deadline) {
			return deadline
		}
		p.signalledAt = now
		// A signal from the preStop hook must not be overtaken while it is held.
		p.forward(p.held.releaseAll())
		p.children.signal(p.main, cmp.Or(p.ownSignal, p.ecsSignal, syscall.SIGTERM))
	}
	if earliest := p.signalledAt.Add(minGrace); deadline.Before(earliest) {
		deadline = earliest
	}
	if now.Before(deadline) {
		return deadline
	}
	if p.killedAt.IsZero() {
		p.killedAt = now
		p.children.signal(p.main, syscall.SIGKILL)
	}
	return p.killedAt.Add(killWait)
}
