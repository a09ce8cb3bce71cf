// Package syncer keeps each pod's status true to its ECS task. It is the only
// writer of pod status, and it starts every launch, stop and deletion.
package syncer

import (
	"context"
	"log/slog"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/workqueue"

	"github.com/fargate-kubelet/fargate-kubelet/infra"
	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/metrics"
	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
	"github.com/fargate-kubelet/fargate-kubelet/syncer/internal/decide"
	"github.com/fargate-kubelet/fargate-kubelet/syncer/internal/ledger"
)

const (
	// Workers spend their time waiting on the API server, so there are more than cores.
	workers         = 32
	firstWriteRetry = 20 * time.Millisecond
	lastWriteRetry  = 3 * time.Second
)

// Launcher turns pods into tasks.
type Launcher interface {
	// Check judges a pod by its spec alone. It is pure.
	Check(*corev1.Pod) podmodel.Verdict
	// Prepare does all that a launch needs but the RunTask call, which send makes once.
	Prepare(context.Context, intent.LaunchRequest) (send func(context.Context) task.LaunchResult, problem *task.Problem)
	// Follow keeps a channel to a pod's wrapped task, or with nil none. It is called
	// after every sync, so it must be cheap and never block.
	Follow(types.UID, *intent.Link)
	// Forget says that a pod will never be launched again.
	Forget(types.UID)
}

// Config is what a Syncer works with. Every field is needed.
type Config struct {
	Kube    kubernetes.Interface
	ECS     *infra.ECS
	Metrics *metrics.Set
	Log     *slog.Logger

	NodeName string
	// Cluster is the ECS cluster, and StartedBy the mark on this node's tasks in it.
	Cluster   string
	StartedBy string

	ReconcileInterval time.Duration
	// LaunchRate is in launches a second.
	LaunchRate   float64
	StartTimeout time.Duration
	// RetryWindow is how long after its failure another provider's pod is still retried.
	RetryWindow time.Duration
	// ConsistencyWindow is how long ECS's reads may miss a new task.
	ConsistencyWindow time.Duration
}

// Syncer serves one term of leadership. Its methods never block on I/O, and may
// be called before Run.
type Syncer struct {
	cfg      Config
	launcher Launcher
	queue    workqueue.TypedRateLimitingInterface[types.UID]
	// intake holds new pods, in order of arrival.
	intake   workqueue.TypedInterface[types.UID]
	verdicts *verdicts
	recorder *recorder
	traffic  traffic
	// turns hands out the right to send one RunTask, first come first served.
	turns     chan struct{}
	stopSlots chan struct{}
	calls     sync.WaitGroup

	mu     sync.Mutex
	ledger *ledger.Ledger
	pace   ledger.Pace
}

// New returns a Syncer that knows no pod yet.
func New(cfg Config) *Syncer {
	s := &Syncer{
		cfg: cfg,
		queue: workqueue.NewTypedRateLimitingQueue(
			workqueue.NewTypedItemExponentialFailureRateLimiter[types.UID](firstWriteRetry, lastWriteRetry)),
		verdicts:  &verdicts{},
		intake:    workqueue.NewTyped[types.UID](),
		turns:     make(chan struct{}),
		stopSlots: make(chan struct{}, concurrentStops),
		pace:      ledger.Pace{Max: cfg.LaunchRate},
	}
	s.ledger = ledger.New(ledger.Config{
		StartedBy: cfg.StartedBy,
		Cluster:   cfg.Cluster,
		Interval:  cfg.ReconcileInterval,
		Wake:      s.queue.Add,
		Check:     s.verdicts.of,
		Policy: decide.Policy{
			StartTimeout: cfg.StartTimeout,
			RetryWindow:  cfg.RetryWindow,
			Consistency:  cfg.ConsistencyWindow,
		},
	})
	return s
}

// Run works until ctx ends. Every pod now on the node must have been given to PodChanged.
func (s *Syncer) Run(ctx context.Context, launcher Launcher) {
	s.launcher, s.verdicts.check = launcher, launcher.Check
	s.recorder = newRecorder(ctx, s.cfg.Kube, s.cfg.NodeName, &s.traffic)
	defer s.recorder.stop()

	var loops sync.WaitGroup
	for range workers {
		loops.Go(func() { s.work(ctx) })
	}
	loops.Go(func() { s.reconcileForever(ctx) })
	loops.Go(func() { s.takeInForever(ctx) })
	loops.Go(func() { s.paceLaunches(ctx) })
	loops.Go(func() { s.reportForever(ctx) })

	<-ctx.Done()
	s.queue.ShutDown()
	s.intake.ShutDown()
	loops.Wait()
	s.calls.Wait()
}

// locked runs f with the ledger to itself, and the time as the ledger must see it.
func (s *Syncer) locked(f func(now time.Time)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f(time.Now())
}

// PodChanged takes in a version of one of the node's pods, in any order. The pod
// must not be changed afterwards.
func (s *Syncer) PodChanged(pod *corev1.Pod) {
	s.locked(func(now time.Time) { s.ledger.PodChanged(pod, now) })
	// Also after the echo of a write: that sync lets the pod's link drop the version before.
	s.queue.Add(pod.UID)
}

// PodGone says that a pod no longer exists. Its tasks are stopped.
func (s *Syncer) PodGone(uid types.UID) {
	s.locked(func(now time.Time) { s.ledger.PodGone(uid, now) })
}

// Sync asks for a pod to be looked at again.
func (s *Syncer) Sync(uid types.UID) { s.queue.Add(uid) }

// RetryNow cuts short a pod's back-off, because something that it needs has changed.
func (s *Syncer) RetryNow(uid types.UID) {
	s.locked(func(time.Time) { s.ledger.RetryNow(uid) })
}

// Offer takes in a task event. It calls done once, when the event is in the pod's
// status or proves stale or not ours.
func (s *Syncer) Offer(snapshot task.Snapshot, done func(metrics.EventOutcome)) {
	var relevance ledger.Relevance
	s.locked(func(now time.Time) {
		relevance = s.ledger.Offer(snapshot, now, func(written bool) {
			if written {
				done(metrics.EventApplied)
			} else {
				done(metrics.EventRefused)
			}
		})
	})
	switch relevance {
	case ledger.Stale:
		done(metrics.EventStale)
	case ledger.Foreign:
		done(metrics.EventForeign)
	}
}

// Report takes in the latest word of a pod's channel, which must not be changed afterwards.
func (s *Syncer) Report(uid types.UID, report intent.Report) {
	s.locked(func(now time.Time) { s.ledger.Reported(uid, report, now) })
}

// LastReport returns what Report was last given for a pod. It must not be changed.
func (s *Syncer) LastReport(uid types.UID) (report intent.Report) {
	s.locked(func(time.Time) { report = s.ledger.LastReport(uid) })
	return report
}

// Announce records a Kubernetes Event about a pod, or one of its containers.
func (s *Syncer) Announce(uid types.UID, event channel.Event) {
	var pod *corev1.Pod
	s.locked(func(time.Time) { pod = s.ledger.PodByUID(uid) })
	if pod != nil {
		s.recorder.record(pod, []decide.Event{decide.Announcement(pod, event)})
	}
}

// QueueReachable records whether the event queue can be read.
func (s *Syncer) QueueReachable(ok bool) {
	s.locked(func(now time.Time) { s.ledger.QueueReachable(ok, now) })
}

// EventPathFault says why events are taken to be missing; empty while they flow.
func (s *Syncer) EventPathFault() (fault string) {
	s.locked(func(now time.Time) { fault = s.ledger.EventPathFault(now) })
	return fault
}

// Pod returns the newest known version of a pod, or nil. It must not be changed.
func (s *Syncer) Pod(namespace, name string) (pod *corev1.Pod) {
	s.locked(func(time.Time) { pod = s.ledger.Pod(namespace, name) })
	return pod
}

// Pods returns the newest known version of every pod. They must not be changed.
func (s *Syncer) Pods() (pods []*corev1.Pod) {
	s.locked(func(time.Time) { pods = s.ledger.Pods() })
	return pods
}

// DefinitionsInUse returns the task definitions of live tasks, and whether all are known.
func (s *Syncer) DefinitionsInUse() (arns map[string]bool, complete bool) {
	s.locked(func(time.Time) { arns, complete = s.ledger.DefinitionsInUse() })
	return arns, complete
}
