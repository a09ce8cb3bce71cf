// Package intent holds what the syncer asks of the node for one pod, and what it hears back.
package intent

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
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

// Link asks for a channel to the agent of a pod's live, wrapped task.
type Link struct {
	// Pod is the pod's newest version. It is shared with caches and must not be changed.
	Pod *corev1.Pod
	// Model is the parsed form of Pod.
	Model *pod.Model
	Owner task.Owner
	ARN   string
	// Spare is zero unless the task was started as one. Its agent has then confirmed that it is Owner's.
	Spare task.Spare
	// Addresses has at least one, IPv4 first.
	Addresses []string
	// AgentRunning says that ECS has started the agent, so that a failure to connect means something.
	AgentRunning bool
	// Released lets the node send the pod to the agent, which then starts its containers. The pod's
	// state records this first, so that a restarted node knows that they may have run.
	Released bool
	// Finished names app containers that the task does not have.
	Finished []string
	// KillAt is the end of an ending pod's grace period, and otherwise zero.
	KillAt time.Time
	// Drain has the launcher stop the containers, since ECS would not wait until KillAt.
	Drain bool
	// StopContainers names containers for the launcher to stop for good, while the others go on.
	StopContainers []string
	// Recorded is the Seq of the agent's last report whose termination messages and restarts are all in the pod's status.
	Recorded int64
}

// Token names the task's agent on the channel.
func (l *Link) Token() string {
	if l.Spare.ID != "" {
		return l.Spare.ClientToken()
	}
	return l.Owner.ClientToken()
}

// Report is what the node has received on a pod's channel.
type Report struct {
	ARN       string
	Connected bool
	// Problem says why there is no connection, or why the pod cannot be sent.
	Problem task.Problem
	// Agent is the agent's last report, which is kept when the connection ends. It is nil before the first.
	Agent *channel.Report
	// ChangedAt is when the change that Agent reports happened. It is zero if that is unknown.
	ChangedAt time.Time
}
