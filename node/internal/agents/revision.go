package agents

import (
	"slices"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

const updateLauncher = "update --launcher-image, and replace the pod"

// tooOld says why a launcher of this revision must not be sent the pod, or is nil.
func tooOld(revision int, m *podmodel.Model, pod *channel.Pod) *task.Problem {
	ownPolicy := slices.ContainsFunc(m.Containers, func(c podmodel.Container) bool { return c.OwnRestartPolicy })
	if need := pod.Beyond(revision, ownPolicy); need != "" {
		return &task.Problem{Reason: task.ReasonConfigError, Message: "the task's launcher is too old for " + need + ": " + updateLauncher}
	}
	return nil
}

func (a *agent) warnOfOldLauncher(revision int, pod *channel.Pod) {
	if pod.LacksResolverOptions(revision) {
		a.recordEvent(channel.Event{Warning: true, Reason: "DNSConfigForming",
			Message: "The task's launcher is too old to apply dnsConfig's options: " + updateLauncher})
	}
	if a.newestLink().Model.Spares > 0 && revision < channel.RevisionSpares {
		a.recordEvent(channel.Event{Warning: true, Reason: "NoSpares", Message: "The task's launcher is too old to be a spare: update --launcher-image"})
	}
	for _, c := range pod.Containers {
		if c.LacksTerminal(revision) {
			a.recordEvent(channel.Event{Container: c.Name, Warning: true, Reason: "NoTerminal",
				Message: "The task's launcher is too old to give the container a terminal: " + updateLauncher})
		}
	}
}
