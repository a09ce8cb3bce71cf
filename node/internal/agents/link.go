package agents

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/pause"
	"github.com/fargate-kubelet/fargate-kubelet/internal/podstate"
	"github.com/fargate-kubelet/fargate-kubelet/internal/redact"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
	"github.com/fargate-kubelet/fargate-kubelet/node/internal/kubeletapi/stats"
)

const (
	firstRedial = 20 * time.Millisecond
	lastRedial  = 5 * time.Second
	// An agent needs a moment to listen, so a failure is told of only when it lasts.
	quietFailure = 5 * time.Second
	silenceLimit = 3 * channel.Heartbeat
	writeTimeout = 30 * time.Second
	// sendBuffer bounds what the kernel holds for an agent that has stopped reading.
	sendBuffer = 256 << 10
)

// link is one task's channel. One goroutine dials and reads; the jobs have one only while they have work.
type link struct {
	*Links
	arn string
	ctx context.Context
	end context.CancelFunc
	// usage is kept apart from what is heard, since it must not wake the syncer.
	usage atomic.Pointer[stats.Sample]
	// handshakes has a slot for each stream that is being opened.
	handshakes chan struct{}
	// allowance outlasts a connection, so that an agent gains nothing by hanging up.
	allowance allowance
	// heardAt is when the last message came. It belongs to the goroutine that reads.
	heardAt time.Time

	// Each of these can wait without holding up the others.
	reports, orders, pushes, rotations job

	// agentRedacts is as the last report says. Until it does, secrets has what the task was given.
	agentRedacts atomic.Bool
	secrets      atomic.Pointer[redact.Set]
	// started says that the agent has had its pod, whatever it claims later.
	started atomic.Bool

	mu      sync.Mutex
	want    *intent.Link
	session *session
	// heard is the latest, and told what the syncer has.
	heard, told intent.Report
}

// session is one connection.
type session struct {
	conn net.Conn
	// writing is held for the whole of a message.
	writing sync.Mutex
	// heardSeq is the last report's. The link's lock guards it.
	heardSeq int64
	// toldSeq is that of the last report whose news the syncer has.
	toldSeq atomic.Int64

	// These belong to the orders job.
	acked, recorded  int64
	drained, deleted bool
	killAt           time.Time

	// These belong to the pushes job.
	hasPod  bool
	warning string

	// volumes is held from the look at a volume's stamp until the volume has been sent.
	volumes sync.Mutex
	stamps  map[string]string
}

func newLink(ls *Links, want *intent.Link) *link {
	l := &link{
		Links: ls, arn: want.ARN, want: want, heard: intent.Report{ARN: want.ARN}, told: intent.Report{ARN: want.ARN},
		handshakes: make(chan struct{}, maxHandshakes), allowance: newAllowance(), heardAt: time.Now().Add(-maxAge),
	}
	l.ctx, l.end = context.WithCancel(ls.ctx)
	l.reports.do, l.orders.do, l.pushes.do, l.rotations.do = l.passOn, l.sendOrders, l.push, l.rotate
	l.secrets.Store(new(redact.Set))
	return l
}

func (l *link) update(want *intent.Link) {
	l.mu.Lock()
	old := l.want
	l.want = want
	l.mu.Unlock()
	if want.Drain != old.Drain || !want.KillAt.Equal(old.KillAt) || want.Recorded != old.Recorded || deleted(want) != deleted(old) {
		l.orders.wake()
	}
	if want.Released != old.Released || !maps.Equal(want.Pod.Labels, old.Pod.Labels) || !sameAnnotations(want.Pod.Annotations, old.Pod.Annotations) {
		l.pushes.wake()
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

func (l *link) wanted() *intent.Link {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.want
}

// current returns a nil session while there is nobody to send to.
func (l *link) current() (*session, *intent.Link) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ctx.Err() != nil {
		return nil, l.want
	}
	return l.session, l.want
}

func (l *link) run() {
	defer l.pushes.close()
	defer l.rotations.close()
	failingSince, delay := time.Now(), firstRedial
	for l.ctx.Err() == nil {
		began := time.Now()
		conn, err := l.open()
		if err == nil {
			err = l.listen(conn)
			l.tell(func(r *intent.Report) { r.Connected = false })
			l.cfg.Log.Debug("lost the channel to a task", "task", l.arn, "error", err)
			if failingSince = time.Now(); time.Since(began) > lastRedial {
				delay = firstRedial
			}
		} else if time.Since(failingSince) >= quietFailure {
			problem := l.unreachable(err)
			l.tell(func(r *intent.Report) { r.Problem = problem })
		}
		_ = pause.For(l.ctx, delay)
		delay = min(2*delay, lastRedial)
	}
}

func (l *link) address() string {
	return net.JoinHostPort(l.wanted().Addresses[0], strconv.Itoa(int(l.cfg.Port)))
}

// open makes the control connection, to this very task and no other.
func (l *link) open() (net.Conn, error) {
	if err := l.dials.Wait(l.ctx); err != nil {
		return nil, err
	}
	conn, _, err := l.cfg.Key.Dial(l.ctx, l.address(), l.wanted().Owner.ClientToken())
	if err != nil {
		return nil, err
	}
	if secure, ok := conn.(*tls.Conn); ok {
		if tcp, ok := secure.NetConn().(*net.TCPConn); ok {
			_ = tcp.SetWriteBuffer(sendBuffer)
		}
	}
	if err := l.write(conn, channel.Open{Kind: channel.KindControl}); err != nil {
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
