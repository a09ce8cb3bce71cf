package decide_test

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
	"github.com/fargate-kubelet/fargate-kubelet/syncer/internal/decide"
)

// change is something that happens between two decisions. Those of tasks apply to the newest.
type change func(*world)

func on(changes ...change) []change { return changes }

func (w *world) nextVersion() *decide.Task {
	t := w.Tasks[len(w.Tasks)-1]
	t.Version++
	t.UpdatedAt = w.Now
	return t
}

// appears adds task tN, with address 10.0.0.N, for the pod's present attempt.
func appears(w *world) {
	n := len(w.Tasks) + 1
	t := &decide.Task{Owner: task.Owner{UID: w.Pod.UID, Attempt: w.State.Attempt}, Snapshot: task.Snapshot{
		ARN: fmt.Sprintf("arn:aws:ecs:us-east-1:111122223333:task/c/t%d", n), IPv4: fmt.Sprintf("10.0.0.%d", n),
		Version: 1, LastStatus: pending, DesiredStatus: task.StatusRunning, CreatedAt: w.Now,
	}}
	for _, c := range slices.Concat(w.Pod.Spec.InitContainers, w.Pod.Spec.Containers) {
		t.Containers = append(t.Containers, task.Container{Name: c.Name, Image: c.Image, LastStatus: pending})
	}
	w.Tasks, w.Launch = append(w.Tasks, t), decide.Progress{}
}

func runs(names ...string) change {
	return func(w *world) {
		t := w.nextVersion()
		if t.PullStoppedAt.IsZero() {
			t.PullStoppedAt = w.Now
		}
		for _, name := range names {
			t.Container(name).LastStatus = task.StatusRunning
		}
		if !slices.ContainsFunc(t.Containers, func(c task.Container) bool { return c.LastStatus == pending }) {
			t.LastStatus, t.StartedAt = task.StatusRunning, w.Now
		}
	}
}

func exits(name string, code int32) change {
	return func(w *world) {
		c := w.nextVersion().Container(name)
		c.LastStatus, c.ExitCode = task.StatusStopped, &code
	}
}

func because(name, reason string) change {
	return func(w *world) { w.nextVersion().Container(name).Reason = reason }
}

func stopping(code, reason string) change {
	return func(w *world) {
		t := w.nextVersion()
		t.DesiredStatus, t.StopCode, t.StoppedReason = task.StatusStopped, code, reason
	}
}

func stopOrdered(cause decide.StopCause) change { return stopping("UserInitiated", cause.Reason()) }

var (
	spotWarning = stopping("SpotInterruption", "Your Spot Task was interrupted.")
	retirement  = stopping("ServiceSchedulerInitiated", "ECS is performing maintenance on the underlying infrastructure hosting the task")
	outsideStop = stopping("UserInitiated", "Task stopped by user")
	failedStart = stopping("TaskFailedToStart", "Task failed to start")
	failedPull  = stopping("TaskFailedToStart", "CannotPullContainerError: not found")
)

func stopped(w *world) {
	if !w.nextVersion().Stopping() {
		stopping("EssentialContainerExited", "Essential container in task exited")(w)
	}
	t := w.nextVersion()
	t.LastStatus, t.ExecutionStoppedAt, t.StoppedAt = task.StatusStopped, w.Now, w.Now
	for i := range t.Containers {
		t.Containers[i].LastStatus = task.StatusStopped
	}
}

func lost(w *world)        { w.Tasks[len(w.Tasks)-1].Lost = true }
func reread(w *world)      { w.Tasks[len(w.Tasks)-1].ReadAt = w.Now }
func clusterRead(w *world) { w.ClusterReadAt, w.ConfirmedAt = w.Now, w.Now }
func retryNow(w *world)    { w.Launch.RetryNow = true }
func deleted(w *world)     { w.Pod.DeletionTimestamp = new(metav1.NewTime(w.Now)) }

func answered(outcome task.Outcome, reason string) change {
	return func(w *world) {
		w.Launch.InFlight = false
		w.Launch.Result = &task.LaunchResult{Outcome: outcome, Problem: task.Problem{Reason: reason, Message: "AWS's words"}}
		if outcome == task.Unknown {
			w.Launch.UnsureAt = w.Now
		}
	}
}

func deadline(seconds int64) change {
	return func(w *world) { w.Pod.Spec.ActiveDeadlineSeconds = &seconds }
}

func newImage(w *world) { w.Pod.Spec.Containers[0].Image = "app:2" }

func controlled(w *world) {
	w.Pod.OwnerReferences = []metav1.OwnerReference{{Kind: "Job", Name: "job", Controller: new(true)}}
}

// written puts another writer's status on the pod.
func written(phase corev1.PodPhase, reason, message string, states ...corev1.ContainerState) change {
	return func(w *world) {
		w.Pod.Status = corev1.PodStatus{Phase: phase, Reason: reason, Message: message}
		for i, state := range states {
			w.Pod.Status.ContainerStatuses = append(w.Pod.Status.ContainerStatuses,
				corev1.ContainerStatus{Name: w.Pod.Spec.Containers[i].Name, State: state})
		}
	}
}

var (
	saidRunning   = corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}
	saidCompleted = corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Reason: "Completed"}}
)
