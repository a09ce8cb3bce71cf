package agents

import (
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

// lateStop is how long after the end of its grace period a running pod is still told of it.
const lateStop = 10 * time.Second

// sendOrders sends the short messages, which wait in no lane.
func (l *link) sendOrders() {
	s, want := l.current()
	if s == nil {
		return
	}
	message := channel.ToAgent{Stop: s.nextStop(want, l.started.Load(), time.Now())}
	if seq := s.toldSeq.Load(); seq != 0 && (seq != s.acked || want.Recorded > s.recorded) {
		s.acked, s.recorded = seq, max(s.recorded, want.Recorded)
		message.Ack, message.Recorded = seq, new(s.recorded)
	}
	if message.Stop != nil || message.Ack != 0 {
		// After a failure the next connection starts afresh.
		_ = l.send(s, message)
	}
}

func deleted(want *intent.Link) bool { return want.Pod.DeletionTimestamp != nil }

// nextStop returns the Stop that the agent has not had yet, or nil.
func (s *session) nextStop(want *intent.Link, started bool, now time.Time) *channel.Stop {
	// A node that was down until past the grace period leaves the pod its whole grace, as a kubelet does.
	late := started && s.killAt.IsZero() && now.Sub(want.KillAt) > lateStop
	sent := want.KillAt.Equal(s.killAt) && (s.drained || !want.Drain) && s.deleted == deleted(want)
	if want.KillAt.IsZero() || late || sent {
		return nil
	}
	s.killAt, s.drained, s.deleted = want.KillAt, want.Drain, deleted(want)
	return &channel.Stop{KillAfter: max(want.KillAt.Sub(now), 0), Now: want.Drain, Deleted: s.deleted}
}
