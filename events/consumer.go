// Package events reads ECS task events from SQS and hands them on as
// snapshots. A message is deleted only once its snapshot has been dealt with.
package events

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/fargate-kubelet/fargate-kubelet/infra"
	"github.com/fargate-kubelet/fargate-kubelet/internal/metrics"
	"github.com/fargate-kubelet/fargate-kubelet/internal/pause"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

const (
	// Steady receivers always poll. Spare ones join while there is a backlog.
	steadyReceivers = 4
	spareReceivers  = 12
	// A single broken connection is not reported as an outage.
	failuresUntilUnreachable = 3
)

// receiveBackoff waits 50 to 100 ms after the first failure, and 2.5 to 5 s in the end.
var receiveBackoff = wait.Backoff{Duration: 50 * time.Millisecond, Factor: 2, Jitter: 1, Cap: 2500 * time.Millisecond, Steps: math.MaxInt}

// Sink takes the snapshots. Its methods are called from many goroutines.
type Sink interface {
	// Offer hands over one snapshot and calls done exactly once: with
	// EventApplied or EventRefused once a sync that included it has finished,
	// or else with EventStale or EventForeign. done never blocks, and may be
	// called before Offer returns or under a lock. During an API server outage
	// it is simply late; at shutdown it may never come.
	Offer(s task.Snapshot, done func(metrics.EventOutcome))
	// QueueReachable is called with whether receives work, at least at each change.
	QueueReachable(ok bool)
}

// Config is what Run needs. Every field is required.
type Config struct {
	Queue   *infra.Queue
	Sink    Sink
	Metrics *metrics.Set
	Log     *slog.Logger
}

type limits struct {
	// held bounds the messages received and not yet deleted. Receiving pauses there.
	held int
	// visibility is short, so that a killed process hides little for long.
	visibility time.Duration
	// flush bounds the deletes and releases of a clean stop.
	flush time.Duration
}

var defaultLimits = limits{held: 25_000, visibility: 20 * time.Second, flush: time.Second}

type consumer struct {
	Config
	limits limits
	held   *heldSet
	// backlog wakes a spare receiver.
	backlog chan struct{}
	// A flood of failures must not flood the log; the metrics count them all.
	badMessageLogs, queueLogs *rate.Limiter

	healthMu  sync.Mutex
	failures  int
	reachable bool
}

// Run consumes the queue until ctx ends, and then returns nil. It outlasts any
// failure of the queue.
func Run(ctx context.Context, cfg Config) error {
	return run(ctx, cfg, defaultLimits)
}

func run(ctx context.Context, cfg Config, limits limits) error {
	if cfg.Queue == nil || cfg.Sink == nil || cfg.Metrics == nil || cfg.Log == nil {
		return errors.New("events.Config needs Queue, Sink, Metrics and Log")
	}
	c := &consumer{
		Config:         cfg,
		limits:         limits,
		held:           newHeldSet(limits.held, cfg.Metrics.EventsInFlight),
		backlog:        make(chan struct{}),
		badMessageLogs: rate.NewLimiter(1, 100),
		queueLogs:      rate.NewLimiter(rate.Every(10*time.Second), 3),
	}
	var loops sync.WaitGroup
	for range steadyReceivers {
		loops.Go(func() { c.receiveSteadily(ctx) })
	}
	for range spareReceivers {
		loops.Go(func() { c.receiveBacklogs(ctx) })
	}
	loops.Go(func() { c.deleteFinished(ctx) })
	loops.Go(func() { wait.NonSlidingUntilWithContext(ctx, c.extendExpiring, limits.visibility/20) })
	loops.Wait()
	c.flush(ctx)
	return nil
}

func (c *consumer) receiveSteadily(ctx context.Context) {
	backoff := receiveBackoff
	for ctx.Err() == nil {
		if _, ok := c.receive(ctx); ok {
			backoff = receiveBackoff
		} else {
			_ = pause.For(ctx, backoff.Step())
		}
	}
}

func (c *consumer) receiveBacklogs(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-c.backlog:
		}
		for more := true; more; {
			more, _ = c.receive(ctx)
		}
	}
}

// receive polls once, and says whether more messages seem to be waiting.
func (c *consumer) receive(ctx context.Context) (more, ok bool) {
	if c.held.reserve(ctx, infra.QueueBatch) != nil {
		return false, false
	}
	messages, err := c.Queue.Receive(ctx, c.limits.visibility)
	room := infra.QueueBatch
	defer func() { c.held.unreserve(room) }()
	if err == nil || ctx.Err() == nil {
		c.noteHealth(err)
	}
	// A long poll returns at the first message, so a second one shows that messages were waiting.
	if more = len(messages) > 1; more {
		select {
		case c.backlog <- struct{}{}:
		default:
		}
	}
	hiddenUntil := time.Now().Add(c.limits.visibility)
	for _, message := range messages {
		if room > 0 && c.handle(message, hiddenUntil) {
			room--
		}
	}
	return more, err == nil
}

// handle reports whether the message took one of the places that were reserved in the held set.
func (c *consumer) handle(message infra.Message, hiddenUntil time.Time) bool {
	snapshot, err := decode(message.Body)
	otherType := errors.Is(err, errOtherType)
	if err != nil && !otherType {
		c.leave(message, err)
		return false
	}
	held, isNew := c.held.add(message, hiddenUntil)
	if !isNew {
		c.Metrics.CountEvent(metrics.EventStale)
		return false
	}
	done := func(outcome metrics.EventOutcome) {
		if c.held.finish(held) {
			c.Metrics.CountEvent(outcome)
		}
	}
	if otherType {
		done(metrics.EventIgnored)
	} else {
		c.Sink.Offer(snapshot, done)
	}
	return true
}

// leave counts and logs a message that cannot be read. It stays in the queue until SQS moves it to the dead-letter queue.
func (c *consumer) leave(message infra.Message, cause error) {
	outcome := metrics.EventMalformed
	if errors.Is(cause, errOversized) {
		outcome = metrics.EventOversized
	}
	if c.badMessageLogs.Allow() {
		c.Log.Warn("leaving a message for the dead-letter queue",
			"messageID", message.ID, "outcome", outcome, "bytes", len(message.Body), "error", cause)
	}
	c.Metrics.CountEvent(outcome)
}

// noteHealth records the result of a receive. It calls the sink under the lock, so that changes arrive in order.
func (c *consumer) noteHealth(err error) {
	c.healthMu.Lock()
	defer c.healthMu.Unlock()
	if err == nil {
		if c.failures >= failuresUntilUnreachable {
			c.Log.Info("receiving events again")
		}
		c.failures = 0
		if !c.reachable {
			c.reachable = true
			c.Sink.QueueReachable(true)
		}
		return
	}
	c.failures++
	if c.failures == failuresUntilUnreachable {
		c.reachable = false
		c.Sink.QueueReachable(false)
	}
	if c.failures >= failuresUntilUnreachable {
		c.warn("cannot receive events; pod status now waits for the reconcile", err)
	}
}

func (c *consumer) warn(what string, err error) {
	if c.queueLogs.Allow() {
		c.Log.Warn(what, "error", err)
	}
}
