package syncer

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/fargate-kubelet/fargate-kubelet/internal/podevents"
	"github.com/fargate-kubelet/fargate-kubelet/syncer/internal/decide"
)

// recorder takes a decision's Events to a podevents.Recorder.
type recorder struct{ *podevents.Recorder }

func newRecorder(ctx context.Context, kube kubernetes.Interface, nodeName string, _ *traffic) *recorder {
	return &recorder{podevents.NewRecorder(ctx, kube, nodeName)}
}

func (r *recorder) stop() { r.Stop() }

func (r *recorder) record(pod *corev1.Pod, events []decide.Event) {
	for _, e := range events {
		r.Record(pod, podevents.Event(e))
	}
}
