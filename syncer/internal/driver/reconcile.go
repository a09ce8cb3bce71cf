package driver

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fargate-kubelet/fargate-kubelet/infra"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
	"github.com/fargate-kubelet/fargate-kubelet/syncer/internal/ledger"
)

// ReconcileIfDue makes one reconcile, if it is time for one. It reads ECS, and only
// then the pods, so that the task of a new pod never looks like an orphan.
func (d *Driver) ReconcileIfDue(ctx context.Context) {
	var r *ledger.Reconcile
	d.Locked(func(now time.Time) {
		if d.Ledger.ReconcileDue(now) {
			r = d.Ledger.BeginReconcile(now)
		}
	})
	if r == nil {
		return
	}
	start := d.Scheduler.Now()
	if r.ClusterWide {
		// In this order, a task that stops between the two lists is in at least one.
		d.listTasks(ctx, r, "", false)
		d.listTasks(ctx, r, "", true)
	} else {
		d.listTasks(ctx, r, d.startedBy, false)
	}
	d.describeTasks(ctx, r)
	podsErr := d.findOrphans(ctx, r)
	if ctx.Err() != nil {
		return
	}
	var problem *task.Problem
	d.Locked(func(now time.Time) { problem = r.End(now) })

	if podsErr != nil {
		problem = &task.Problem{Message: podsErr.Error()}
	}
	d.Metrics.ReconcileDrift.Add(float64(r.Drift))
	if problem != nil {
		d.Metrics.ReconcileFailures.Inc()
		d.Log.Warn("reconcile is incomplete", "error", problem.Message)
		return
	}
	d.Metrics.ReconcileDuration.Observe(d.Scheduler.Now().Sub(start).Seconds())
	d.Metrics.ReconcileLastSuccess.SetToCurrentTime()
	if r.Drift > 0 {
		d.Log.Info("reconcile found changes that no event had told of", "changes", r.Drift)
	}
}

func (d *Driver) listTasks(ctx context.Context, r *ledger.Reconcile, startedBy string, stopped bool) {
	arns, err := d.ECS.List(ctx, startedBy, stopped)
	d.Locked(func(time.Time) {
		if err != nil {
			r.Failed(infra.Explain(err))
		} else {
			r.Listed(arns)
		}
	})
}

func (d *Driver) describeTasks(ctx context.Context, r *ledger.Reconcile) {
	var batches [][]string
	d.Locked(func(time.Time) { batches = r.Batches() })
	err := d.ECS.DescribeAll(ctx, batches, r.Routine, func(found []task.Snapshot, missing []string) {
		d.Locked(func(now time.Time) { r.Described(found, missing, now) })
	})
	if err != nil {
		d.Locked(func(time.Time) { r.Failed(infra.Explain(err)) })
	}
}

// findOrphans asks the API server about the tasks whose pods the ledger has not seen.
func (d *Driver) findOrphans(ctx context.Context, r *ledger.Reconcile) error {
	var needed bool
	d.Locked(func(time.Time) { needed = r.NeedsPods() })
	if !needed {
		return nil
	}
	live := map[types.UID]bool{}
	if err := d.API.EachPod(ctx, func(pod *corev1.Pod) { live[pod.UID] = true }); err != nil {
		return err
	}
	d.Locked(func(now time.Time) { r.PodsListed(live, now) })
	return nil
}
