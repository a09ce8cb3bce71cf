package pod

import (
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/fargate-kubelet/fargate-kubelet/internal/podstate"
)

const (
	// etcd takes 1.5 MiB by default, and a pod's status and state must fit too.
	maxPodBytes = 1536<<10 - 48<<10
	// maxObjects bounds what one pod has the node watch.
	maxObjects = 500
	// maxTokens bounds the calls to the API server at each of a pod's starts and renewals.
	maxTokens = 100
)

// overLimits says in which ways the pod would cost the node or the cluster too much.
func overLimits(pod *corev1.Pod, m *Model) (faults []string) {
	if size := storedSize(pod); size > maxPodBytes {
		faults = append(faults, fmt.Sprintf("spec and metadata: they come to more than %d KiB, so etcd would have no room for the pod's status; "+
			"move large values into ConfigMaps.", maxPodBytes>>10))
	}
	secrets := sets.New(m.References.Secrets...)
	for _, ref := range pod.Spec.ImagePullSecrets {
		secrets.Insert(ref.Name)
	}
	if objects := len(m.References.ConfigMaps) + len(secrets) + len(m.References.Claims); objects > maxObjects {
		faults = append(faults, fmt.Sprintf("spec.volumes, spec.imagePullSecrets, spec.containers[*].env and envFrom: they name %d ConfigMaps, Secrets and claims, "+
			"and the node watches at most %d for one pod; merge some.", objects, maxObjects))
	}
	if tokens := m.TokenCount(); m.Wrapped && tokens > maxTokens {
		faults = append(faults, fmt.Sprintf("spec.volumes: they have %d service account tokens, and the node keeps at most %d fresh for one pod; "+
			"mount one volume wherever a token is needed.", tokens, maxTokens))
	}
	return faults
}

// storedSize leaves out what the node writes, and what the API server drops from a pod that is too large.
func storedSize(pod *corev1.Pod) int {
	// Sizing a quantity writes to it, and others may be reading the pod.
	bare := corev1.Pod{ObjectMeta: pod.ObjectMeta, Spec: *pod.Spec.DeepCopy()}
	bare.ManagedFields, bare.Annotations = nil, maps.Clone(pod.Annotations)
	delete(bare.Annotations, podstate.Annotation)
	return bare.Size()
}
