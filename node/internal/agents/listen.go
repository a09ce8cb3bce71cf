package agents

import (
	"context"
	"errors"
	"io"
	"math"
	"net"
	"reflect"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// maxAge is the oldest that a change in a link's first report is taken to be.
const maxAge = time.Hour

// listen reads one connection until it fails.
func (l *link) listen(conn net.Conn) error {
	defer context.AfterFunc(l.ctx, func() { _ = conn.Close() })()
	defer func() {
		_ = conn.Close()
		l.mu.Lock()
		l.session = nil
		l.mu.Unlock()
	}()
	for first := true; ; {
		message, err := l.read(conn)
		if err != nil {
			return err
		}
		now, want := time.Now(), l.wanted()
		check := checker{link: want, now: now, hide: l.hider(message)}
		if message.Usage != nil {
			l.usage.Store(l.meter.Take(l.usage.Load(), check.usage(message.Usage), now))
		}
		for _, event := range message.Events {
			if check.admits(event) && l.allowance.allowEvent(event) {
				event.Message = check.text(event.Message)
				l.cfg.Announce(want.Owner.UID, event)
			}
		}
		if report := message.Report; report != nil {
			var opened *session
			if first {
				opened = &session{conn: conn, hasPod: report.HasPod, stamps: check.stamps(report.Stamps)}
			}
			l.noteRedaction(message.Redacted)
			l.takeReport(check.report(report), changeTime(message.Age, first, l.heardAt, now), opened)
			first = false
		}
		// Events can come ahead of a first report, whose news may be older than they are.
		if !first {
			l.heardAt = now
		}
	}
}

func (l *link) read(conn net.Conn) (channel.ToNode, error) {
	if err := errors.Join(l.allowance.messages.Wait(l.ctx), conn.SetReadDeadline(time.Now().Add(silenceLimit))); err != nil {
		return channel.ToNode{}, err
	}
	counted := &io.LimitedReader{R: conn, N: math.MaxInt64}
	message, err := channel.ReadFromAgent(counted)
	// A message that is not valid is paid for too.
	return message, errors.Join(err, l.allowance.bytes.WaitN(l.ctx, int(math.MaxInt64-counted.N)))
}

// changeTime dates a report's news, or returns zero. News is never older than the message before it.
func changeTime(age *time.Duration, first bool, previous, now time.Time) time.Time {
	switch {
	case age != nil:
		return now.Add(-min(max(*age, 0), now.Sub(previous)))
	case first:
		return time.Time{}
	}
	return now
}

// takeReport is given a session with the first report of a connection.
func (l *link) takeReport(report *channel.Report, changedAt time.Time, opened *session) {
	if report.HasPod {
		l.started.Store(true)
	}
	l.tell(func(r *intent.Report) {
		if opened != nil {
			l.session, r.Connected, r.Problem = opened, true, task.Problem{}
		}
		l.session.heardSeq = report.Seq
		untold := r.Agent != l.told.Agent
		if !untold && opened != nil {
			r.ChangedAt = time.Time{}
		}
		// Seq also rises for each volume written, which is no news to the syncer.
		if r.Agent != nil && r.Agent.HasPod == report.HasPod && reflect.DeepEqual(r.Agent.Containers, report.Containers) {
			return
		}
		if r.Agent = report; !untold || r.ChangedAt.IsZero() {
			r.ChangedAt = changedAt
		}
	})
	if opened != nil {
		l.orders.wake()
		l.pushes.wake()
		l.rotations.wake()
	}
}

// tell changes what has been heard, with the link's lock held, and has it passed on.
func (l *link) tell(change func(*intent.Report)) {
	l.mu.Lock()
	change(&l.heard)
	l.mu.Unlock()
	l.reports.wake()
}

// passOn gives the syncer the latest, and only then acknowledges it, since that lets a container exit.
func (l *link) passOn() {
	for paid := false; l.ctx.Err() == nil; paid = true {
		l.mu.Lock()
		heard, news, s, uid := l.heard, l.heard != l.told, l.session, l.want.Owner.UID
		if news && !paid {
			l.mu.Unlock()
			_ = l.allowance.reports.Wait(l.ctx)
			continue
		}
		var seq int64
		if l.told = heard; s != nil {
			seq = s.heardSeq
		}
		l.mu.Unlock()
		if news {
			l.cfg.Report(uid, heard)
		}
		if s != nil && s.toldSeq.Swap(seq) != seq {
			l.orders.wake()
		}
		return
	}
}
