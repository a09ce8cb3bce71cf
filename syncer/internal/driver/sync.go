package driver

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fargate-kubelet/fargate-kubelet/infra"
	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
	"github.com/fargate-kubelet/fargate-kubelet/syncer/internal/decide"
	"github.com/fargate-kubelet/fargate-kubelet/syncer/internal/ledger"
)

// writeResult is how a write to a pod ended, as it appears in the metric's label.
type writeResult string

const (
	writeOK writeResult = "ok"
	// writeConflict means that the pod had changed or gone.
	writeConflict writeResult = "conflict"
	// writeRefused means that the API server will not take this write to this pod, however often it is sent.
	writeRefused writeResult = "refused"
	// writeError is any other failure. That includes 401 and 403, which are the operator's to mend.
	writeError writeResult = "error"
)

// Work is one worker: it syncs pods until the queue shuts down or ctx ends.
func (d *Driver) Work(ctx context.Context) {
	for {
		uid, shutDown := d.Queue.Get()
		if shutDown || ctx.Err() != nil {
			return
		}
		if err := d.sync(ctx, uid); err == nil {
			d.writeRetries.Forget(uid)
		} else if ctx.Err() == nil {
			// An outage fails every pod every few seconds, so the warnings come ever further apart.
			if failures := d.writeRetries.NumRequeues(uid); failures&(failures-1) == 0 {
				d.Log.Warn("cannot write pod; trying again", "uid", uid, "failures", failures+1, "error", err)
			}
			d.Queue.AddAfter(uid, d.writeRetries.When(uid))
		}
		d.Queue.Done(uid)
	}
}

// sync decides about one pod and carries out the plan. Calls to AWS go on in the background.
func (d *Driver) sync(ctx context.Context, uid types.UID) error {
	if uid == intent.SparesKey {
		return d.tendSpares(ctx)
	}
	plan := d.plan(uid)
	if plan == nil {
		return nil
	}
	for _, stop := range plan.Stops {
		d.Scheduler.Go(func() { d.stop(ctx, plan, stop) })
	}
	d.Record(plan.Pod, plan.Notices...)

	stored, goOn, err := d.write(ctx, plan)
	if !goOn {
		return err
	}

	d.Launcher.Follow(uid, plan.Link)
	if plan.Pod == nil || (stored != nil && decide.Terminal(stored.Status.Phase)) {
		d.Launcher.Forget(uid)
		d.verdicts.Delete(uid)
	}
	if !plan.Wake.IsZero() {
		d.Queue.AddAfter(uid, plan.Wake.Sub(d.Scheduler.Now()))
	}
	if plan.Delete {
		return d.remove(ctx, plan.Pod)
	}
	return nil
}

// plan decides without the lock, since that takes longer the larger the pod.
func (d *Driver) plan(uid types.UID) (plan *ledger.Plan) {
	var draft *ledger.Draft
	d.Locked(func(now time.Time) { draft = d.Ledger.BeginSync(uid, now) })
	if draft == nil {
		return nil
	}
	draft.Decide()
	d.Locked(func(time.Time) { plan = d.Ledger.Accept(draft) })
	return plan
}

// write sends the plan's status, if it has one, and reports whether the rest of the plan follows.
func (d *Driver) write(ctx context.Context, plan *ledger.Plan) (stored *corev1.Pod, goOn bool, err error) {
	switch {
	case plan.SkipWrite:
		d.skipWrite(plan)
		return nil, true, nil
	case plan.Write == nil:
		d.commit(ctx, plan, nil)
		return nil, true, nil
	}
	if stored, err = d.API.PatchStatus(ctx, plan.Pod, plan.Write); err == nil {
		d.countWrite("patch", writeOK)
		d.commit(ctx, plan, stored)
		return stored, true, nil
	}
	result := d.classifyFailure(ctx, plan.Pod, err)
	d.countWrite("patch", result)
	switch result {
	case writeConflict:
		return nil, false, nil
	case writeRefused:
		return nil, d.takeRefusal(plan, err), nil
	}
	return nil, false, err
}

// commit tells the ledger that the pod has the plan's status, starts the launch that
// waited for that, and acknowledges the messages that the status includes.
func (d *Driver) commit(ctx context.Context, plan *ledger.Plan, stored *corev1.Pod) {
	var changes []ledger.Change
	writtenAt := d.Scheduler.Now()
	d.Locked(func(now time.Time) {
		var permit *ledger.LaunchPermit
		if changes, permit = d.Ledger.Commit(plan, stored, now); permit != nil {
			d.startLaunch(ctx, permit)
		}
	})
	for _, change := range changes {
		if !change.At.IsZero() && (stored != nil || change.MayNeedNoWrite) {
			d.Metrics.SyncLag.WithLabelValues(string(change.Source)).Observe(max(0, writtenAt.Sub(change.At).Seconds()))
		}
	}
	if stored != nil {
		d.logWrite(ctx, plan.Pod, stored)
		d.Record(stored, plan.Events...)
	}
	acknowledge(changes, true)
}

// skipWrite takes the place of commit for a status that the API server will not take.
func (d *Driver) skipWrite(plan *ledger.Plan) {
	var changes []ledger.Change
	d.Locked(func(time.Time) { changes = d.Ledger.Skipped(plan) })
	acknowledge(changes, false)
}

func acknowledge(changes []ledger.Change, written bool) {
	for _, change := range changes {
		if change.Done != nil {
			change.Done(written)
		}
	}
}

// classifyFailure says what a failed status write came to. The usual cause is that the
// pod changed first, and then it is synced again as the API server has it.
func (d *Driver) classifyFailure(ctx context.Context, pod *corev1.Pod, err error) writeResult {
	blamesWrite := apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || tooLarge(err)
	if !infra.Outdated(err) && !blamesWrite {
		return writeError
	}
	live, readErr := d.API.Get(ctx, pod)
	switch {
	case apierrors.IsNotFound(readErr), readErr == nil && live.UID != pod.UID:
		d.PodGone(pod.UID)
		return writeConflict
	case readErr != nil:
		return writeError
	case live.ResourceVersion != pod.ResourceVersion:
		d.PodChanged(live)
		return writeConflict
	case blamesWrite:
		return writeRefused
	}
	return writeError
}

// tooLarge also knows etcd's refusal, which comes as an internal error in etcd's words or in gRPC's.
func tooLarge(err error) bool {
	return apierrors.IsRequestEntityTooLargeError(err) ||
		strings.Contains(err.Error(), "request is too large") || strings.Contains(err.Error(), "message larger than max")
}

// takeRefusal reports whether the ledger has given up on a refused write, so that the plan goes on without it.
func (d *Driver) takeRefusal(plan *ledger.Plan, err error) (gaveUp bool) {
	d.Locked(func(now time.Time) { gaveUp = d.Ledger.Refused(plan, tooLarge(err), now) })
	effect := "The node tries it without messages and image IDs"
	if gaveUp {
		d.skipWrite(plan)
		effect = "Until it does, the pod cannot start and its status may be out of date"
	}
	d.Log.Warn("the API server refuses a pod's status", "pod", podName(plan.Pod), "error", fmt.Sprintf("%.500v", err))
	d.Record(plan.Pod, decide.Warning("FailedSync",
		fmt.Sprintf("The API server does not take the pod's status: %.500v. %s. If the pod is too large, shorten its spec or annotations.", err, effect)))
	return gaveUp
}

// remove deletes a pod that is already being deleted, and whose task has stopped.
func (d *Driver) remove(ctx context.Context, pod *corev1.Pod) error {
	// With no grace period left, only finalizers keep the pod, and deleting it again does nothing.
	// If it has none, an earlier deletion was cut off between the API server's two steps.
	if grace := pod.DeletionGracePeriodSeconds; grace != nil && *grace == 0 && len(pod.Finalizers) > 0 {
		return nil
	}
	// The ledger is given the reply, or a sync that came before the watch event would delete again.
	switch left, err := d.API.Delete(ctx, pod); {
	case infra.Outdated(err):
		d.countWrite("delete", writeConflict)
		return nil
	case err != nil:
		d.countWrite("delete", writeError)
		return err
	case len(left.Finalizers) == 0:
		d.PodGone(pod.UID)
	default:
		d.PodChanged(left)
	}
	d.countWrite("delete", writeOK)
	return nil
}

func (d *Driver) countWrite(verb string, result writeResult) {
	d.Metrics.PodWrites.WithLabelValues(verb, string(result)).Inc()
}

func (d *Driver) logWrite(ctx context.Context, before, after *corev1.Pod) {
	level := slog.LevelDebug
	if before.Status.Phase != after.Status.Phase {
		level = slog.LevelInfo
	}
	if d.Log.Enabled(ctx, level) {
		d.Log.Log(ctx, level, "wrote pod status", "pod", podName(after), "phase", after.Status.Phase, "reason", after.Status.Reason)
	}
}
