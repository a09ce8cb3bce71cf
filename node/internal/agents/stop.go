package agents

import (
	"slices"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

// lateStop is how long after the end of its grace period a running pod is still sent a Stop.
const lateStop = 10 * time.Second

// sendStopAndAck sends whichever stops and acknowledgement are due. They are short, and so need no permit.
func (a *agent) sendStopAndAck() {
	c, link := a.current()
	if c == nil {
		return
	}
	message := channel.ToAgent{Stop: c.nextStop(link, a.started.Load(), time.Now())}
	if !slices.Equal(link.StopContainers, c.stopped) {
		c.stopped, message.StopContainers = link.StopContainers, link.StopContainers
	}
	if seq := c.forwardedSeq.Load(); seq != 0 && (seq != c.acked || link.Recorded > c.recorded) {
		c.acked, c.recorded = seq, max(c.recorded, link.Recorded)
		message.Ack, message.Recorded = seq, new(c.recorded)
	}
	if message.Stop != nil || len(message.StopContainers) > 0 || message.Ack != 0 {
		// After a failure the next connection starts afresh.
		_ = a.send(c, message)
	}
}

func deleted(link *intent.Link) bool { return link.Pod.DeletionTimestamp != nil }

// nextStop returns the Stop that the agent has not had yet, or nil.
func (c *connection) nextStop(link *intent.Link, started bool, now time.Time) *channel.Stop {
	// A node that was down until past the grace period leaves the pod its whole grace, as a kubelet does.
	late := started && c.killAt.IsZero() && now.Sub(link.KillAt) > lateStop
	sent := link.KillAt.Equal(c.killAt) && (c.drained || !link.Drain) && c.deleted == deleted(link)
	if link.KillAt.IsZero() || late || sent {
		return nil
	}
	c.killAt, c.drained, c.deleted = link.KillAt, link.Drain, deleted(link)
	return &channel.Stop{KillAfter: max(link.KillAt.Sub(now), 0), Now: link.Drain, Deleted: c.deleted}
}
