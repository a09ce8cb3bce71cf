package syncer

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fargate-kubelet/fargate-kubelet/infra"
	"github.com/fargate-kubelet/fargate-kubelet/internal/metrics"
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

// sync carries out one step of one pod. Calls to AWS go on in the background.
func (s *Syncer) sync(ctx context.Context, uid types.UID) error {
	if s.deferNew(uid) {
		return nil
	}
	step := s.plan(uid)
	if step == nil {
		return nil
	}
	for _, stop := range step.Stops {
		s.calls.Go(func() { s.stop(ctx, step, stop) })
	}
	s.recorder.record(step.Pod, step.Notices)

	stored, goOn, err := s.apply(ctx, step)
	if !goOn {
		return err
	}

	s.launcher.Follow(uid, step.Link)
	if step.Pod == nil || (stored != nil && decide.Terminal(stored.Status.Phase)) {
		s.launcher.Forget(uid)
		s.verdicts.forget(uid)
	}
	if !step.Wake.IsZero() {
		s.queue.AddAfter(uid, time.Until(step.Wake))
	}
	if step.Delete {
		return s.remove(ctx, step.Pod)
	}
	return nil
}

// plan decides without the lock, since that takes longer the larger the pod.
func (s *Syncer) plan(uid types.UID) (step *ledger.Step) {
	var draft *ledger.Draft
	s.locked(func(now time.Time) { draft = s.ledger.Draft(uid, now) })
	if draft == nil {
		return nil
	}
	draft.Decide()
	s.locked(func(time.Time) { step = s.ledger.Plan(draft) })
	return step
}

// apply makes the step's write, if it has one, and reports whether the rest of the step follows.
func (s *Syncer) apply(ctx context.Context, step *ledger.Step) (stored *corev1.Pod, goOn bool, err error) {
	if step.Hopeless {
		return nil, s.takeRefusal(step), nil
	}
	if step.Write != nil {
		stored, err = s.write(ctx, step)
	}
	if err == nil {
		s.commit(ctx, step, stored)
		return stored, true, nil
	}
	result := s.explainFailure(ctx, step, err)
	s.countWrite("patch", result)
	switch result {
	case writeConflict:
		return nil, false, nil
	case writeRefused:
		step.TooLarge = tooLarge(err)
		goOn = s.takeRefusal(step)
		s.reportRefusal(step.Pod, err, goOn)
		return nil, goOn, nil
	}
	return nil, false, err
}

func (s *Syncer) write(ctx context.Context, step *ledger.Step) (*corev1.Pod, error) {
	patch, err := statusPatch(step.Pod, step.Write.Status, step.Write.Annotation)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, podCallTimeout)
	defer cancel()
	s.traffic.writes.Add(1)
	defer s.traffic.writes.Add(-1)
	// The check would cost the API server a second parse, and an older one a warning for each new field.
	options := metav1.PatchOptions{FieldValidation: metav1.FieldValidationIgnore}
	stored, err := s.cfg.Kube.CoreV1().Pods(step.Pod.Namespace).Patch(ctx, step.Pod.Name, types.MergePatchType, patch, options, "status")
	if err != nil {
		return nil, err
	}
	s.countWrite("patch", writeOK)
	stored.ManagedFields = nil
	return stored, nil
}

func (s *Syncer) commit(ctx context.Context, step *ledger.Step, stored *corev1.Pod) {
	var changes []ledger.Change
	acknowledged := time.Now()
	s.locked(func(now time.Time) {
		var ticket *ledger.Ticket
		if changes, ticket = s.ledger.Commit(step, stored, now); ticket != nil {
			s.startLaunch(ctx, ticket)
		}
	})
	if stored != nil {
		for _, change := range changes {
			if !change.At.IsZero() {
				s.cfg.Metrics.SyncLag.WithLabelValues(string(change.Source)).Observe(max(0, acknowledged.Sub(change.At).Seconds()))
			}
		}
		s.logWrite(ctx, step.Pod, stored)
		s.recorder.record(stored, step.Events)
	}
	acknowledge(changes, metrics.EventApplied)
}

func acknowledge(changes []ledger.Change, outcome metrics.EventOutcome) {
	for _, change := range changes {
		if change.Done != nil {
			change.Done(outcome)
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
