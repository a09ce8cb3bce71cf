package driver

import (
	"crypto/sha256"
	"maps"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
	"github.com/fargate-kubelet/fargate-kubelet/internal/podstate"
)

// checkedPod is the last verdict on a pod, and what it was given for.
type checkedPod struct {
	resourceVersion string
	digest          [sha256.Size]byte
	verdict         podmodel.Verdict
}

// verdictOf parses a pod only if its author has changed it since the last call.
func (d *Driver) verdictOf(pod *corev1.Pod) podmodel.Verdict {
	stored, _ := d.verdicts.Load(pod.UID)
	last, found := stored.(checkedPod)
	if found && last.resourceVersion == pod.ResourceVersion {
		return last.verdict
	}
	digest, verdict := digestOfAuthored(pod), last.verdict
	if digest != last.digest {
		verdict = d.Launcher.Check(pod)
	}
	d.verdicts.Store(pod.UID, checkedPod{pod.ResourceVersion, digest, verdict})
	return verdict
}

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
