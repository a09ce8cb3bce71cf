package agents

import (
	"slices"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/crashloop"
	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

const (
	// maxSkew is far above the 15 minutes at which AWS refuses a caller's clock.
	maxSkew = time.Hour
	// maxRestarts is what nine years at the longest back-off would reach.
	maxRestarts = 1_000_000
	maxExitCode = 255
	maxStamp    = 64
)

// These are all the reasons that a launcher gives.
var (
	waitReasons  = []string{"", "ContainerCreating", crashloop.Reason, "CreateContainerConfigError", "CreateContainerError"}
	exitReasons  = []string{"", channel.ReasonStartError, "OOMKilled"}
	eventReasons = []string{
		"BackOff", "Failed", "FailedMount", "FailedPostStartHook", "FailedPreStopHook", "Killing", "LifecycleHTTPFallback", "ProbeWarning", "Unhealthy",
		"SubPathLinked", "WritableRoot", "DNSConfigForming", "DNSConfigNotApplied", "ServiceUnreachable", reasonNoServices,
	}
)

// sanitizer makes what an agent sends fit for the pod's status and Events. It trusts none of it.
type sanitizer struct {
	link *intent.Link
	now  time.Time
	hide func(string) string
}

// inTask reports whether a name is that of one of the pod's containers, and the task has that container.
func (s sanitizer) inTask(name string) bool {
	_, found := s.link.Model.Container(name)
	return found && !slices.Contains(s.link.Finished, name)
}

func (s sanitizer) text(text string) string { return channel.Clip(s.hide(text), channel.MaxText) }

func (s sanitizer) admits(event channel.Event) bool {
	return (s.inTask(event.Container) || event.Container == "") && slices.Contains(eventReasons, event.Reason)
}

func (s sanitizer) possible(at time.Time) bool {
	return at.After(s.link.Pod.CreationTimestamp.Add(-maxSkew)) && at.Before(s.now.Add(maxSkew))
}

// time keeps zero, which means "not yet". It replaces an impossible time by the pod's creation, which is the same in every report.
func (s sanitizer) time(at time.Time) time.Time {
	if !at.IsZero() && !s.possible(at) {
		at = s.link.Pod.CreationTimestamp.Time
	}
	return at.UTC()
}

func (s sanitizer) report(sent *channel.Report) *channel.Report {
	report := &channel.Report{Seq: max(sent.Seq, 0), Revision: max(sent.Revision, 0), HasPod: sent.HasPod}
	for _, name := range sent.Present {
		if s.inTask(name) && !slices.Contains(report.Present, name) {
			report.Present = append(report.Present, name)
		}
	}
	for _, c := range sent.Containers {
		if !s.inTask(c.Name) || report.Container(c.Name) != nil {
			continue
		}
		if !slices.Contains(waitReasons, c.Reason) {
			c.Reason = "ContainerCreating"
		}
		c.StartedAt, c.Restarts = s.time(c.StartedAt), min(max(c.Restarts, 0), maxRestarts)
		c.Exit, c.LastExit, c.User = s.exit(c.Exit), s.exit(c.LastExit), c.User.ForStatus()
		report.Containers = append(report.Containers, c.WithTexts(s.text))
	}
	return report
}

func (s sanitizer) exit(sent *channel.Exit) *channel.Exit {
	if sent == nil {
		return nil
	}
	exit := *sent
	if exit.Code < 0 || exit.Code > maxExitCode {
		exit.Code = maxExitCode
	}
	if !slices.Contains(exitReasons, exit.Reason) {
		exit.Reason = ""
	}
	if exit.Reason != channel.ReasonStartError {
		share := channel.MaxTerminationMessages / len(s.link.Model.Containers)
		exit.Message = channel.Clip(exit.Message, min(share, channel.MaxTerminationMessage))
	}
	exit.StartedAt, exit.FinishedAt = s.time(exit.StartedAt), s.time(exit.FinishedAt)
	return &exit
}

func (s sanitizer) stamps(sent map[string]string) map[string]string {
	stamps := map[string]string{}
	for _, volume := range s.link.Model.Volumes {
		for _, name := range volume.TaskNames() {
			if stamp := sent[name]; stamp != "" && len(stamp) <= maxStamp {
				stamps[name] = stamp
			}
		}
	}
	return stamps
}

func (s sanitizer) usage(sent *channel.Usage) *channel.Usage {
	usage := &channel.Usage{}
	for _, c := range sent.Containers {
		if (s.inTask(c.Name) || c.Name == task.AgentContainer || c.Name == task.SetupContainer) && c.At.Sub(s.now).Abs() < maxSkew {
			if !s.possible(c.StartedAt) {
				c.StartedAt = time.Time{}
			}
			usage.Containers = append(usage.Containers, c)
		}
	}
	return usage
}
