// Package decide is the node's judgement of one pod: a pure function from the
// pod, its tasks and the time to a status, the actions and when to look again.
//
// Start at Decide. Every function here takes values and returns new ones. A step
// that wants something done returns Effects, which its caller merges. The stages
// of an attempt and the transitions between them are in package podstate.
package decide

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
	"github.com/fargate-kubelet/fargate-kubelet/internal/podstate"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// Policy holds the operator's settings.
type Policy struct {
	// StartTimeout is how long a task may go without starting a container.
	StartTimeout time.Duration
	// RetryWindow is how long after its failure another provider's pod is still retried.
	RetryWindow time.Duration
	// Consistency is how long ECS's reads may miss a new task.
	Consistency time.Duration
}

// Task is the newest snapshot of a task that provably belongs to the pod.
type Task struct {
	task.Snapshot
	Owner task.Owner
	// ReadAt is when the last reconcile that found the task began.
	ReadAt time.Time
	// HeardAt is when this process learnt of this version.
	HeardAt time.Time
	// Lost means that ECS has forgotten the task, so its end is unknown.
	Lost bool
}

// Over reports whether nothing is left of the task.
func (t *Task) Over() bool { return t.Lost || t.Stopped() }

// neverSeen reports whether the task is only an ARN from the pod's state, which ECS does not know.
func (t *Task) neverSeen() bool { return t.Lost && t.LastStatus == "" }

// Progress is what this process knows of the open attempt's RunTask calls.
type Progress struct {
	InFlight bool
	// UnsureAt is the last time at which a call may have launched a task unseen.
	// It is zero when none can have.
	UnsureAt time.Time
	// Inherited says that another process began the attempt.
	Inherited bool
	// Result is the last call's answer, until the state has taken it in.
	Result *task.LaunchResult
	// RetryNow says that an object which the pod waited for has changed.
	RetryNow bool
}

// Input is everything that a decision may depend on. Decide changes none of it.
type Input struct {
	Now    time.Time
	Policy *Policy
	Pod    *corev1.Pod
	// ImageEditedAt is when this process last saw one of the pod's images change, if it has.
	ImageEditedAt time.Time
	// Verdict is the result of parsing Pod. Only Orphan does without its Model.
	Verdict podmodel.Verdict
	// State has Seq 0 for a pod that this node has not written to.
	State podstate.State
	// Previous is the status that this node last wrote, if it remembers one, else the pod's.
	Previous *corev1.PodStatus
	Tasks    []*Task
	Launch   Progress
	// Report is the latest one from the channel to any of the pod's tasks.
	Report *intent.Report
	// ClusterReadAt is when the last complete cluster-wide reconcile began.
	ClusterReadAt time.Time
	// ConfirmedAt is when the last cluster-wide reconcile began that a later one has confirmed.
	// One alone can miss a task that stops just then, in neither the running nor the stopped list.
	ConfirmedAt time.Time
	// ClusterReadProblem says why no cluster-wide reconcile has completed yet.
	ClusterReadProblem *task.Problem
	// SparesUnasked means that a spare of the pod's namespace has not said whose it is. Until
	// then no read of the cluster is complete for this pod, so ClusterReadAt and ConfirmedAt are zero.
	SparesUnasked bool
	// NameBusy means that an earlier pod of this name may still have a task.
	NameBusy bool
}

// Decision is carried out in this order: stops, the write, then launch or deletion.
type Decision struct {
	// Status is nil when the pod's status must be left as it is.
	Status *corev1.PodStatus
	State  podstate.State
	// Waiting is the reason of a launch that failed or cannot be made.
	Waiting string
	Effects
}

func (in Input) model() *podmodel.Model { return in.Verdict.Model }

func (in Input) deleting() bool { return in.Pod.DeletionTimestamp != nil }

func (in Input) launching() bool { return in.State.Stage() == podstate.Launching }

func (in Input) anyTaskLeft() bool {
	return slices.ContainsFunc(in.Tasks, func(t *Task) bool { return !t.Over() })
}

func (in Input) taskByARN(arn string) *Task {
	for _, t := range in.Tasks {
		if t.ARN == arn {
			return t
		}
	}
	return nil
}
