package agents

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"math"
	"net"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/pause"
	"github.com/fargate-kubelet/fargate-kubelet/internal/podstate"
	"github.com/fargate-kubelet/fargate-kubelet/internal/redact"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
	"github.com/fargate-kubelet/fargate-kubelet/node/internal/agents/usage"
	"github.com/fargate-kubelet/fargate-kubelet/node/internal/discovery"
	"github.com/fargate-kubelet/fargate-kubelet/node/internal/worker"
)

const (
	firstRedial = 20 * time.Millisecond
	lastRedial  = 5 * time.Second
	// unreachableAfter is how long dials must fail before that is reported, since an agent needs a moment to listen.
	unreachableAfter = 5 * time.Second
	silenceLimit     = 3 * channel.Heartbeat
	writeTimeout     = 30 * time.Second
	// sendBuffer bounds what the kernel holds for an agent that has stopped reading.
	sendBuffer = 256 << 10
)

// agent is the node's end of the channel to one task's agent. One goroutine at a time
// dials or reads. Each of its workers has another only while it has work.
type agent struct {
	pool   *Pool
	pod    podRef
	arn    string
	ctx    context.Context
	cancel context.CancelFunc
	// early ends when ECS first shows the agent as running. Until then a failed dial means nothing.
	early    context.Context
	endEarly context.CancelFunc
	// usage is kept apart from the report, since a new sample must not wake the syncer.
	usage atomic.Pointer[usage.Sample]
	// handshakes has a slot for each stream that is being opened.
	handshakes chan struct{}
	// limits outlast a connection, so that an agent gains nothing by hanging up.
	limits rateLimits
	// receivedAt is when the last message came. It belongs to the goroutine that reads.
	receivedAt time.Time

	// The workers are separate, so that each can wait without holding up the others.
	reporter, stopper, pusher, rotator, renewer, announcer worker.Worker

	// redactsItself is what the agent's last report says. While it is false, secrets keeps the values that the task was sent.
	redactsItself atomic.Bool
	secrets       atomic.Pointer[redact.Set]
	// started says that the agent has had its pod, whatever it claims later.
	started atomic.Bool

	mu   sync.Mutex
	link *intent.Link
	// connection is nil until a connection has brought its first report.
	connection *connection
	// latest is the newest report, and forwarded the last that the syncer was given.
	latest, forwarded intent.Report
	// renewals names the containers that wait for a Renewal, oldest first.
	renewals []string
}

// connection is one control connection, with what has been sent on it.
type connection struct {
	conn net.Conn
	// revision is the launcher's.
	revision int
	// subscriber ends with the connection, and hasCluster says that the agent's pod has Services.
	subscriber *discovery.Subscriber
	hasCluster atomic.Bool
	// writing is held for the whole of a message.
	writing sync.Mutex
	// receivedSeq is the Seq of the last report. The agent's lock guards it.
	receivedSeq int64
	// forwardedSeq is the Seq of the last report whose changes the syncer has.
	forwardedSeq atomic.Int64

	// These belong to the agent's stopper.
	acked, recorded  int64
	drained, deleted bool
	killAt           time.Time
	stopped          []string

	// These belong to the agent's pusher.
	hasPod  bool
	warning string

	// stamps has the version of each volume that the task holds. Their lock is
	// held from the look at a volume's stamp until that volume has been sent.
	stampsMu sync.Mutex
	stamps   map[string]string
}

func newAgent(pool *Pool, uid types.UID, link *intent.Link) *agent {
	a := &agent{
		pool: pool, pod: podRef{link.Pod.Namespace, link.Pod.Name, uid}, arn: link.ARN, link: link,
		latest: intent.Report{ARN: link.ARN}, forwarded: intent.Report{ARN: link.ARN},
		handshakes: make(chan struct{}, maxHandshakes), limits: newRateLimits(), receivedAt: time.Now().Add(-maxAge),
	}
	a.ctx, a.cancel = context.WithCancel(pool.ctx)
	if a.early, a.endEarly = context.WithCancel(a.ctx); link.AgentRunning {
		a.endEarly()
	}
	a.reporter.Do, a.stopper.Do, a.pusher.Do, a.rotator.Do = a.forwardReport, a.sendStopAndAck, a.push, a.rotateTokens
	a.renewer.Do, a.announcer.Do = a.sendRenewals, a.announce
	a.secrets.Store(new(redact.Set))
	return a
}

// update wakes the workers that a new version of the link concerns.
func (a *agent) update(link *intent.Link) {
	a.mu.Lock()
	old := a.link
	a.link = link
	a.mu.Unlock()
	if link.AgentRunning {
		a.endEarly()
	}
	if link.Drain != old.Drain || !link.KillAt.Equal(old.KillAt) || link.Recorded != old.Recorded || deleted(link) != deleted(old) ||
		!slices.Equal(link.StopContainers, old.StopContainers) {
		a.stopper.Wake()
	}
	if link.Released != old.Released || !maps.Equal(link.Pod.Labels, old.Pod.Labels) || !sameAnnotations(link.Pod.Annotations, old.Pod.Annotations) {
		a.pusher.Wake()
	}
	if !maps.Equal(link.Pod.Labels, old.Pod.Labels) {
		a.announcer.Wake()
	}
}

// sameAnnotations ignores the node's own annotation, which changes with every write.
func sameAnnotations(a, b map[string]string) bool {
	for key, value := range a {
		if other, found := b[key]; key != podstate.Annotation && (!found || other != value) {
			return false
		}
	}
	return len(a) == len(b)
}

func (a *agent) newestLink() *intent.Link {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.link
}

// current returns a nil connection while there is none to send on.
func (a *agent) current() (*connection, *intent.Link) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.ctx.Err() != nil {
		return nil, a.link
	}
	return a.connection, a.link
}

// recordEvent drops the Events of a pod that was force-deleted, whose channel lasts until its task stops.
func (a *agent) recordEvent(event channel.Event) {
	if a.pool.exists(a.pod) {
		a.pool.cfg.RecordEvent(a.newestLink().Pod, event)
	}
}

// run keeps the channel open until the agent is cancelled. It dials from when there is an address, since ECS
// may show no container as running while the task is pending, and starts afresh when ECS does show the agent.
func (a *agent) run() { a.keepDialling(newRedial(a.early)) }

// redial paces a series of dials. The end of ctx ends the series, but leaves an open connection alone.
type redial struct {
	ctx          context.Context
	failingSince time.Time
	backoff      wait.Backoff
}

func newRedial(ctx context.Context) *redial {
	return &redial{ctx, time.Now(), wait.Backoff{Duration: firstRedial, Factor: 2, Cap: lastRedial, Steps: math.MaxInt}}
}

func (r *redial) pause() { _ = pause.For(r.ctx, r.backoff.Step()) }

// keepDialling returns once it has a connection, and is called again when that is lost.
func (a *agent) keepDialling(r *redial) {
	for a.ctx.Err() == nil {
		if r.ctx.Err() != nil {
			r = newRedial(a.ctx)
		}
		began := time.Now()
		conn, err := a.dial(r.ctx)
		if err == nil {
			a.receive(conn, func(err error) {
				a.changeReport(func(r *intent.Report) { r.Connected = false })
				a.pool.cfg.Log.Debug("lost the channel to a task", "task", a.arn, "error", err)
				if r.failingSince = time.Now(); time.Since(began) > lastRedial {
					r = newRedial(r.ctx)
				}
				r.pause()
				a.keepDialling(r)
			})
			return
		}
		if r.ctx != a.early && time.Since(r.failingSince) >= unreachableAfter {
			problem := a.unreachable(err)
			a.changeReport(func(r *intent.Report) { r.Problem = problem })
		}
		r.pause()
	}
	a.pusher.Close()
	a.rotator.Close()
}

func (a *agent) address() string {
	return net.JoinHostPort(a.newestLink().Addresses[0], strconv.Itoa(int(a.pool.cfg.Port)))
}

func (a *agent) dial(ctx context.Context) (net.Conn, error) {
	link := a.newestLink()
	return a.pool.dialControl(ctx, a.address(), link.Token(), a.pool.boundAs(link.Spare, link.Owner))
}

// dialControl makes a control connection. The handshake fails if another task has the address.
func (p *Pool) dialControl(ctx context.Context, address, token string, owner channel.Owner) (net.Conn, error) {
	if err := p.dials.Wait(ctx); err != nil {
		return nil, err
	}
	conn, _, err := p.cfg.Key.Dial(ctx, address, token)
	if err != nil {
		return nil, err
	}
	if secure, ok := conn.(*tls.Conn); ok {
		if tcp, ok := secure.NetConn().(*net.TCPConn); ok {
			_ = tcp.SetWriteBuffer(sendBuffer)
		}
	}
	if err := channel.Write(writer{ctx: ctx, conn: conn}, channel.Open{Kind: channel.KindControl, Revision: channel.Revision, Owner: owner}); err != nil {
		return nil, err
	}
	return conn, nil
}

// unreachable explains a failed dial. It leaves out what differs between tries, so that the pod's status is written once.
func (a *agent) unreachable(err error) task.Problem {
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
	return task.Problem{Reason: task.ReasonLauncherUnreachable, Message: fmt.Sprintf("The node cannot reach the task's launcher at %s: %s", a.address(), cause)}
}
