package driver

import (
	"context"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/infra"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
	"github.com/fargate-kubelet/fargate-kubelet/syncer/internal/decide"
	"github.com/fargate-kubelet/fargate-kubelet/syncer/internal/ledger"
)

// startLaunch gives a launch a goroutine of its own, so that a pod which waits for its
// task definition holds up no other. A pod has at most one. The caller holds the lock.
func (d *Driver) startLaunch(ctx context.Context, permit *ledger.LaunchPermit) {
	wanted, revoke := context.WithCancel(ctx)
	permit.OnRevoke = revoke
	d.Scheduler.Go(func() {
		defer revoke()
		d.launch(ctx, wanted, permit)
	})
}

// launch prepares one RunTask call and sends it. The context wanted ends when the permit
// is revoked, which cuts short every step but the call itself: its answer must be heard.
func (d *Driver) launch(ctx, wanted context.Context, permit *ledger.LaunchPermit) {
	send, problem := d.Launcher.Prepare(wanted, permit.Request)
	if wanted.Err() != nil {
		return
	}
	if problem != nil {
		d.Locked(func(now time.Time) { d.Ledger.NotSent(permit, *problem, now) })
		d.reportLaunch(permit, task.LaunchResult{Outcome: task.Rejected, Problem: *problem})
		return
	}
	if d.claim(permit) || d.awaitTurn(wanted) != nil {
		return
	}
	var allowed bool
	d.Locked(func(time.Time) { allowed = d.Ledger.BeginSend(permit) })
	if !allowed {
		return
	}
	result := send(ctx)
	if ctx.Err() != nil {
		return
	}
	d.Locked(func(now time.Time) {
		d.Pace.Record(result, now)
		d.Ledger.SendAnswered(permit, result, now)
	})
	d.reportLaunch(permit, result)
}

// awaitTurn waits for a pod's turn to launch, and has spares yield meanwhile.
func (d *Driver) awaitTurn(ctx context.Context) error {
	d.awaitingTurn.Add(1)
	defer d.awaitingTurn.Add(-1)
	return d.Scheduler.AwaitLaunchTurn(ctx)
}

func (d *Driver) reportLaunch(permit *ledger.LaunchPermit, result task.LaunchResult) {
	log := d.Log.With("pod", podName(permit.Request.Pod), "attempt", permit.Request.Owner.Attempt)
	if result.Outcome == task.Launched {
		d.Metrics.Launches.WithLabelValues("launched").Inc()
		log.Info("launched task", "task", result.ARN)
		return
	}
	d.Metrics.Launches.WithLabelValues(result.Problem.Reason).Inc()
	log.Warn("launch failed; the pod waits", "reason", result.Problem.Reason, "message", result.Problem.Message)
}

// stop makes one StopTask call. If it fails, a later sync asks for another.
func (d *Driver) stop(ctx context.Context, plan *ledger.Plan, stop decide.Stop) {
	reply, err := d.ECS.Stop(ctx, stop.ARN, stop.Cause.Reason())
	if ctx.Err() != nil {
		return
	}
	d.Locked(func(now time.Time) { d.Ledger.StopAnswered(plan.UID, stop.ARN, reply, now) })

	log := d.Log.With("pod", podName(plan.Pod), "uid", plan.UID, "task", stop.ARN, "cause", stop.Cause)
	if err != nil {
		log.Warn("cannot stop task; trying again", "error", err)
		d.Record(plan.Pod, decide.Warning("FailedKillPod", "Cannot stop the pod's task: "+infra.Explain(err).Message))
	} else if reply != nil {
		log.Info("stopped task")
		d.Metrics.TasksStopped.WithLabelValues(string(stop.Cause)).Inc()
	}
}
