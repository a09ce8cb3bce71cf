package agents

import (
	"context"
	"errors"
	"io"
	"math"
	"net"
	"reflect"
	"slices"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// maxAge is the oldest that a change in an agent's first report is taken to be.
const maxAge = time.Hour

// receive reads one connection until it fails.
func (a *agent) receive(conn net.Conn) error {
	defer context.AfterFunc(a.ctx, func() { _ = conn.Close() })()
	c := &connection{conn: conn, subscriber: a.pool.cfg.Directory.NewSubscriber(a.pod.namespace, a.newestLink().Addresses, a.announcer.Wake)}
	defer func() {
		_ = conn.Close()
		c.subscriber.Close()
		a.mu.Lock()
		a.connection = nil
		a.mu.Unlock()
	}()
	for first := true; ; {
		message, err := a.read(conn)
		if err != nil {
			return err
		}
		now, link := time.Now(), a.newestLink()
		sanitize := sanitizer{link: link, now: now, hide: a.redactor(message)}
		if message.Usage != nil {
			a.usage.Store(a.pool.meter.Take(a.usage.Load(), sanitize.usage(message.Usage), now))
		}
		for _, event := range message.Events {
			if sanitize.admits(event) && a.limits.allowEvent(event) {
				event.Message = sanitize.text(event.Message)
				a.recordEvent(event)
			}
		}
		for _, name := range message.Renew {
			if sanitize.inTask(name) {
				a.queueRenewal(name)
			}
		}
		if message.Interest != nil {
			c.subscriber.Take(message.Interest)
		}
		if report := message.Report; report != nil {
			var opened *connection
			if first {
				opened, c.revision, c.hasPod, c.stamps = c, report.Revision, report.HasPod, sanitize.stamps(report.Stamps)
			}
			if report.HasCluster {
				a.beginServices(c)
			}
			a.noteRedaction(message.Redacted)
			a.takeReport(sanitize.report(report), changeTime(message.Age, first, a.receivedAt, now), opened)
			first = false
		}
		// Events can come ahead of the first report, whose changes may be older than they are.
		if !first {
			a.receivedAt = now
		}
	}
}

func (a *agent) read(conn net.Conn) (channel.ToNode, error) {
	if err := errors.Join(a.limits.messages.Wait(a.ctx), conn.SetReadDeadline(time.Now().Add(silenceLimit))); err != nil {
		return channel.ToNode{}, err
	}
	counted := &io.LimitedReader{R: conn, N: math.MaxInt64}
	message, err := channel.ReadFromAgent(counted)
	// A message that is not valid counts against the limit too.
	return message, errors.Join(err, a.limits.bytes.WaitN(a.ctx, int(math.MaxInt64-counted.N)))
}

// changeTime returns when the changes in a report happened, or zero if that is unknown. It is never before the previous message.
func changeTime(age *time.Duration, first bool, previous, now time.Time) time.Time {
	switch {
	case age != nil:
		return now.Add(-min(max(*age, 0), now.Sub(previous)))
	case first:
		return time.Time{}
	}
	return now
}

// takeReport makes a sanitized report the latest. Only a connection's first report comes with opened set.
func (a *agent) takeReport(report *channel.Report, changedAt time.Time, opened *connection) {
	if report.HasPod {
		a.started.Store(true)
	}
	a.changeReport(func(r *intent.Report) {
		if opened != nil {
			a.connection, r.Connected, r.Problem = opened, true, task.Problem{}
		}
		a.connection.receivedSeq = report.Seq
		// ChangedAt dates the oldest change that the syncer has yet to be given.
		pending := r.Agent != a.forwarded.Agent
		if !pending && opened != nil {
			r.ChangedAt = time.Time{}
		}
		// Seq also rises for each volume written, which does not concern the syncer.
		if r.Agent != nil && r.Agent.HasPod == report.HasPod && slices.Equal(r.Agent.Present, report.Present) &&
			reflect.DeepEqual(r.Agent.Containers, report.Containers) {
			return
		}
		if r.Agent = report; !pending || r.ChangedAt.IsZero() {
			r.ChangedAt = changedAt
		}
	})
	if opened != nil {
		a.stopper.Wake()
		a.pusher.Wake()
		a.rotator.Wake()
		a.renewer.Wake()
		a.announcer.Wake()
	}
}

// changeReport changes the latest report, with the agent's lock held, and has it forwarded.
func (a *agent) changeReport(change func(*intent.Report)) {
	a.mu.Lock()
	change(&a.latest)
	a.mu.Unlock()
	a.reporter.Wake()
}

// forwardReport gives the syncer the latest report. Only then is it acknowledged, since an Ack lets a container exit.
func (a *agent) forwardReport() {
	a.mu.Lock()
	changed := a.latest != a.forwarded
	if changed {
		// The changes that come during this wait go in the same report.
		a.mu.Unlock()
		_ = a.limits.reports.Wait(a.ctx)
		a.mu.Lock()
		changed = a.latest != a.forwarded
	}
	report, c := a.latest, a.connection
	a.forwarded = report
	var seq int64
	if c != nil {
		seq = c.receivedSeq
	}
	a.mu.Unlock()
	if a.ctx.Err() != nil {
		return
	}
	if changed {
		a.pool.keepReport(a, report)
		a.pool.cfg.Report(a.pod.uid, report)
	}
	if c != nil && c.forwardedSeq.Swap(seq) != seq {
		a.stopper.Wake()
	}
}
