package shim

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"syscall"
	"time"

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

type probeKind string

const (
	startup   probeKind = "Startup"
	readiness probeKind = "Readiness"
	liveness  probeKind = "Liveness"
)

type verdict struct {
	probe.Verdict
	kind  probeKind
	grace *int64
}

// process is one run of the container's command.
type process struct {
	*shim
	spec      *channel.Container
	main      *child
	startedAt time.Time
	runner    probe.Runner
	verdicts  chan verdict
	// cancelProbe ends the startup or liveness probe.
	cancelProbe context.CancelFunc

	// failedKillAt is set when a probe or hook has condemned this run.
	failedKillAt time.Time
	stopBegun    bool
	// preStop is not nil while that hook runs.
	preStop               <-chan error
	signalledAt, killedAt time.Time
}

func (s *shim) runProcess() channel.Exit {
	spec := &s.run.Container
	oomKills := readOOMKills(s.root)
	p := &process{shim: s, spec: spec, verdicts: make(chan verdict), runner: probe.Runner{Address: s.run.Address, Exec: s.children.exec}}
	logs, err := openLogs(spec.MessageFromLogs)
	if err == nil {
		clearMessage(s.root, spec)
		p.main, err = s.children.start(spec.Argv, logs.stdin, logs.stdout, logs.stderr)
	}
	if err != nil {
		logs.finish()
		s.warn("Failed", "Error: %v", err)
		return channel.Exit{Code: codeStartError, Reason: channel.ReasonStartError, Message: err.Error(), FinishedAt: time.Now()}
	}
	p.startedAt = time.Now()
	endCommands := s.agent.commands.admit(s.children)
	exit := channel.Exit{Code: p.supervise(), StartedAt: p.startedAt, FinishedAt: time.Now()}
	exit.FailedProbeOrHook = !p.failedKillAt.IsZero()
	killLeftovers(p.main)
	endCommands()
	exit.Message = terminationMessage(s.root, spec, exit.Code, logs.finish())
	if exit.Code == codeKilled && p.killedAt.IsZero() && readOOMKills(s.root) > oomKills {
		exit.Reason = "OOMKilled"
	}
	return exit
}

// supervise returns the process's exit code.
func (p *process) supervise() int32 {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	postStart := p.startHook(ctx, p.spec.PostStart)
	if postStart == nil {
		p.running(ctx)
	}
	for {
		var alarm <-chan time.Time
		if next := p.advanceStop(ctx, time.Now()); !next.IsZero() {
			alarm = time.After(time.Until(next))
		}
		select {
		case code := <-p.main.exited:
			return code
		case order, open := <-p.orders:
			p.obey(order, open)
		case signal := <-p.signals:
			if s := signal.(syscall.Signal); !p.takeAsStop(s) {
				p.children.signal(p.main, s)
			}
		case err := <-postStart:
			if err == nil {
				p.running(ctx)
			} else if !p.stopBegun {
				p.warn("FailedPostStartHook", "PostStartHook failed: %v", err)
				p.condemn("FailedPostStartHook", nil)
			}
		case err := <-p.preStop:
			p.preStop = nil
			if err != nil {
				p.warn("FailedPreStopHook", "PreStopHook failed: %v", err)
			}
		case v := <-p.verdicts:
			p.judge(ctx, v)
		case <-alarm:
			// Without CAP_KILL the shim cannot signal a process that changed its user. Its own exit then ends the container.
			if !p.killedAt.IsZero() && len(p.main.exited) == 0 {
				p.stopping = true
				return codeKilled
			}
		}
	}
}

func (p *process) startHook(ctx context.Context, hook *channel.Action) <-chan error {
	if hook == nil {
		return nil
	}
	done := make(chan error, 1)
	go func() { done <- p.runner.Hook(ctx, *hook) }()
	return done
}

func (p *process) running(ctx context.Context) {
	p.report.StartedAt = p.startedAt
	if p.spec.Startup == nil {
		p.started(ctx)
		return
	}
	p.publish()
	p.watch(ctx, startup, p.spec.Startup)
}

func (p *process) started(ctx context.Context) {
	p.report.Started = true
	p.report.Ready = p.spec.Readiness == nil && p.spec.Role != channel.RoleInit
	p.publish()
	p.watch(ctx, readiness, p.spec.Readiness)
	p.watch(ctx, liveness, p.spec.Liveness)
}

func (p *process) watch(ctx context.Context, kind probeKind, spec *channel.Probe) {
	if spec == nil {
		return
	}
	if kind != readiness {
		ctx = p.untilEnding(ctx)
	}
	go p.runner.Watch(ctx, *spec, p.startedAt, func(v probe.Verdict) bool {
		select {
		case p.verdicts <- verdict{v, kind, spec.GraceSeconds}:
			return kind == readiness || !v.Failed && (kind == liveness || !v.Passed)
		case <-ctx.Done():
			return false
		}
	})
}

// untilEnding returns a context that advanceStop cancels, since only readiness is probed in an ending pod.
func (p *process) untilEnding(ctx context.Context) context.Context {
	p.endProbe()
	ctx, p.cancelProbe = context.WithCancel(ctx)
	return ctx
}

func (p *process) endProbe() {
	if p.cancelProbe != nil {
		p.cancelProbe()
	}
}

func (p *process) judge(ctx context.Context, v verdict) {
	if v.kind != readiness && (p.ending() || p.stopBegun) {
		return
	}
	switch v.Outcome {
	case probe.Failure:
		p.warn("Unhealthy", "%s probe failed: %s", v.kind, v.Message)
	case probe.Unknown:
		p.warn("Unhealthy", "%s probe errored: %s", v.kind, v.Message)
	case probe.Warning:
		p.warn("ProbeWarning", "%s probe warning: %s", v.kind, v.Message)
	}
	switch {
	case v.kind == readiness:
		if (v.Passed || v.Failed) && p.report.Ready != v.Passed {
			p.report.Ready = v.Passed
			p.publish()
		}
	case v.Failed:
		p.condemn(fmt.Sprintf("Container %s failed %s probe", p.spec.Name, strings.ToLower(string(v.kind))), v.grace)
	case v.Passed && v.kind == startup:
		p.started(ctx)
	}
}

func (p *process) condemn(why string, graceSeconds *int64) {
	grace := p.run.Grace
	if graceSeconds != nil {
		grace = local.Seconds(*graceSeconds)
	}
	p.failedKillAt = time.Now().Add(grace)
	p.event(channel.Event{Reason: "Killing", Message: why})
}

// advanceStop takes the steps of a stop that are due: preStop, the signal, SIGKILL. It returns when to look again.
func (p *process) advanceStop(ctx context.Context, now time.Time) time.Time {
	if p.ending() {
		p.endProbe()
	}
	condemned := !p.failedKillAt.IsZero()
	if !p.stopping && !condemned {
		return time.Time{}
	}
	deadline := p.killAt
	if condemned && (deadline.IsZero() || p.failedKillAt.Before(deadline)) {
		deadline = p.failedKillAt
	}
	if !p.stopBegun {
		p.stopBegun = true
		if now.Before(deadline) {
			p.preStop = p.startHook(ctx, p.spec.PreStop)
		}
	}
	if p.signalledAt.IsZero() {
		if due := p.preStop == nil && (p.maySignal || condemned); !due && now.Before(deadline) {
			return deadline
		}
		p.signalledAt = now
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
