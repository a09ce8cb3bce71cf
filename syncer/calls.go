package syncer

import (
	"context"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/infra"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
	"github.com/fargate-kubelet/fargate-kubelet/syncer/internal/decide"
	"github.com/fargate-kubelet/fargate-kubelet/syncer/internal/ledger"
)

const (
	// Stops share AWS's bucket with launches, so only a few queue for it at a time.
	concurrentStops = 16
	// Fargate's bucket holds one second of launches. Half leaves room for uneven arrival.
	burstSeconds = 0.5
)

// startLaunch gives a permit a goroutine of its own, so that a pod which waits for
// its task definition holds up no other. A pod has at most one. The caller holds s.mu.
func (s *Syncer) startLaunch(ctx context.Context, permit *ledger.LaunchPermit) {
	wanted, revoke := context.WithCancel(ctx)
	permit.OnRevoke = revoke
	s.calls.Go(func() {
		defer revoke()
		send, problem := s.launcher.Prepare(wanted, permit.Request)
		if wanted.Err() != nil {
			return
		}
		if problem != nil {
			s.locked(func(now time.Time) { s.ledger.NotSent(permit, *problem, now) })
			s.reportLaunch(permit, task.LaunchResult{Outcome: task.Rejected, Problem: *problem})
			return
		}
		select {
		case <-s.turns:
			s.send(ctx, permit, send)
		case <-wanted.Done():
		}
	})
}

func (s *Syncer) send(ctx context.Context, permit *ledger.LaunchPermit, send func(context.Context) task.LaunchResult) {
	var allowed bool
	s.locked(func(time.Time) { allowed = s.ledger.BeginSend(permit) })
	if !allowed {
		return
	}
	result := send(ctx)
	if ctx.Err() != nil {
		return
	}
	s.locked(func(now time.Time) {
		s.pace.Record(result, now)
		s.ledger.SendAnswered(permit, result, now)
	})
	s.reportLaunch(permit, result)
}

func (s *Syncer) reportLaunch(permit *ledger.LaunchPermit, result task.LaunchResult) {
	log := s.cfg.Log.With("pod", podName(permit.Request.Pod), "attempt", permit.Request.Owner.Attempt)
	if result.Outcome == task.Launched {
		s.cfg.Metrics.Launches.WithLabelValues("launched").Inc()
		log.Info("launched task", "task", result.ARN)
		return
	}
	s.cfg.Metrics.Launches.WithLabelValues(result.Problem.Reason).Inc()
	log.Warn("launch failed; the pod waits", "reason", result.Problem.Reason, "message", result.Problem.Message)
}

// paceLaunches hands out turns at the rate that the account's refusals allow.
func (s *Syncer) paceLaunches(ctx context.Context) {
	fullBurst := max(1, int(s.cfg.LaunchRate*burstSeconds))
	limiter := rate.NewLimiter(rate.Limit(s.cfg.LaunchRate), fullBurst)
	for limiter.Wait(ctx) == nil {
		s.traffic.giveWay(ctx, writesHoldingLaunches)
		select {
		case s.turns <- struct{}{}:
		case <-ctx.Done():
			return
		}
		var allowed float64
		s.locked(func(now time.Time) { allowed = s.pace.Rate(now) })
		limiter.SetLimit(rate.Limit(allowed))
		limiter.SetBurst(max(1, int(allowed*burstSeconds)))
	}
}

func (s *Syncer) stop(ctx context.Context, plan *ledger.Plan, stop decide.Stop) {
	select {
	case s.stopSlots <- struct{}{}:
		defer func() { <-s.stopSlots }()
	case <-ctx.Done():
		return
	}
	reply, err := s.cfg.ECS.Stop(ctx, stop.ARN, stop.Cause.Reason())
	if ctx.Err() != nil {
		return
	}
	s.locked(func(now time.Time) { s.ledger.StopAnswered(plan.UID, stop.ARN, reply, now) })

	log := s.cfg.Log.With("pod", podName(plan.Pod), "uid", plan.UID, "task", stop.ARN, "cause", stop.Cause)
	if err != nil {
		log.Warn("cannot stop task; trying again", "error", err)
		s.recorder.record(plan.Pod, []decide.Event{{
			Type: corev1.EventTypeWarning, Reason: "FailedKillPod", Message: "Cannot stop the pod's task: " + infra.Explain(err).Message,
		}})
	} else if reply != nil {
		log.Info("stopped task")
		s.cfg.Metrics.TasksStopped.WithLabelValues(string(stop.Cause)).Inc()
	}
}
