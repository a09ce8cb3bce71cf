package syncer

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
	"github.com/fargate-kubelet/fargate-kubelet/internal/podstate"
	"github.com/fargate-kubelet/fargate-kubelet/syncer/internal/ledger"
)

const (
	podCallTimeout = 10 * time.Second
	podsPerPage    = 500
)

// apiServer is the real driver.APIServer.
type apiServer struct {
	kube     kubernetes.Interface
	nodeName string
}

func (a apiServer) Get(ctx context.Context, pod *corev1.Pod) (*corev1.Pod, error) {
	ctx, cancel := context.WithTimeout(ctx, podCallTimeout)
	defer cancel()
	live, err := a.kube.CoreV1().Pods(pod.Namespace).Get(ctx, pod.Name, metav1.GetOptions{})
	return trimmed(live, pod, err)
}

func (a apiServer) PatchStatus(ctx context.Context, pod *corev1.Pod, write *ledger.Write) (*corev1.Pod, error) {
	patch, err := statusPatch(pod, write.Status, write.Annotation)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, podCallTimeout)
	defer cancel()
	// Validation would cost the API server a second parse, and an older one a warning for each new field.
	options := metav1.PatchOptions{FieldValidation: metav1.FieldValidationIgnore}
	stored, err := a.kube.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.MergePatchType, patch, options, "status")
	return trimmed(stored, pod, err)
}

// Delete uses the REST client, because the typed client drops the reply.
func (a apiServer) Delete(ctx context.Context, pod *corev1.Pod) (*corev1.Pod, error) {
	ctx, cancel := context.WithTimeout(ctx, podCallTimeout)
	defer cancel()
	left := &corev1.Pod{}
	err := a.kube.CoreV1().RESTClient().Delete().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).
		Body(&metav1.DeleteOptions{GracePeriodSeconds: new(int64(0)), Preconditions: metav1.NewUIDPreconditions(string(pod.UID))}).
		Do(ctx).Into(left)
	return trimmed(left, pod, err)
}

func (a apiServer) EachPod(ctx context.Context, take func(*corev1.Pod)) error {
	options := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", a.nodeName).String(), Limit: podsPerPage}
	for {
		page, err := a.kube.CoreV1().Pods(metav1.NamespaceAll).List(ctx, options)
		if err != nil {
			return fmt.Errorf("list the node's pods: %w", err)
		}
		for i := range page.Items {
			take(&page.Items[i])
		}
		if options.Continue = page.Continue; options.Continue == "" {
			return nil
		}
	}
}

func trimmed(reply, earlier *corev1.Pod, err error) (*corev1.Pod, error) {
	if err != nil {
		return nil, err
	}
	podmodel.Trim(reply, earlier)
	return reply, nil
}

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
