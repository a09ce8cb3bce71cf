package syncer

import (
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/podstate"
)

// statusPatch returns a JSON merge patch of the fields that the node owns.
//
// It replaces lists whole, where a strategic merge would keep an old address
// beside a new one. That spares other writers' conditions because the status was
// built on this very version of the pod, which the patch names as its precondition.
func statusPatch(pod *corev1.Pod, status *corev1.PodStatus, annotation string) ([]byte, error) {
	type metadata struct {
		UID             string             `json:"uid"`
		ResourceVersion string             `json:"resourceVersion"`
		Annotations     map[string]*string `json:"annotations"`
	}
	// Nothing is omitted when empty: a null list or an empty text clears the field.
	type ownedStatus struct {
		Phase                      corev1.PodPhase          `json:"phase"`
		Reason                     string                   `json:"reason"`
		Message                    string                   `json:"message"`
		ObservedGeneration         int64                    `json:"observedGeneration"`
		StartTime                  any                      `json:"startTime"`
		HostIP                     string                   `json:"hostIP"`
		HostIPs                    []corev1.HostIP          `json:"hostIPs"`
		PodIP                      string                   `json:"podIP"`
		PodIPs                     []corev1.PodIP           `json:"podIPs"`
		Conditions                 []corev1.PodCondition    `json:"conditions"`
		InitContainerStatuses      []corev1.ContainerStatus `json:"initContainerStatuses"`
		ContainerStatuses          []corev1.ContainerStatus `json:"containerStatuses"`
		EphemeralContainerStatuses []corev1.ContainerStatus `json:"ephemeralContainerStatuses"`
	}
	// A null removes a copy that there is no longer room for.
	annotations := map[string]*string{podstate.Annotation: nil}
	if annotation != "" {
		annotations[podstate.Annotation] = &annotation
	}
	patch, err := json.Marshal(struct {
		Metadata metadata    `json:"metadata"`
		Status   ownedStatus `json:"status"`
	}{
		metadata{string(pod.UID), pod.ResourceVersion, annotations},
		ownedStatus{
			status.Phase, status.Reason, status.Message, status.ObservedGeneration, status.StartTime,
			status.HostIP, status.HostIPs, status.PodIP, status.PodIPs, status.Conditions,
			status.InitContainerStatuses, status.ContainerStatuses, status.EphemeralContainerStatuses,
		},
	})
	if err != nil {
		return nil, fmt.Errorf("encode status patch: %w", err)
	}
	return patch, nil
}
