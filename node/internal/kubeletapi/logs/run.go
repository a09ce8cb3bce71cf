package logs

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
	"github.com/fargate-kubelet/fargate-kubelet/internal/pod/taskdef"
	"github.com/fargate-kubelet/fargate-kubelet/internal/podstate"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// runID names one run of a container.
type runID struct {
	task, container string
	// restarts counts a sidecar's earlier runs in the same task, which share its stream.
	restarts int
}

type run struct {
	runID
	// finished is zero while it runs.
	started, finished time.Time
	// Its lines are those of its stream in [from, until). Zero is no bound.
	from, until time.Time
}

func parseID(containerID string) (runID, bool) {
	rest, ours := strings.CutPrefix(containerID, "ecs://")
	rest, count, _ := strings.Cut(rest, "#")
	taskID, container, named := strings.Cut(rest, "/")
	restarts, _ := strconv.Atoi(count)
	return runID{taskID, container, restarts}, ours && named
}

func statusOf(pod *corev1.Pod, container string) *corev1.ContainerStatus {
	for _, statuses := range [][]corev1.ContainerStatus{pod.Status.ContainerStatuses, pod.Status.InitContainerStatuses} {
		for i := range statuses {
			if statuses[i].Name == container {
				return &statuses[i]
			}
		}
	}
	return nil
}

// runsOf returns the runs that a status shows as its state and its last state. Either may be nil.
func runsOf(status *corev1.ContainerStatus) (current, last *run) {
	from := func(containerID string, started, finished time.Time) *run {
		if id, ok := parseID(containerID); ok {
			return &run{runID: id, started: started, finished: finished}
		}
		return nil
	}
	ended := func(exit *corev1.ContainerStateTerminated) *run {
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
	// Only the status's own ID is sure to carry the count.
	if newest, ok := parseID(status.ContainerID); ok {
		switch {
		case current != nil && current.task == newest.task:
			current.restarts = newest.restarts
			if last != nil && last.task == newest.task {
				// The launcher leaves a second between runs, so the start's whole second is after the exit.
				last.restarts, last.until = newest.restarts-1, current.started
			}
		case last != nil && last.task == newest.task:
			last.restarts = newest.restarts
		}
	}
	for _, r := range []*run{current, last} {
		if r != nil && r.restarts > 0 {
			r.from = r.started
		}
	}
	return current, last
}

// chooseRun picks the run that a kubelet would, or refuses in a kubelet's words.
func chooseRun(pod *corev1.Pod, container string, previous bool) (run, error) {
	named := func(c corev1.Container) bool { return c.Name == container }
	is := func(what string) (run, error) {
		return run{}, refuse(http.StatusBadRequest, "container %q in pod %q is %s", container, pod.Name, what)
	}
	status := statusOf(pod, container)
	if status == nil {
		if !slices.ContainsFunc(pod.Spec.Containers, named) && !slices.ContainsFunc(pod.Spec.InitContainers, named) {
			return run{}, refuse(http.StatusNotFound, "container %q not found in pod %q", container, pod.Name)
		}
		return is("not available")
	}
	current, last := runsOf(status)
	switch waiting := status.State.Waiting; {
	case previous && last == nil:
		return run{}, refuse(http.StatusBadRequest, "previous terminated container %q in pod %q not found", container, pod.Name)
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

// updated brings a run up to a newer status, which is nil if the pod is gone.
func (r run) updated(status *corev1.ContainerStatus, now time.Time) run {
	var current, last *run
	if status != nil {
		current, last = runsOf(status)
	}
	for _, shown := range []*run{current, last} {
		if shown != nil && shown.runID == r.runID {
			r.finished, r.until = shown.finished, cmp.Or(r.until, shown.until)
			return r
		}
	}
	if next := cmp.Or(last, current); next != nil && next.task == r.task && next.restarts > r.restarts {
		r.until = cmp.Or(r.until, next.started)
	}
	r.finished = cmp.Or(r.finished, now)
	return r
}

// sharpened replaces a status's whole seconds with the agent's exact times,
// since only a second may lie between a sidecar's runs.
func (r run) sharpened(report intent.Report) run {
	if report.Agent == nil || task.ID(report.ARN) != r.task {
		return r
	}
	told := report.Agent.Container(r.container)
	if told == nil || told.LastExit == nil {
		return r
	}
	exit, newest := told.LastExit, int(told.Restarts)
	lastEnded := newest
	if !told.StartedAt.IsZero() {
		lastEnded--
		// The driver stamps a line when it reads it, so neither end of the gap is safe.
		between := exit.FinishedAt.Add(told.StartedAt.Sub(exit.FinishedAt) / 2)
		switch r.restarts {
		case newest:
			r.from = between
		case lastEnded:
			r.until = between
		}
	}
	if r.restarts == lastEnded && r.restarts > 0 && !exit.StartedAt.IsZero() {
		r.from = later(r.from, exit.StartedAt.Add(-startSlack))
	}
	return r
}

// startSlack allows for a process that prints before its launcher notes its start.
const startSlack = 20 * time.Millisecond

// streamNames lists the names that a run's stream can have, the likeliest first.
func streamNames(pod *corev1.Pod, id runID, cluster string) []string {
	ours := taskdef.LogStream(id.task, id.container)
	adopted := fmt.Sprintf("vk-podspec_%s_%s_%s_%s/%[4]s/%s", task.ID(cluster), pod.Namespace, pod.Name, id.container, id.task)
	stored, _ := podstate.Stored(pod)
	state, err := podstate.Parse(stored, pod.UID)
	switch {
	case err != nil || task.ID(state.Task) != id.task:
		// The pod does not record who launched its earlier tasks.
		return []string{ours, adopted}
	case state.Attempt == 0:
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
