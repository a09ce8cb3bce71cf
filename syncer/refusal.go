package syncer

import (
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fargate-kubelet/fargate-kubelet/infra"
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

// unfit reports whether an error blames the write itself.
func unfit(err error) bool {
	return apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || tooLarge(err)
}

// tooLarge also knows etcd's refusal, which comes as an internal error in etcd's words or in gRPC's.
func tooLarge(err error) bool {
	return apierrors.IsRequestEntityTooLargeError(err) ||
		strings.Contains(err.Error(), "request is too large") || strings.Contains(err.Error(), "message larger than max")
}

// explainFailure says what a failed status write came to. The usual cause is that the
// pod changed first, and then the plan is planned again on what the API server has.
func (s *Syncer) explainFailure(ctx context.Context, plan *ledger.Plan, err error) writeResult {
	if !infra.Outdated(err) && !unfit(err) {
		return writeError
	}
	ctx, cancel := context.WithTimeout(ctx, podCallTimeout)
	defer cancel()
	live, readErr := s.cfg.Kube.CoreV1().Pods(plan.Pod.Namespace).Get(ctx, plan.Pod.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(readErr), readErr == nil && live.UID != plan.UID:
		s.PodGone(plan.UID)
		return writeConflict
	case readErr != nil:
		return writeError
	case live.ResourceVersion != plan.Pod.ResourceVersion:
		live.ManagedFields = nil
		s.PodChanged(live)
		return writeConflict
	case unfit(err):
		return writeRefused
	}
	return writeError
}

// skipWrite ends a sync whose write the API server will not take.
func (s *Syncer) skipWrite(plan *ledger.Plan) {
	var changes []ledger.Change
	s.locked(func(time.Time) { changes = s.ledger.Skipped(plan) })
	acknowledge(changes, false)
}

func (s *Syncer) reportRefusal(pod *corev1.Pod, err error, wasBrief bool) {
	effect := "The node tries it without messages and image IDs"
	if wasBrief {
		effect = "Until it does, the pod cannot start and its status may be out of date"
	}
	s.cfg.Log.Warn("the API server refuses a pod's status", "pod", podName(pod), "error", fmt.Sprintf("%.500v", err))
	s.recorder.record(pod, []decide.Event{{
		Type: corev1.EventTypeWarning, Reason: "FailedSync",
		Message: fmt.Sprintf("The API server does not take the pod's status: %.500v. %s. If the pod is too large, shorten its spec or annotations.", err, effect),
	}})
}
