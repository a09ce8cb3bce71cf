// Package intent holds what the syncer asks of the node for one pod, and what it hears back.
package intent

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/pod"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// LaunchRequest asks for one attempt of one pod. Repeating it is safe.
type LaunchRequest struct {
	// Pod is shared with caches and must not be changed.
	Pod *corev1.Pod
	// Model is the parsed form of Pod.
	Model *pod.Model
	Owner task.Owner
	// Finished names app containers that have completed and must not run again.
	Finished []string
	// AvoidSubnet is where the last attempt found no address or capacity.
	AvoidSubnet string
	// SpotUnavailable says that the last attempt found no Spot capacity, or lost it.
	SpotUnavailable bool
	// Failures counts the launches that failed in a row before this one.
	Failures int
}
