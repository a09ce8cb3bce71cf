// Package driver makes the calls that the ledger asks for: it syncs pods, launches and
// stops their tasks, and reconciles with ECS. It reaches the world, the clock and other
// goroutines only through the interfaces here, so the simulation runs this very code.
package driver

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"

	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
	"github.com/fargate-kubelet/fargate-kubelet/internal/metrics"
	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
	"github.com/fargate-kubelet/fargate-kubelet/internal/podevents"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
	"github.com/fargate-kubelet/fargate-kubelet/syncer/internal/ledger"
)

const (
	firstWriteRetry = 20 * time.Millisecond
	lastWriteRetry  = 3 * time.Second
)

// APIServer reads and writes the node's pods, never through a cache.
type APIServer interface {
	Get(context.Context, *corev1.Pod) (*corev1.Pod, error)
	// PatchStatus fails unless the API server still has this very version of the pod.
	PatchStatus(context.Context, *corev1.Pod, *ledger.Write) (stored *corev1.Pod, err error)
	// Delete gives no grace period. It returns the pod, which stays if it has finalizers.
	Delete(context.Context, *corev1.Pod) (*corev1.Pod, error)
	EachPod(context.Context, func(*corev1.Pod)) error
}

// ECS reads and stops tasks.
type ECS interface {
	List(ctx context.Context, startedBy string, stopped bool) (arns []string, err error)
	// DescribeAll hands each batch's answer to take, and ends at the first failure.
	DescribeAll(ctx context.Context, batches [][]string, slowly bool, take func(found []task.Snapshot, missing []string)) error
	// Stop returns nil, nil if ECS does not know the task.
	Stop(ctx context.Context, arn, reason string) (*task.Snapshot, error)
}

// Launcher is syncer.Launcher, where its methods are described.
type Launcher interface {
	Check(*corev1.Pod) podmodel.Verdict
	Prepare(context.Context, intent.LaunchRequest) (send func(context.Context) task.LaunchResult, problem *task.Problem)
	Follow(types.UID, *intent.Link)
	Forget(types.UID)
}

// Queue is a work queue of pods to sync. It gives no pod to two workers at once.
type Queue interface {
	Add(types.UID)
	AddAfter(types.UID, time.Duration)
	Get() (uid types.UID, shutDown bool)
	Done(types.UID)
}

// Scheduler decides when things run. Its lock guards the ledger.
type Scheduler interface {
	sync.Locker
	Now() time.Time
	// Go runs a function in the background.
	Go(func())
	// AwaitLaunchTurn blocks until one RunTask may be sent, or the context ends.
	AwaitLaunchTurn(context.Context) error
}

// Config is what a Driver works with. Every field is needed before Work or Reconcile is called.
type Config struct {
	API       APIServer
	ECS       ECS
	Launcher  Launcher
	Queue     Queue
	Scheduler Scheduler
	// Record sends Kubernetes Events about a pod, which may be nil. It never blocks.
	Record  func(*corev1.Pod, ...podevents.Event)
	Metrics *metrics.Set
	Log     *slog.Logger
	// LaunchRate is the most launches a second.
	LaunchRate float64
}

// Driver serves one term of leadership.
type Driver struct {
	Config
	// Ledger and Pace may be used only inside Locked.
	Ledger *ledger.Ledger
	Pace   ledger.Pace

	startedBy    string
	writeRetries workqueue.TypedRateLimiter[types.UID]
	// verdicts holds a checkedPod for each UID.
	verdicts sync.Map
	keeper   intent.SpareKeeper
	// awaitingTurn counts the pods that wait for a turn to launch.
	awaitingTurn atomic.Int64
}

// New returns a Driver that knows no pod yet. It fills in the ledger's Enqueue and Check.
func New(cfg Config, settings ledger.Config) *Driver {
	d := &Driver{
		Config:       cfg,
		Pace:         ledger.Pace{Max: cfg.LaunchRate},
		keeper:       noKeeper{},
		startedBy:    settings.StartedBy,
		writeRetries: workqueue.NewTypedItemExponentialFailureRateLimiter[types.UID](firstWriteRetry, lastWriteRetry),
	}
	settings.Enqueue, settings.Check = cfg.Queue.Add, d.verdictOf
	d.Ledger = ledger.New(settings)
	return d
}

// Locked runs f with the ledger to itself. The time is read under the lock, so the
// ledger never sees it go backwards.
func (d *Driver) Locked(f func(now time.Time)) {
	d.Scheduler.Lock()
	defer d.Scheduler.Unlock()
	f(d.Scheduler.Now())
}

// PodChanged takes in a version of a pod.
func (d *Driver) PodChanged(pod *corev1.Pod) {
	d.Locked(func(now time.Time) { d.Ledger.PodChanged(pod, now) })
	// The watch's copy of the node's own write is synced too, so that the pod's link
	// lets go of the version before it.
	d.Queue.Add(pod.UID)
}

// PodGone records that a pod no longer exists.
func (d *Driver) PodGone(uid types.UID) {
	d.Locked(func(now time.Time) { d.Ledger.PodGone(uid, now) })
}

// Offer takes in a task event, and calls done once with what became of it.
func (d *Driver) Offer(snapshot task.Snapshot, done func(metrics.EventOutcome)) {
	synced := func(written bool) {
		if written {
			done(metrics.EventApplied)
		} else {
			done(metrics.EventRefused)
		}
	}
	var relevance ledger.Relevance
	d.Locked(func(now time.Time) { relevance = d.Ledger.Offer(snapshot, now, synced) })
	switch relevance {
	case ledger.Stale:
		done(metrics.EventStale)
	case ledger.Unclaimed:
		done(metrics.EventApplied)
	case ledger.Foreign:
		done(metrics.EventForeign)
	}
}

func podName(pod *corev1.Pod) string {
	if pod == nil {
		return ""
	}
	return pod.Namespace + "/" + pod.Name
}
