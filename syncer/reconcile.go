package syncer

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fargate-kubelet/fargate-kubelet/infra"
	"github.com/fargate-kubelet/fargate-kubelet/syncer/internal/ledger"
)

const (
	reconcileCheckEvery = 100 * time.Millisecond
	concurrentDescribes = 2
	podPage             = 500
	// A routine reconcile leaves this between its batches, so that it holds up no event.
	routineGap = 100 * time.Millisecond
)

func (s *Syncer) reconcileForever(ctx context.Context) {
	every(ctx, reconcileCheckEvery, func() {
		var r *ledger.Reconcile
		s.locked(func(now time.Time) {
			if s.ledger.ReconcileDue(now) {
				r = s.ledger.BeginReconcile(now)
			}
		})
		if r != nil {
			s.reconcile(ctx, r)
		}
	})
}

// every calls f now, and then once a period until ctx ends.
func every(ctx context.Context, period time.Duration, f func()) {
	ticker := time.NewTicker(period)
	defer ticker.Stop()
	for ctx.Err() == nil {
		f()
		select {
		case <-ticker.C:
		case <-ctx.Done():
		}
	}
}

// reconcile reads ECS, and only then the pods, so that a new pod never looks like an orphan.
func (s *Syncer) reconcile(ctx context.Context, r *ledger.Reconcile) {
	start := time.Now()
	s.listTasks(ctx, r)
	s.describeTasks(ctx, r)
	podsErr := s.findOrphans(ctx, r)
	if ctx.Err() != nil {
		return
	}

	var failure string
	s.locked(func(now time.Time) {
		if problem := r.End(now); problem != nil {
			failure = problem.Message
		}
	})
	if podsErr != nil {
		failure = podsErr.Error()
	}
	m := s.cfg.Metrics
	m.ReconcileDrift.Add(float64(r.Drift))
	if failure != "" {
		m.ReconcileFailures.Inc()
		s.cfg.Log.Warn("reconcile is incomplete", "error", failure)
		return
	}
	m.ReconcileDuration.Observe(time.Since(start).Seconds())
	m.ReconcileLastSuccess.SetToCurrentTime()
	if r.Drift > 0 {
		s.cfg.Log.Info("reconcile found changes that no event had told of", "changes", r.Drift)
	}
}

func (s *Syncer) listTasks(ctx context.Context, r *ledger.Reconcile) {
	list := func(startedBy string, stopped bool) {
		arns, err := s.cfg.ECS.List(ctx, startedBy, stopped)
		s.locked(func(time.Time) {
			if err != nil {
				r.Failed(infra.Explain(err))
			} else {
				r.Listed(arns)
			}
		})
	}
	if !r.ClusterWide {
		list(s.cfg.StartedBy, false)
		return
	}
	// In this order, a task that stops between the two lists is in at least one.
	list("", false)
	list("", true)
}

func (s *Syncer) describeTasks(ctx context.Context, r *ledger.Reconcile) {
	var batches [][]string
	s.locked(func(time.Time) { batches = r.Batches() })
	// The first failure ends the rest: more calls would only deepen a throttle.
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(concurrentDescribes)
	gaps := rate.NewLimiter(rate.Inf, 1)
	if r.Routine {
		gaps.SetLimit(rate.Every(routineGap))
	}
	for _, batch := range batches {
		group.Go(func() error {
			if err := gaps.Wait(ctx); err != nil {
				return err
			}
			found, missing, err := s.cfg.ECS.Describe(ctx, batch)
			if err == nil {
				s.locked(func(now time.Time) { r.Described(found, missing, now) })
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		s.locked(func(time.Time) { r.Failed(infra.Explain(err)) })
	}
}

func (s *Syncer) findOrphans(ctx context.Context, r *ledger.Reconcile) error {
	var needed bool
	s.locked(func(time.Time) { needed = r.NeedsPods() })
	if !needed {
		return nil
	}
	live := map[types.UID]bool{}
	options := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", s.cfg.NodeName).String(), Limit: podPage}
	for {
		page, err := s.cfg.Kube.CoreV1().Pods(metav1.NamespaceAll).List(ctx, options)
		if err != nil {
			return fmt.Errorf("list the node's pods: %w", err)
		}
		for i := range page.Items {
			live[page.Items[i].UID] = true
		}
		if options.Continue = page.Continue; options.Continue == "" {
			break
		}
	}
	s.locked(func(now time.Time) { r.PodsListed(live, now) })
	return nil
}
