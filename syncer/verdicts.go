package syncer

import (
	"crypto/sha256"
	"maps"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
	"github.com/fargate-kubelet/fargate-kubelet/internal/podstate"
)

// verdicts keeps one verdict for each pod, so that a version of a spec is checked once.
type verdicts struct {
	check func(*corev1.Pod) podmodel.Verdict
	byUID sync.Map
}

type checkedSpec struct {
	digest  [sha256.Size]byte
	verdict podmodel.Verdict
}

func (v *verdicts) of(pod *corev1.Pod) podmodel.Verdict {
	digest := digestOfAuthored(pod)
	if last, found := v.byUID.Load(pod.UID); found && last.(checkedSpec).digest == digest {
		return last.(checkedSpec).verdict
	}
	verdict := v.check(pod)
	v.byUID.Store(pod.UID, checkedSpec{digest, verdict})
	return verdict
}

func (v *verdicts) forget(uid types.UID) { v.byUID.Delete(uid) }

// digestOfAuthored sums what a pod's author wrote. The pod's generation would not do:
// it ignores annotations, and older API servers do not keep it.
func digestOfAuthored(pod *corev1.Pod) [sha256.Size]byte {
	authored := corev1.Pod{Spec: pod.Spec, ObjectMeta: metav1.ObjectMeta{
		Labels: pod.Labels, Annotations: maps.Clone(pod.Annotations), OwnerReferences: pod.OwnerReferences, Finalizers: pod.Finalizers,
	}}
	delete(authored.Annotations, podstate.Annotation)
	// A pod that was decoded can be encoded.
	encoded, _ := authored.Marshal()
	return sha256.Sum256(encoded)
}
