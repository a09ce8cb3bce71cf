package infra

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/client-go/util/retry"

	"github.com/fargate-kubelet/fargate-kubelet/internal/fence"
)

// A standby takes over leaseDuration after the last renewal that it saw. The leader
// gives up at renewDeadline, and its calls are fenced at fenceAfter even if it was paused.
const (
	leaseDuration = 13 * time.Second
	fenceAfter    = 11 * time.Second
	renewDeadline = 9 * time.Second
	retryPeriod   = 600 * time.Millisecond
	// leaseCallTimeout leaves time for a second try after a call that hangs.
	leaseCallTimeout = 5 * time.Second
)

var errLeaseLost = errors.New("this replica no longer holds the leader's lease")

// Lead calls term each time this process becomes the node's leader, until ctx ends
// or term fails. A term's context ends with the lease, and fences every call made with it.
func Lead(ctx context.Context, kube kubernetes.Interface, nodeName, identity string, log *slog.Logger, term func(context.Context) error) error {
	for ctx.Err() == nil {
		lock := &timedLock{Interface: &resourcelock.LeaseLock{
			// The lease is beside the Node's own, so that two installations of one node cannot both lead.
			LeaseMeta:  metav1.ObjectMeta{Namespace: corev1.NamespaceNodeLease, Name: fence.LeaseName(nodeName)},
			Client:     kube.CoordinationV1(),
			LockConfig: resourcelock.ResourceLockConfig{Identity: identity},
		}}
		log.Info("waiting to lead", "identity", identity)
		if err := campaign(ctx, lock, log, term); err != nil {
			return err
		}
	}
	return nil
}

// campaign serves at most one term. It gives the lease up only once the term has returned.
func campaign(ctx context.Context, lock *timedLock, log *slog.Logger, term func(context.Context) error) error {
	elected := make(chan context.Context, 1)
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: lock, LeaseDuration: leaseDuration, RenewDeadline: renewDeadline, RetryPeriod: retryPeriod,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(leading context.Context) { elected <- leading },
			OnStoppedLeading: func() {},
		},
	})
	if err != nil {
		return fmt.Errorf("set up leader election: %w", err)
	}
	electing, stopElecting := context.WithCancel(context.WithoutCancel(ctx))
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		elector.Run(electing)
	}()
	defer func() {
		stopElecting()
		<-stopped
		lock.release(electing, log)
	}()

	select {
	case <-ctx.Done():
		return nil
	case leading := <-elected:
		log.Info("leading")
		termCtx, endTerm := context.WithCancelCause(ctx)
		defer endTerm(nil)
		// A lapse ends the term for good, even if a later renewal succeeds: another
		// replica may have led in between.
		check := func() error {
			if leading.Err() != nil || !lock.held() {
				endTerm(errLeaseLost)
				return errLeaseLost
			}
			return nil
		}
		go wait.UntilWithContext(termCtx, func(context.Context) { _ = check() }, retryPeriod)
		err := term(fence.With(termCtx, check))
		if check() != nil {
			log.Warn("lost the leader's lease; standing by")
			return nil
		}
		return err
	}
}

// timedLock knows whether the lease has been held without a break, and bounds each call.
type timedLock struct {
	resourcelock.Interface

	mu        sync.Mutex
	renewedAt time.Time
	lapsed    bool
}

func (l *timedLock) held() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return !l.lapsed && !l.renewedAt.IsZero() && time.Since(l.renewedAt) < fenceAfter
}

// note records a renewal that was sent at renewedAt. The zero time means that another replica holds the lease.
func (l *timedLock) note(renewedAt time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.renewedAt.IsZero() && (renewedAt.IsZero() || time.Since(l.renewedAt) >= fenceAfter) {
		l.lapsed = true
	}
	l.renewedAt = renewedAt
}

func (l *timedLock) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	ctx, cancel := context.WithTimeout(ctx, leaseCallTimeout)
	defer cancel()
	record, raw, err := l.Interface.Get(ctx)
	if err == nil && record.HolderIdentity != l.Identity() {
		l.note(time.Time{})
	}
	return record, raw, err
}

func (l *timedLock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.renew(ctx, record, l.Interface.Create)
}

func (l *timedLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.renew(ctx, record, l.Interface.Update)
}

func (l *timedLock) renew(ctx context.Context, record resourcelock.LeaderElectionRecord, write func(context.Context, resourcelock.LeaderElectionRecord) error) error {
	ctx, cancel := context.WithTimeout(ctx, leaseCallTimeout)
	defer cancel()
	sentAt := time.Now()
	err := write(ctx, record)
	if err == nil {
		l.note(sentAt)
	}
	return err
}

// release lets a standby in at once. client-go's own release would also run when
// a renewal fails, while the term is still at work.
func (l *timedLock) release(ctx context.Context, log *slog.Logger) {
	if !l.held() {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	// A renewal that was cut short can still land between the read and the write.
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		record, _, err := l.Get(ctx)
		if err != nil || record.HolderIdentity != l.Identity() {
			return err
		}
		record.HolderIdentity, record.LeaseDurationSeconds = "", 1
		return l.Interface.Update(ctx, *record)
	})
	if err != nil {
		log.Warn("cannot release the leader's lease; it will expire", "error", err)
	}
}
