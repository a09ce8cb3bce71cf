package decide

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/podstate"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// No pod reaches this count in years of failing, and it leaves room to go on counting.
const plausibleCount = 1 << 24

// backOffReasons are those that a state can hold. They become a metric's label.
var backOffReasons = []string{
	"", reasonCrashLoop, task.ReasonUnsupported, task.ReasonInvalidImageName, task.ReasonErrImagePull, task.ReasonConfigError,
	task.ReasonThrottled, task.ReasonNoCapacity, task.ReasonQuota, task.ReasonNoAddress, task.ReasonDenied, task.ReasonUnavailable,
	task.ReasonLaunchFailed, task.ReasonStartTimeout, task.ReasonLauncherUnreachable, task.ReasonMountError,
}

// Verify holds a state that only the pod's annotation has against the pod's status and
// its tasks, which the pod's author cannot write. It returns the state to go on from,
// or false if they contradict it.
func Verify(s podstate.State, pod *corev1.Pod, tasks []*Task, now time.Time) (podstate.State, bool) {
	if max(s.Seq, int64(s.Attempt), int64(s.Failures), int64(s.Crashes)) > plausibleCount || (s.Open && (s.Task != "" || s.Ended)) {
		return s, false
	}
	running := runningTaskID(&pod.Status)
	if s.Final != "" {
		return s, s.Final == pod.Status.Phase && pod.Status.Reason != reasonProviderFailed && running == ""
	}
	if running != "" && (running != task.ID(s.Task) || s.Ended) {
		return s, false
	}

	var own *Task
	for _, t := range tasks {
		switch {
		case t.Owner.Attempt == s.Attempt && !s.Ended && (t.ARN == s.Task || s.Open):
			own = t
		case !t.Stopping() && !t.Lost, t.ARN == s.Task && !s.Ended:
			return s, false
		}
	}
	images, initImages := imageDigests(pod, nil)
	earliest := scheduledAt(pod)
	switch {
	case own != nil && own.Version < s.TaskVersion:
		return s, false
	case own != nil:
		if earliest = own.CreatedAt; s.Images != images || s.InitImages != initImages {
			s.Images, s.InitImages = imageDigests(pod, &own.Snapshot)
		}
	case s.Task != "" && !s.Ended && (showsTask(&pod.Status, s.Task) || now.Sub(within(s.Since, earliest, now)) > tokenMemory):
		// The status shows the task, or ECS may have forgotten it. The reconcile will ask for it by name.
		s.Images, s.InitImages = images, initImages
	case s.Open || (s.Task != "" && !s.Ended):
		// Nothing shows that this launch happened. Sending it again finds its task, if there is one.
		s.Attempt, s.Open, s.Ended, s.Task, s.TaskVersion = max(s.Attempt, 1), true, false, "", 0
		s.Images, s.InitImages = images, initImages
	}

	s.Since = within(s.Since, earliest, now)
	if !slices.Contains(backOffReasons, s.Reason) || s.NextTry.After(now.Add(2*maxBackOff)) {
		s.Reason, s.Message, s.NextTry = "", "", time.Time{}
	}
	s.Message = clip(s.Message)
	return s, true
}

// runningTaskID returns the task in which a status shows a container running, if any.
func runningTaskID(status *corev1.PodStatus) string {
	for _, list := range [][]corev1.ContainerStatus{status.ContainerStatuses, status.InitContainerStatuses} {
		for i := range list {
			if rest, ours := strings.CutPrefix(list[i].ContainerID, containerIDScheme); ours && list[i].State.Running != nil {
				id, _, _ := strings.Cut(rest, "/")
				return id
			}
		}
	}
	return ""
}

func showsTask(status *corev1.PodStatus, arn string) bool {
	return slices.ContainsFunc(slices.Concat(status.InitContainerStatuses, status.ContainerStatuses), func(c corev1.ContainerStatus) bool {
		return strings.HasPrefix(c.ContainerID, containerIDScheme+task.ID(arn)+"/")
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
