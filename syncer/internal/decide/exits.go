package decide

import (
	"cmp"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// The agent tells of an exit at once, and ECS up to a minute later. This file weighs the two words.

// stopNotice is how long ECS may take to show that a task has ended by itself.
const stopNotice = time.Minute

// seen returns how a container stands by ECS's word and the agent's together. It is empty if the task lacks the container.
func (t *followedTask) seen(c container) *task.Container {
	seen := t.Container(c.Name)
	if seen == nil {
		return &task.Container{}
	}
	if t.takesAgentsWord(c) {
		ended := *seen
		ended.LastStatus, ended.ExitCode = task.StatusStopped, new(t.reportedExit(c).Code)
		seen = &ended
	}
	if t.mislabelled(c, seen) {
		unlabelled := *seen
		unlabelled.Reason = ""
		return &unlabelled
	}
	return seen
}

// conclusive reports whether the agent has told of an exit that no stop from outside can have caused.
func (t *followedTask) conclusive(c container) bool {
	exit := t.reportedExit(c)
	return exit != nil && exit.Conclusive
}

// takesAgentsWord reports whether a container's exit counts without ECS's. After a stop from outside it counts
// once ECS has given the cause. An init container has passed once the agent says so, since the agent then starts the next.
func (t *followedTask) takesAgentsWord(c container) bool {
	exit := t.reportedExit(c)
	if exit == nil || t.Container(c.Name).ExitCode != nil {
		return t.conclusive(c)
	}
	return exit.Conclusive || (c.role == podmodel.Init && exit.Code == 0) || (t.interrupted() && t.launcherHas(channel.RevisionInPlace))
}

// mislabelled reports whether ECS's out-of-memory label is not to be shown. ECS keeps it for the container's
// life, so an earlier run may have earned it. Nor can it undo a success on which the agent has acted.
func (t *followedTask) mislabelled(c container, seen *task.Container) bool {
	if !t.Wrapped() || !labelledOutOfMemory(seen) || seen.ExitCode == nil {
		return false
	}
	reported := t.reported(c)
	restarted := c.restartedIn(t.Task) || (reported != nil && reported.LastExit != nil)
	passed := *seen.ExitCode == 0 && (c.role == podmodel.Init || t.conclusive(c))
	return passed || (restarted && (*seen.ExitCode != codeKilled || t.reportedExit(c) != nil))
}

// withLateDetails adds what only ECS knows to an exit that was written before ECS told it:
// the image's digest, and that a failure was for want of memory.
func withLateDetails(t *followedTask, c container) container {
	if !t.Wrapped() || !c.terminated() || !c.inTask(t.Task) {
		return c
	}
	seen := t.seen(c)
	if seen.ImageDigest != "" {
		c.ImageID = repository(c.Image) + "@" + seen.ImageDigest
	}
	if exit := *c.State.Terminated; exit.Reason == "Error" && labelledOutOfMemory(seen) {
		exit.Reason, exit.Message = reasonOutOfMemory, cmp.Or(exit.Message, seen.Reason)
		c.State = corev1.ContainerState{Terminated: &exit}
	}
	return c
}

// aheadOfECS reports whether the status shows an exit that ECS does not. A wrapped task's containers may run while ECS shows them as pending.
func (c container) aheadOfECS(t *Task) bool {
	seen := t.Container(c.Name)
	live := seen != nil && (seen.LastStatus == task.StatusRunning || (t.Wrapped() && seen.LastStatus != task.StatusStopped))
	return live && !t.Over() && c.exitIn(t) != nil
}

// contradicts reports whether the status shows an exit that only another writer can have put there.
// In a wrapped task it may be one that the last leader heard of, so it stands until the agent denies it.
func (c container) contradicts(t *Task, agent *channel.Report) bool {
	if !c.aheadOfECS(t) || !t.Wrapped() {
		return c.aheadOfECS(t)
	}
	if agent == nil || c.betweenRuns(t) || c.passedInit() {
		return false
	}
	reported := agent.Container(c.Name)
	return reported == nil || reported.Exit == nil
}

// mayRun reports whether a container runs, or has an exit that neither ECS nor the agent has confirmed to this process.
func (t *followedTask) mayRun(c container) bool {
	return c.running() || (c.terminated() && c.aheadOfECS(t.Task) && t.reportedExit(c) == nil && !c.passedInit())
}

// endsUnaskedBy returns the time by which ECS should show that the task of an ended pod is stopping, if the
// pod ended on the word of its agent, which then exits. It is zero if only a StopTask can be counted on.
func endsUnaskedBy(t *followedTask, cs containers, now time.Time) time.Time {
	if !t.Wrapped() || !cs.any(func(c container) bool { return t.conclusive(c) || c.aheadOfECS(t.Task) }) {
		return time.Time{}
	}
	var last time.Time
	for _, c := range cs {
		if exit := c.exitIn(t.Task); exit != nil && exit.FinishedAt.After(last) {
			last = exit.FinishedAt.Time
		}
	}
	if last.After(now.Add(stopNotice)) {
		// The time is by the task's clock, which must not keep the task for long.
		return time.Time{}
	}
	return last.Add(stopNotice)
}
