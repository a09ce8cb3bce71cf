package decide

import (
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
	"github.com/fargate-kubelet/fargate-kubelet/internal/podstate"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// In a wrapped task ECS sees the launcher, which runs before the pod's programs do.
// The agent's report says when a program started, whether it is ready, its restarts and how it ended.

// AgentRuns reports whether ECS shows the task's agent as running.
func (t *Task) AgentRuns() bool {
	agent := t.Container(task.AgentContainer)
	return agent != nil && agent.LastStatus == task.StatusRunning && !t.Over()
}

// reported returns what the agent last reported of a container, or nil.
func (t *followedTask) reported(c container) *channel.ContainerReport {
	if t.report.Agent == nil {
		return nil
	}
	return t.report.Agent.Container(c.Name)
}

// reportedExit returns the container's last exit in the task, or nil if the agent has reported none.
func (t *followedTask) reportedExit(c container) *channel.Exit {
	if reported := t.reported(c); reported != nil {
		return reported.Exit
	}
	return nil
}

// userOf returns who a container runs as, or nil if no launcher has said.
func userOf(reported *channel.ContainerReport) *corev1.ContainerUser {
	if reported == nil || reported.User == nil {
		return nil
	}
	user := reported.User
	return &corev1.ContainerUser{Linux: &corev1.LinuxContainerUser{UID: user.UID, GID: user.GID, SupplementalGroups: user.Groups}}
}

// launcherHas reports whether the agent is known to be of a revision, or a later one.
func (t *followedTask) launcherHas(revision int) bool {
	return t.report.Agent != nil && t.report.Agent.Revision >= revision
}

// shimRuns takes either word, since ECS may show no container as running while its task is pending.
func (t *followedTask) shimRuns(c container) bool {
	return t.seen(c).LastStatus == task.StatusRunning || (t.report.Agent != nil && slices.Contains(t.report.Agent.Present, c.Name))
}

// readyForRelease reports whether the agent has answered and the containers' shims run. Waiting
// for them keeps a run-once pod from starting one container while another's image cannot be pulled.
func readyForRelease(in Input, t *followedTask, cs containers) bool {
	for _, c := range cs {
		if t.Container(c.Name) != nil && !t.shimRuns(c) {
			return false
		}
		if c.role != podmodel.App && !t.launcherHas(channel.RevisionInPlace) {
			// In the first release's definitions, ECS starts no later container until this one has had its turn.
			break
		}
	}
	return t.report.Connected && !ending(in, t)
}

// keepChannel asks for a channel to a live, wrapped task, and warns if it is lost.
func keepChannel(in Input, t *followedTask, cs containers, stopping bool) (fx Effects) {
	fx.Unheard = !t.report.Connected && !t.Stopping() && cs.any(func(c container) bool { return c.running() && t.reportedExit(c) == nil })
	if problem := t.report.Problem; fx.Unheard && problem.Reason == task.ReasonLauncherUnreachable {
		fx.Notices = []Event{Warning(problem.Reason, task.Clip(problem.Message)+". The pod's readiness stays as it was last heard.")}
	}
	fx.Link = newLink(in, t, cs)
	fx.Link.Released = in.State.Stage() == podstate.Released
	fx.Link.KillAt, fx.Link.Drain = killAt(in, t), ending(in, t) && !stopping
	fx.Link.Finished = cs.names(func(c container) bool { return c.role == podmodel.App && t.Container(c.Name) == nil })
	fx.Link.StopContainers = cs.names(func(c container) bool { return stopsForImage(in, t, c) })
	return fx
}

// dismissAgent keeps the channel of an ended pod until the agent hangs up, or to tell it that its report is recorded.
func dismissAgent(in Input, t *followedTask, cs containers) Effects {
	leaving := t.report.Connected && !t.Over() && cs.any(t.conclusive)
	if len(t.addresses) == 0 || (!leaving && (!t.AgentRuns() || recordedReport(t, cs) <= 0)) {
		return Effects{}
	}
	return Effects{Link: newLink(in, t, cs)}
}

func newLink(in Input, t *followedTask, cs containers) *intent.Link {
	return &intent.Link{
		Pod: in.Pod, Model: in.model(), Owner: t.Owner, ARN: t.ARN, Addresses: t.addresses,
		AgentRunning: t.AgentRuns(), Recorded: recordedReport(t, cs),
	}
}

// recordedReport returns the Seq of the agent's report if it has termination messages or restarts and the status shows
// them all, and otherwise zero. ECS keeps neither, so the agent keeps running after its containers until it is sent that.
func recordedReport(t *followedTask, cs containers) (seq int64) {
	for _, c := range cs {
		reported := t.reported(c)
		if reported == nil || (reported.Restarts == 0 && (reported.Exit == nil || reported.Exit.Message == "")) {
			continue
		}
		shown := c.inTask(t.Task) && c.run() >= reported.Restarts && (reported.Exit == nil || !c.running())
		if !shown && !c.done() {
			return 0
		}
		seq = t.report.Agent.Seq
	}
	return seq
}

// ForceDeleted returns the link to keep once its pod has gone. It tells the agent to end the task now.
func ForceDeleted(link *intent.Link, now time.Time) *intent.Link {
	if link == nil {
		return nil
	}
	last, pod := *link, *link.Pod
	pod.DeletionTimestamp = &metav1.Time{Time: now}
	last.Pod, last.KillAt, last.Released, last.Drain = &pod, now, false, false
	// No status is left to record a termination message in.
	last.Recorded = math.MaxInt64
	return &last
}

// withLauncherReasons gives the waiting containers the reasons that only the launcher knows.
// With no report, one that is between runs keeps the reason that it had before.
func withLauncherReasons(t *followedTask, cs, before containers) containers {
	cs = slices.Clone(cs)
	for i, c := range cs {
		switch reported := t.reported(c); {
		case reported == nil && c.betweenRuns(t.Task) && before[i].State.Waiting != nil:
			cs[i].State = before[i].State
		case reported != nil && c.waiting() && reported.Reason != "":
			cs[i] = c.waitingFor(reported.Reason, task.Clip(reported.Message))
		}
	}
	return cs
}

// killAt is the end of an ending pod's grace period, and otherwise zero.
func killAt(in Input, t *followedTask) time.Time {
	switch {
	case in.deleting():
		return in.Pod.DeletionTimestamp.Time
	case pastDeadline(in, t):
		return deadline(in).Add(time.Duration(min(in.model().GraceSeconds, 1<<31)) * time.Second)
	}
	return time.Time{}
}

// drainUntil is the earliest time at which StopTask leaves an ending pod its whole
// grace period. Until then the launcher stops the containers, if canDrain allows.
func drainUntil(in Input, t *followedTask) time.Time { return killAt(in, t).Add(-task.MaxStopTimeout) }

func canDrain(t *followedTask) bool {
	neverReached := t.report.ARN != "" && !t.report.Connected && t.report.Agent == nil
	return t.Wrapped() && !t.held && !neverReached
}
