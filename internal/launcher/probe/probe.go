// Package probe runs probes and lifecycle hooks by the kubelet's rules.
package probe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/local"
	"github.com/fargate-kubelet/fargate-kubelet/internal/pause"
)

// Outcome is how one run of a probe went.
type Outcome int

// The outcomes. Warning counts as a success. Unknown means that the probe could not be run, and counts as neither.
const (
	Success Outcome = iota
	Warning
	Failure
	Unknown
)

// Result has a message unless it is a Success.
type Result struct {
	Outcome Outcome
	Message string
}

func failure(format string, args ...any) Result { return Result{Failure, fmt.Sprintf(format, args...)} }

// Runner acts on one container.
type Runner struct {
	// Address is the default host.
	Address string
	// Exec runs a command in the container until it exits or ctx ends.
	Exec func(ctx context.Context, argv []string) (code int, output string, err error)
	// Warn, if set, records an Event about a hook that succeeded. It is called on the hook's goroutine.
	Warn func(reason, message string)
}

func (r Runner) address(e channel.Endpoint) string {
	return net.JoinHostPort(cmp.Or(e.Host, r.Address), strconv.Itoa(int(e.Port)))
}

// Probe runs a probe once.
func (r Runner) Probe(ctx context.Context, a channel.Action, timeout time.Duration) Result {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	switch {
	case len(a.Exec) > 0:
		code, output, err := r.Exec(ctx, a.Exec)
		switch {
		case errors.Is(err, context.DeadlineExceeded):
			return failure("command timed out: %q timed out after %s", strings.Join(a.Exec, " "), timeout)
		case err != nil:
			return Result{Unknown, err.Error()}
		case code != 0:
			return Result{Failure, output}
		}
		return Result{}
	case a.HTTP != nil:
		return r.probeHTTP(ctx, a.HTTP)
	case a.GRPC != nil:
		return r.probeGRPC(ctx, a.GRPC)
	case a.TCP != nil:
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", r.address(*a.TCP))
		if err != nil {
			return failure("%v", err)
		}
		_ = conn.Close()
		return Result{}
	}
	return Result{Unknown, "the launcher does not know this kind of probe"}
}

// Hook runs a postStart or preStop hook.
func (r Runner) Hook(ctx context.Context, a channel.Action) error {
	switch {
	case len(a.Exec) > 0:
		code, output, err := r.Exec(ctx, a.Exec)
		if err == nil && code != 0 {
			return fmt.Errorf("command exited with %d: %s", code, output)
		}
		return err
	case a.HTTP != nil:
		return r.hookHTTP(ctx, *a.HTTP)
	case a.SleepSeconds != nil:
		return pause.For(ctx, local.Seconds(*a.SleepSeconds))
	}
	return errors.New("a hook must be exec, httpGet or sleep")
}

// Evaluation is a Result, held against the probe's thresholds.
type Evaluation struct {
	Result
	// Passed or Failed is set once enough results in a row have agreed.
	Passed, Failed bool
}

// Watch probes a container that started at the given time, until ctx ends or each returns false.
func (r Runner) Watch(ctx context.Context, p channel.Probe, started time.Time, each func(Evaluation) bool) {
	if pause.For(ctx, time.Until(started.Add(local.Seconds(int64(p.DelaySeconds))))) != nil {
		return
	}
	period := time.NewTicker(local.Seconds(int64(max(p.PeriodSeconds, 1))))
	defer period.Stop()
	var run streak
	for {
		result := r.Probe(ctx, p.Action, local.Seconds(int64(max(p.TimeoutSeconds, 1))))
		if ctx.Err() != nil || !each(run.add(result, p)) {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-period.C:
		}
	}
}

// streak counts the latest results that agree.
type streak struct{ successes, failures int32 }

func (s *streak) add(result Result, p channel.Probe) Evaluation {
	switch result.Outcome {
	case Unknown:
		return Evaluation{Result: result}
	case Failure:
		*s = streak{failures: s.failures + 1}
		return Evaluation{Result: result, Failed: s.failures >= p.Failures}
	}
	*s = streak{successes: s.successes + 1}
	return Evaluation{Result: result, Passed: s.successes >= p.Successes}
}
