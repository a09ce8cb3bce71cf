package logs

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/crashloop"
	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
	"github.com/fargate-kubelet/fargate-kubelet/internal/pod/taskdef"
	"github.com/fargate-kubelet/fargate-kubelet/internal/podstate"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// instance is one start of a container, up to its exit. A container's instances in one task share a log stream.
type instance struct {
	id task.ContainerID
	// finished is zero while it runs.
	started, finished time.Time
	// exact says that the times are the launcher's. A status cuts its own to the second.
	exact bool
	// The instance's lines are those of its log stream in [from, until). Zero is no bound.
	from, until time.Time
}

// startSlack allows for a process that prints before a launcher of revision 0 notes its start.
// It leaves most of the gap between instances to the earlier one, since the log driver stamps a line when it reads it.
const startSlack = channel.RunGap / 3

// linesAfter is where the next instance's lines begin, if this one finished at exactly that time.
func linesAfter(finished time.Time) time.Time { return finished.Add(channel.RunGap - startSlack) }

func statusOf(pod *corev1.Pod, container string) *corev1.ContainerStatus {
	for _, status := range slices.Concat(pod.Status.ContainerStatuses, pod.Status.InitContainerStatuses) {
		if status.Name == container {
			return &status
		}
	}
	return nil
}

// newInstance returns nil for an ID that is not this node's.
func newInstance(containerID string, started, finished time.Time) *instance {
	id, ours := task.ParseContainerID(containerID)
	if !ours || id.Container == "" {
		return nil
	}
	if started, finished, exact := task.RunTimes(containerID); exact {
		return &instance{id: id, started: started, finished: finished, exact: true, from: started.Add(-startSlack)}
	}
	return &instance{id: id, started: started, finished: finished, from: started}
}

func endedInstance(exit *corev1.ContainerStateTerminated) *instance {
	if exit == nil {
		return nil
	}
	return newInstance(exit.ContainerID, exit.StartedAt.Time, exit.FinishedAt.Add(time.Second))
}

// instancesOf returns the instances that a status shows as its state and its last state. Either may be nil.
func instancesOf(status *corev1.ContainerStatus) (current, last *instance) {
	current, last = endedInstance(status.State.Terminated), endedInstance(status.LastTerminationState.Terminated)
	if running := status.State.Running; running != nil {
		current = newInstance(status.ContainerID, running.StartedAt.Time, time.Time{})
	}
	// A terminated state's ID that lacks the times may lack the count of restarts too. The status's own ID has it.
	newest, _ := task.ParseContainerID(status.ContainerID)
	restarts := newest.Restarts
	for _, in := range []*instance{current, last} {
		if in == nil {
			continue
		}
		if in.id.Task == newest.Task {
			if !in.exact {
				in.id.Restarts = restarts
			}
			restarts--
		}
		if in.id.Restarts <= 0 {
			in.from = time.Time{}
		}
	}
	if last != nil && last.exact && last.id.Task == newest.Task && last.id.Restarts < newest.Restarts {
		last.until = linesAfter(last.finished)
	}
	if current != nil && last != nil && current.id.Task == last.id.Task && current.id.Restarts > 0 {
		// With no exact times, the launcher is one that leaves a second between instances.
		current.from = later(current.from, last.until)
		last.until = current.from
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
		in.until = cmp.Or(in.until, next.from)
	}
	in.finished = cmp.Or(in.finished, now)
	return in
}

// withReport ends an instance's lines as soon as the agent tells of a later one, whose lines may come before its status.
// It also gives the exact bounds that a status lacks if an older node wrote it.
func (in instance) withReport(report intent.Report) instance {
	if in.exact && !in.until.IsZero() || report.Agent == nil || task.ID(report.ARN) != in.id.Task {
		return in
	}
	reported := report.Agent.Container(in.id.Container)
	if reported == nil || reported.LastExit == nil || int(reported.Restarts) != in.id.Restarts+1 {
		return in
	}
	switch exit := reported.LastExit; {
	case !reported.StartedAt.IsZero():
		if in.until = reported.StartedAt.Add(-startSlack); in.id.Restarts > 0 {
			in.from = later(in.from, exit.StartedAt.Add(-startSlack))
		}
	case reported.Reason == crashloop.Reason:
		// The later instance has ended too.
		in.until = cmp.Or(exit.StartedAt, exit.FinishedAt).Add(-startSlack)
	}
	return in
}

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
