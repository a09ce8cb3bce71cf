package syncer

import (
	"context"
	"log/slog"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/syncer/internal/ledger"
)

const reportEvery = time.Second

// reportForever keeps the gauges current. A replica that no longer leads reports nothing.
func (s *Syncer) reportForever(ctx context.Context) {
	m := s.cfg.Metrics
	m.ReconcileInterval.Set(s.cfg.ReconcileInterval.Seconds())
	reasons := map[string]bool{}
	lastFault := ""
	every(ctx, reportEvery, func() {
		var counts ledger.Counts
		var fault string
		s.locked(func(now time.Time) {
			counts, fault = s.ledger.Counts(now), s.ledger.EventPathFault(now)
			m.LaunchRate.Set(s.pace.Rate(now))
		})
		m.OldestUnapplied.Set(counts.OldestChange.Seconds())
		m.ChannelsLost.Set(float64(counts.ChannelsLost))
		m.PodsRefused.WithLabelValues("size").Set(float64(counts.TooLarge))
		m.PodsRefused.WithLabelValues("other").Set(float64(counts.Refused))
		for _, phase := range []corev1.PodPhase{corev1.PodPending, corev1.PodRunning, corev1.PodSucceeded, corev1.PodFailed} {
			m.Pods.WithLabelValues(string(phase)).Set(float64(counts.Phases[phase]))
		}
		for reason := range counts.Waiting {
			reasons[reason] = true
		}
		for reason := range reasons {
			m.PodsWaiting.WithLabelValues(reason).Set(float64(counts.Waiting[reason]))
		}

		switch fault {
		case lastFault:
		case "":
			m.EventPathBroken.Set(0)
			s.cfg.Log.Info("events flow again")
		default:
			m.EventPathBroken.Set(1)
			s.cfg.Log.Error("the event path is broken; reconciling every few seconds", "cause", fault)
		}
		lastFault = fault
	})
	m.Pods.Reset()
	m.PodsWaiting.Reset()
	m.OldestUnapplied.Set(0)
	m.ChannelsLost.Set(0)
	m.PodsRefused.Reset()
	m.EventPathBroken.Set(0)
	m.LaunchRate.Set(0)
}

func (s *Syncer) logWrite(ctx context.Context, before, after *corev1.Pod) {
	level := slog.LevelDebug
	if before.Status.Phase != after.Status.Phase {
		level = slog.LevelInfo
	}
	if s.cfg.Log.Enabled(ctx, level) {
		s.cfg.Log.Log(ctx, level, "wrote pod status", "pod", podName(after), "phase", after.Status.Phase, "reason", after.Status.Reason)
	}
}

func podName(pod *corev1.Pod) string {
	if pod == nil {
		return ""
	}
	return pod.Namespace + "/" + pod.Name
}
