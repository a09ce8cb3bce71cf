package logs

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
	"github.com/fargate-kubelet/fargate-kubelet/internal/pod/taskdef"
	"github.com/fargate-kubelet/fargate-kubelet/internal/podstate"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// instance is one start of a container, up to its exit. A sidecar's instances in one task share a log stream.
type instance struct {
	id task.ContainerID
	// finished is zero while it runs.
	started, finished time.Time
	// The instance's lines are those of its log stream in [from, until). Zero is no bound.
	from, until time.Time
}

func statusOf(pod *corev1.Pod, container string) *corev1.ContainerStatus {
	for _, status := range slices.Concat(pod.Status.ContainerStatuses, pod.Status.InitContainerStatuses) {
		if status.Name == container {
			return &status
		}
	}
	return nil
}

// instancesOf returns the instances that a status shows as its state and its last state. Either may be nil.
func instancesOf(status *corev1.ContainerStatus) (current, last *instance) {
	from := func(containerID string, started, finished time.Time) *instance {
		if id, ours := task.ParseContainerID(containerID); ours && id.Container != "" {
			return &instance{id: id, started: started, finished: finished}
		}
		return nil
	}
	ended := func(exit *corev1.ContainerStateTerminated) *instance {
		if exit == nil {
			return nil
		}
		// A status cuts times to the second.
		return from(exit.ContainerID, exit.StartedAt.Time, exit.FinishedAt.Add(time.Second))
	}
	current, last = ended(status.State.Terminated), ended(status.LastTerminationState.Terminated)
	if running := status.State.Running; running != nil {
		current = from(status.ContainerID, running.StartedAt.Time, time.Time{})
	}
	// Only the status's own ID is sure to carry the count of restarts. A terminated state's may lack it.
	if newest, ours := task.ParseContainerID(status.ContainerID); ours && newest.Container != "" {
		switch {
		case current != nil && current.id.Task == newest.Task:
			current.id.Restarts = newest.Restarts
			if last != nil && last.id.Task == newest.Task {
				// The launcher leaves a second between instances, so the start's whole second is after the exit.
				last.id.Restarts, last.until = newest.Restarts-1, current.started
			}
		case last != nil && last.id.Task == newest.Task:
			last.id.Restarts = newest.Restarts
		}
	}
	for _, in := range []*instance{current, last} {
		if in != nil && in.id.Restarts > 0 {
			in.from = in.started
		}
	}
	return current, last
}

// chooseInstance picks the instance that a kubelet would, or refuses in a kubelet's words.
func chooseInstance(pod *corev1.Pod, container string, previous bool) (instance, error) {
	is := func(what string) (instance, error) {
		return instance{}, refuse(http.StatusBadRequest, "container %q in pod %q is %s", container, pod.Name, what)
	}
	status := statusOf(pod, container)
	if status == nil {
		if _, exists := podmodel.Read(pod).Container(container); !exists {
			return instance{}, refuse(http.StatusNotFound, "container %q not found in pod %q", container, pod.Name)
		}
		return is("not available")
	}
	current, last := instancesOf(status)
	switch waiting := status.State.Waiting; {
	case previous && last == nil:
		return instance{}, refuse(http.StatusBadRequest, "previous terminated container %q in pod %q not found", container, pod.Name)
	case previous:
		return *last, nil
	case status.State.Running != nil && current == nil:
		return is("not available: the node has not found its task")
	case current != nil || last != nil:
		return *cmp.Or(current, last), nil
	case status.State.Terminated != nil || status.LastTerminationState.Terminated != nil:
		return is("terminated")
	case waiting == nil:
		return is("waiting to start - no logs yet")
	case waiting.Reason == task.ReasonErrImagePull:
		return is("waiting to start: image can't be pulled")
	case waiting.Reason == "ImagePullBackOff":
		return is("waiting to start: trying and failing to pull image")
	default:
		return is("waiting to start: " + waiting.Reason)
	}
}

// updated brings an instance up to a newer status, which is nil if the pod is gone.
func (in instance) updated(status *corev1.ContainerStatus, now time.Time) instance {
	var current, last *instance
	if status != nil {
		current, last = instancesOf(status)
	}
	for _, shown := range []*instance{current, last} {
		if shown != nil && shown.id == in.id {
			in.finished, in.until = shown.finished, cmp.Or(in.until, shown.until)
			return in
		}
	}
	if next := cmp.Or(last, current); next != nil && next.id.Task == in.id.Task && next.id.Restarts > in.id.Restarts {
		in.until = cmp.Or(in.until, next.started)
	}
	in.finished = cmp.Or(in.finished, now)
	return in
}

// withExactTimes replaces a status's whole seconds with the agent's exact times,
// since only a second may lie between a sidecar's instances.
func (in instance) withExactTimes(report intent.Report) instance {
	if report.Agent == nil || task.ID(report.ARN) != in.id.Task {
		return in
	}
	reported := report.Agent.Container(in.id.Container)
	if reported == nil || reported.LastExit == nil {
		return in
	}
	exit, newest := reported.LastExit, int(reported.Restarts)
	lastEnded := newest
	if !reported.StartedAt.IsZero() {
		lastEnded--
		// The log driver stamps a line when it reads it, so a line may fall just inside either end of the gap.
		between := exit.FinishedAt.Add(reported.StartedAt.Sub(exit.FinishedAt) / 2)
		switch in.id.Restarts {
		case newest:
			in.from = between
		case lastEnded:
			in.until = between
		}
	}
	if in.id.Restarts == lastEnded && in.id.Restarts > 0 && !exit.StartedAt.IsZero() {
		in.from = later(in.from, exit.StartedAt.Add(-startSlack))
	}
	return in
}

// startSlack allows for a process that prints before its launcher notes its start.
const startSlack = 20 * time.Millisecond

// streamNames lists the names that an instance's stream can have, the likeliest first.
func streamNames(pod *corev1.Pod, id task.ContainerID, cluster string) []string {
	ours := taskdef.LogStream(id.Task, id.Container)
	adopted := fmt.Sprintf("vk-podspec_%s_%s_%s_%s/%[4]s/%s", task.ID(cluster), pod.Namespace, pod.Name, id.Container, id.Task)
	stored, _ := podstate.Stored(pod)
	state, err := podstate.Parse(stored, pod.UID)
	switch {
	case err != nil || task.ID(state.Task) != id.Task:
		// The pod does not record who launched its earlier tasks.
		return []string{ours, adopted}
	case state.NamesLegacyTask():
		return []string{adopted}
	}
	return []string{ours}
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
