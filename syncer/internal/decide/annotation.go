package decide

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/crashloop"
	"github.com/fargate-kubelet/fargate-kubelet/internal/podstate"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

const (
	// No pod reaches this count in years of failing, and it leaves room to go on counting.
	plausibleCount = 1 << 24
	// No back-off is longer than half of this.
	plausibleWait = 10 * time.Minute
)

// Verify checks a state that only the pod's annotation has against the pod's status and its
// tasks, which the pod's author cannot write. It returns the state to go on from, or false
// if they contradict it or cannot yet confirm it.
func Verify(in Input) (podstate.State, bool) {
	s, status := in.State, &in.Pod.Status
	running := runningTaskID(status)
	switch {
	case max(s.Seq, int64(s.Attempt), int64(s.Failures), int64(s.Crashes)) > plausibleCount || !s.Consistent():
		return s, false
	case s.Stage() == podstate.Final:
		return s, s.Final == status.Phase && status.Reason != reasonProviderFailed && running == ""
	case running != "" && running != task.ID(s.CurrentTask()):
		return s, false
	}

	var own *Task
	for _, t := range in.Tasks {
		switch named := t.ARN == s.CurrentTask(); {
		case t.Owner.Attempt == s.Attempt && (named || in.launching()):
			own = t
		case named || (!t.Stopping() && !t.Lost):
			return s, false
		}
	}
	images, initImages := imageDigests(in.model(), nil)
	earliest := scheduledAt(in.Pod)
	switch arn := s.CurrentTask(); {
	case own != nil && !own.Lost && own.Version < s.TaskVersion:
		// A lost task's version shows nothing: it may come from a late event.
		return s, false
	case own != nil:
		if earliest = own.CreatedAt; s.Images != images || s.InitImages != initImages {
			s.Images, s.InitImages = imageDigests(in.model(), &own.Snapshot)
		}
	case arn != "" && (showsTask(status, arn) || in.Now.Sub(within(s.Since, earliest, in.Now)) > tokenMemory):
		// The status shows the task, or ECS may have forgotten it. The reconcile will ask for it by name.
		if in.ConfirmedAt.IsZero() {
			// One read can miss a task, and a forged TaskVersion would then be waited for without end.
			return s, false
		}
		s.Images, s.InitImages = images, initImages
	case arn != "" || in.launching():
		// Nothing shows that this launch happened. Sending it again finds its task, if there is one.
		s = s.RepeatLaunch()
		s.Images, s.InitImages = images, initImages
	}

	s.Since = within(s.Since, earliest, in.Now)
	// The reason becomes a metric's label, so it must be one of the node's own.
	knownReason := s.Reason == "" || s.Reason == crashloop.Reason || task.IsReason(s.Reason)
	if !knownReason || s.NextTry.After(in.Now.Add(plausibleWait)) {
		s.Reason, s.Message, s.NextTry = "", "", time.Time{}
	}
	s.Message = task.Clip(s.Message)
	return s, true
}

// CanRefute reports whether enough has been read to drop a state that Verify rejects.
// One reconcile can be stale, and a task that only an event shows as live may be long gone.
func CanRefute(in Input) bool {
	return !in.ConfirmedAt.IsZero() && !slices.ContainsFunc(in.Tasks, func(t *Task) bool { return t.ReadAt.IsZero() && !t.Over() })
}

// runningTaskID returns the task in which a status shows a container running, if any.
func runningTaskID(status *corev1.PodStatus) string {
	for _, c := range slices.Concat(status.ContainerStatuses, status.InitContainerStatuses) {
		if id, ours := task.ParseContainerID(c.ContainerID); ours && c.State.Running != nil {
			return id.Task
		}
	}
	return ""
}

func showsTask(status *corev1.PodStatus, arn string) bool {
	return slices.ContainsFunc(slices.Concat(status.InitContainerStatuses, status.ContainerStatuses), func(c corev1.ContainerStatus) bool {
		id, ours := task.ParseContainerID(c.ContainerID)
		return ours && id.Task == task.ID(arn)
	})
}

// scheduledAt is when a node can first have seen the pod.
func scheduledAt(pod *corev1.Pod) time.Time {
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.LastTransitionTime.After(pod.CreationTimestamp.Time) {
			return c.LastTransitionTime.Time
		}
	}
	return pod.CreationTimestamp.Time
}

func within(t, earliest, latest time.Time) time.Time {
	switch {
	case t.After(latest):
		t = latest
	case t.Before(earliest):
		t = earliest
	}
	return podstate.Time(t)
}
