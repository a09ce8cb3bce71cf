package agents

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/pod/payload"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

const (
	// maxSkew is far above the 15 minutes at which AWS refuses a caller's clock.
	maxSkew = time.Hour
	// maxRestarts takes nine years at the longest back-off.
	maxRestarts = 1_000_000
	maxExitCode = 255
	maxStamp    = 64
)

// The reasons that a launcher gives.
var (
	waitReasons  = []string{"", "ContainerCreating", "CrashLoopBackOff", "CreateContainerConfigError", "CreateContainerError"}
	exitReasons  = []string{"", channel.ReasonStartError, "OOMKilled"}
	eventReasons = []string{"BackOff", "Failed", "FailedMount", "FailedPostStartHook", "FailedPreStopHook", "Killing", "ProbeWarning", "Unhealthy"}
)

// checker makes what an agent says fit for the pod's status and Events. It trusts none of it.
type checker struct {
	link *intent.Link
	now  time.Time
	hide func(string) string
}

// container reports whether the task has this container of the pod, and whether it is a sidecar.
func (k checker) container(name string) (found, sidecar bool) {
	spec := &k.link.Pod.Spec
	for i := range spec.InitContainers {
		if c := &spec.InitContainers[i]; c.Name == name {
			return true, c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways
		}
	}
	for i := range spec.Containers {
		if spec.Containers[i].Name == name {
			return !slices.Contains(k.link.Finished, name), false
		}
	}
	return false, false
}

func (k checker) text(text string) string { return channel.Clip(k.hide(text), channel.MaxText) }

func (k checker) admits(event channel.Event) bool {
	found, _ := k.container(event.Container)
	return (found || event.Container == "") && slices.Contains(eventReasons, event.Reason)
}

func (k checker) possible(at time.Time) bool {
	return at.After(k.link.Pod.CreationTimestamp.Add(-maxSkew)) && at.Before(k.now.Add(maxSkew))
}

// time keeps zero, which means "not yet". What stands in for an impossible time is the same in every report.
func (k checker) time(at time.Time) time.Time {
	if !at.IsZero() && !k.possible(at) {
		at = k.link.Pod.CreationTimestamp.Time
	}
	return at.UTC()
}

func (k checker) report(told *channel.Report) *channel.Report {
	report := &channel.Report{Seq: max(told.Seq, 0), HasPod: told.HasPod}
	for _, c := range told.Containers {
		found, sidecar := k.container(c.Name)
		if !found || report.Container(c.Name) != nil {
			continue
		}
		if !slices.Contains(waitReasons, c.Reason) {
			c.Reason = "ContainerCreating"
		}
		if !sidecar {
			c.Restarts, c.LastExit = 0, nil
		}
		c.StartedAt, c.Restarts = k.time(c.StartedAt), min(max(c.Restarts, 0), maxRestarts)
		c.Exit, c.LastExit = k.exit(c.Exit), k.exit(c.LastExit)
		report.Containers = append(report.Containers, c.WithTexts(k.text))
	}
	return report
}

func (k checker) exit(told *channel.Exit) *channel.Exit {
	if told == nil {
		return nil
	}
	exit := *told
	if exit.Code < 0 || exit.Code > maxExitCode {
		exit.Code = maxExitCode
	}
	if !slices.Contains(exitReasons, exit.Reason) {
		exit.Reason = ""
	}
	if spec := &k.link.Pod.Spec; exit.Reason != channel.ReasonStartError {
		share := channel.MaxTerminationMessages / (len(spec.InitContainers) + len(spec.Containers))
		exit.Message = channel.Clip(exit.Message, min(share, channel.MaxTerminationMessage))
	}
	exit.StartedAt, exit.FinishedAt = k.time(exit.StartedAt), k.time(exit.FinishedAt)
	return &exit
}

func (k checker) stamps(told map[string]string) map[string]string {
	stamps := map[string]string{}
	if len(told) == 0 {
		return stamps
	}
	for _, volume := range payload.Volumes(k.link.Pod) {
		if stamp := told[volume.Name]; stamp != "" && len(stamp) <= maxStamp {
			stamps[volume.Name] = stamp
		}
	}
	return stamps
}

func (k checker) usage(told *channel.Usage) *channel.Usage {
	usage := &channel.Usage{}
	for _, c := range told.Containers {
		found, _ := k.container(c.Name)
		if (found || c.Name == task.AgentContainer || c.Name == task.SetupContainer) && c.At.Sub(k.now).Abs() < maxSkew {
			if !k.possible(c.StartedAt) {
				c.StartedAt = time.Time{}
			}
			usage.Containers = append(usage.Containers, c)
		}
	}
	return usage
}
