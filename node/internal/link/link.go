package link

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/fargate-kubelet/fargate-kubelet/internal/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/pause"
	"github.com/fargate-kubelet/fargate-kubelet/internal/podstate"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
	"github.com/fargate-kubelet/fargate-kubelet/node/internal/stats"
)

const (
	firstRedial = 20 * time.Millisecond
	lastRedial  = 5 * time.Second
	// An agent needs a moment to listen, so a failure is told of only when it lasts.
	quietFailure = 5 * time.Second
	silenceLimit = 3 * channel.Heartbeat
	writeTimeout = 30 * time.Second
	// Each report can cost a status write, and a task is not trusted to be sparing.
	messagesPerSecond = 20
	messageBurst      = 100
)

// link is one task's channel. One goroutine dials and reads; another runs only while there is something to send.
type link struct {
	*Links
	arn string
	ctx context.Context
	end context.CancelFunc
	// usage is kept apart from what is heard, since it must not wake the syncer.
	usage atomic.Pointer[stats.Sample]
	// handshakes has a slot for each stream that is being opened.
	handshakes chan struct{}

	mu      sync.Mutex
	want    *task.Link
	session *session
	heard   task.Report
	// pushing is set while a goroutine sends, and dirty when it must look again.
	pushing, dirty bool
	timer          *time.Timer
	// secrets are values that the running containers may have, and the Secrets no longer.
	secrets []string
}

// session is one connection. Its other fields belong to the goroutine that sends.
type session struct {
	conn    net.Conn
	hasPod  bool
	stamps  map[string]string
	drained bool
	killAt  time.Time
	warning string
}

func start(ls *Links, want *task.Link) *link {
	l := &link{Links: ls, arn: want.ARN, want: want, heard: task.Report{ARN: want.ARN}, handshakes: make(chan struct{}, maxHandshakes)}
	l.ctx, l.end = context.WithCancel(ls.ctx)
	go l.run()
	return l
}

func (l *link) update(want *task.Link) {
	l.mu.Lock()
	old := l.want
	l.want = want
	l.mu.Unlock()
	if want.Released != old.Released || want.Drain != old.Drain || !want.KillAt.Equal(old.KillAt) ||
		!maps.Equal(want.Pod.Labels, old.Pod.Labels) || !sameAnnotations(want.Pod.Annotations, old.Pod.Annotations) {
		l.pushSoon()
	}
}

// sameAnnotations passes over the node's own, which changes with every write.
func sameAnnotations(a, b map[string]string) bool {
	for key, value := range a {
		if other, found := b[key]; key != podstate.Annotation && (!found || other != value) {
			return false
		}
	}
	return len(a) == len(b)
}

func (l *link) wanted() *task.Link {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.want
}

// tell passes on a change in what has been heard. The lock keeps reports in order, so change must not take it.
func (l *link) tell(change func(*task.Report)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	before := l.heard
	if change(&l.heard); l.heard != before && l.ctx.Err() == nil {
		l.cfg.Report(l.want.Owner.UID, l.heard)
	}
}

func (l *link) run() {
	defer l.wakeAt(time.Time{})
	failingSince, delay := time.Now(), firstRedial
	for l.ctx.Err() == nil {
		began := time.Now()
		conn, err := l.open(l.ctx, channel.KindControl)
		if err == nil {
			err = l.listen(conn)
			l.tell(func(r *task.Report) { r.Connected = false })
			l.cfg.Log.Debug("lost the channel to a task", "task", l.arn, "error", err)
			if failingSince = time.Now(); time.Since(began) > lastRedial {
				delay = firstRedial
			}
		} else if time.Since(failingSince) >= quietFailure {
			problem := l.unreachable(err)
			l.tell(func(r *task.Report) { r.Problem = problem })
		}
		_ = pause.For(l.ctx, delay)
		delay = min(2*delay, lastRedial)
	}
}

func (l *link) address() string {
	return net.JoinHostPort(l.wanted().Addresses[0], strconv.Itoa(int(l.cfg.Port)))
}

// open makes a connection of one kind, to this very task and no other.
func (l *link) open(ctx context.Context, kind string) (net.Conn, error) {
	if err := l.dials.Wait(ctx); err != nil {
		return nil, err
	}
	conn, _, err := l.cfg.Key.Dial(ctx, l.address(), l.wanted().Owner.ClientToken())
	if err != nil {
		return nil, err
	}
	if err := l.write(conn, channel.Open{Kind: kind}); err != nil {
		return nil, err
	}
	return conn, nil
}

// unreachable leaves out what differs between tries, so that the status is written once.
func (l *link) unreachable(err error) task.Problem {
	cause := "no answer; the tasks' security group must admit the node on that port"
	network, isNetwork := errors.AsType[*net.OpError](err)
	switch {
	case errors.Is(err, channel.ErrWrongTask):
		cause = err.Error()
	case isNetwork && network.Op == "remote error":
		cause = "it does not accept the node's key, which has changed since the launch"
	case isNetwork && !network.Timeout() && !errors.Is(err, net.ErrClosed):
		cause = network.Err.Error()
	}
	return task.Problem{Reason: task.ReasonLauncherUnreachable, Message: fmt.Sprintf("The node cannot reach the task's launcher at %s: %s", l.address(), cause)}
}

// listen reads one connection until it fails.
func (l *link) listen(conn net.Conn) error {
	defer context.AfterFunc(l.ctx, func() { _ = conn.Close() })()
	defer func() {
		_ = conn.Close()
		l.mu.Lock()
		l.session = nil
		l.mu.Unlock()
	}()
	messages := rate.NewLimiter(messagesPerSecond, messageBurst)
	for first := true; ; {
		var message channel.ToNode
		if err := errors.Join(messages.Wait(l.ctx), conn.SetReadDeadline(time.Now().Add(silenceLimit))); err != nil {
			return err
		}
		if err := channel.Read(conn, channel.MaxToNode, &message); err != nil {
			return err
		}
		if message.Usage != nil {
			l.usage.Store(l.meter.Take(l.usage.Load(), message.Usage, time.Now()))
		}
		l.redact(&message)
		for _, event := range message.Events {
			l.cfg.Announce(l.wanted().Owner.UID, event)
		}
		if message.Report != nil {
			if err := l.takeReport(conn, message.Report, first); err != nil {
				return err
			}
			first = false
		}
	}
}

func (l *link) takeReport(conn net.Conn, report *channel.Report, first bool) error {
	stamps := report.Stamps
	report.Stamps = nil
	l.tell(func(r *task.Report) {
		r.Connected, r.Agent = true, report
		if first {
			r.Problem = task.Problem{}
			l.session = &session{conn: conn, hasPod: report.HasPod, stamps: stamps}
		}
	})
	if first {
		l.pushSoon()
	}
	return l.write(conn, channel.ToAgent{Ack: report.Seq})
}
