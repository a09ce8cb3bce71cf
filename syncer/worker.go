package syncer

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fargate-kubelet/fargate-kubelet/infra"
	"github.com/fargate-kubelet/fargate-kubelet/syncer/internal/decide"
	"github.com/fargate-kubelet/fargate-kubelet/syncer/internal/ledger"
)

const podCallTimeout = 10 * time.Second

func (s *Syncer) work(ctx context.Context) {
	for {
		uid, shutDown := s.queue.Get()
		if shutDown || ctx.Err() != nil {
			return
		}
		if err := s.sync(ctx, uid); err == nil {
			s.queue.Forget(uid)
		} else if ctx.Err() == nil {
			// An outage fails every pod every few seconds; each says so ever more seldom.
			if failures := s.queue.NumRequeues(uid); failures&(failures-1) == 0 {
				s.cfg.Log.Warn("cannot write pod; trying again", "uid", uid, "failures", failures+1, "error", err)
			}
			s.queue.AddRateLimited(uid)
		}
		s.queue.Done(uid)
	}
}

// sync carries out one plan of one pod. Calls to AWS go on in the background.
func (s *Syncer) sync(ctx context.Context, uid types.UID) error {
	if s.deferNew(uid) {
		return nil
	}
	plan := s.planSync(uid)
	if plan == nil {
		return nil
	}
	for _, stop := range plan.Stops {
		s.calls.Go(func() { s.stop(ctx, plan, stop) })
	}
	s.recorder.record(plan.Pod, plan.Notices)

	stored, goOn, err := s.apply(ctx, plan)
	if !goOn {
		return err
	}

	s.launcher.Follow(uid, plan.Link)
	if plan.Pod == nil || (stored != nil && decide.Terminal(stored.Status.Phase)) {
		s.launcher.Forget(uid)
		s.verdicts.forget(uid)
	}
	if !plan.Wake.IsZero() {
		s.queue.AddAfter(uid, time.Until(plan.Wake))
	}
	if plan.Delete {
		return s.remove(ctx, plan.Pod)
	}
	return nil
}

// plan decides without the lock, since that takes longer the larger the pod.
func (s *Syncer) planSync(uid types.UID) (plan *ledger.Plan) {
	var draft *ledger.Draft
	s.locked(func(now time.Time) { draft = s.ledger.BeginSync(uid, now) })
	if draft == nil {
		return nil
	}
	draft.Decide()
	s.locked(func(time.Time) { plan = s.ledger.Accept(draft) })
	return plan
}

// apply makes the plan's write, if it has one, and reports whether the rest of the plan follows.
func (s *Syncer) apply(ctx context.Context, plan *ledger.Plan) (stored *corev1.Pod, goOn bool, err error) {
	if plan.SkipWrite {
		s.skipWrite(plan)
		return nil, true, nil
	}
	if plan.Write != nil {
		stored, err = s.write(ctx, plan)
	}
	if err == nil {
		s.commit(ctx, plan, stored)
		return stored, true, nil
	}
	result := s.explainFailure(ctx, plan, err)
	s.countWrite("patch", result)
	switch result {
	case writeConflict:
		return nil, false, nil
	case writeRefused:
		s.locked(func(now time.Time) { goOn = s.ledger.Refused(plan, tooLarge(err), now) })
		if goOn {
			s.skipWrite(plan)
		}
		s.reportRefusal(plan.Pod, err, goOn)
		return nil, goOn, nil
	}
	return nil, false, err
}

func (s *Syncer) write(ctx context.Context, plan *ledger.Plan) (*corev1.Pod, error) {
	patch, err := statusPatch(plan.Pod, plan.Write.Status, plan.Write.Annotation)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, podCallTimeout)
	defer cancel()
	s.traffic.writes.Add(1)
	defer s.traffic.writes.Add(-1)
	// The check would cost the API server a second parse, and an older one a warning for each new field.
	options := metav1.PatchOptions{FieldValidation: metav1.FieldValidationIgnore}
	stored, err := s.cfg.Kube.CoreV1().Pods(plan.Pod.Namespace).Patch(ctx, plan.Pod.Name, types.MergePatchType, patch, options, "status")
	if err != nil {
		return nil, err
	}
	s.countWrite("patch", writeOK)
	stored.ManagedFields = nil
	return stored, nil
}

func (s *Syncer) commit(ctx context.Context, plan *ledger.Plan, stored *corev1.Pod) {
	var changes []ledger.Change
	acknowledged := time.Now()
	s.locked(func(now time.Time) {
		var permit *ledger.LaunchPermit
		if changes, permit = s.ledger.Commit(plan, stored, now); permit != nil {
			s.startLaunch(ctx, permit)
		}
	})
	if stored != nil {
		for _, change := range changes {
			if !change.At.IsZero() {
				s.cfg.Metrics.SyncLag.WithLabelValues(string(change.Source)).Observe(max(0, acknowledged.Sub(change.At).Seconds()))
			}
		}
		s.logWrite(ctx, plan.Pod, stored)
		s.recorder.record(stored, plan.Events)
	}
	acknowledge(changes, true)
}

func acknowledge(changes []ledger.Change, written bool) {
	for _, change := range changes {
		if change.Done != nil {
			change.Done(written)
		}
	}
}

// remove deletes a pod that is already being deleted, and whose task has stopped.
func (s *Syncer) remove(ctx context.Context, pod *corev1.Pod) error {
	if grace := pod.DeletionGracePeriodSeconds; grace != nil && *grace == 0 && len(pod.Finalizers) > 0 {
		// Only they hold it now. Without any, an earlier deletion was cut off between the API server's two steps.
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, podCallTimeout)
	defer cancel()
	// The typed client drops the reply, and without it a sync before the watch's word would delete again.
	left := &corev1.Pod{}
	err := s.cfg.Kube.CoreV1().RESTClient().Delete().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).
		Body(&metav1.DeleteOptions{GracePeriodSeconds: new(int64(0)), Preconditions: metav1.NewUIDPreconditions(string(pod.UID))}).
		Do(ctx).Into(left)
	switch {
	case infra.Outdated(err):
		s.countWrite("delete", writeConflict)
		return nil
	case err != nil:
		s.countWrite("delete", writeError)
		return err
	case len(left.Finalizers) == 0:
		s.PodGone(pod.UID)
	default:
		left.ManagedFields = nil
		s.PodChanged(left)
	}
	s.countWrite("delete", writeOK)
	return nil
}

func (s *Syncer) countWrite(verb string, result writeResult) {
	s.cfg.Metrics.PodWrites.WithLabelValues(verb, string(result)).Inc()
}
