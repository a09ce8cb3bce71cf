package decide

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// The launcher restarts a program inside its container, of which ECS sees nothing. The runs in a task
// are numbered from 0, and the status's containerID holds the number of the one that it shows. So any
// leader can tell how many of the agent's restarts the restartCount already includes.
//
// Between runs a container shows as waiting, never as terminated, which the API server may take as final.

func runID(t *followedTask, c container, run int32) task.ContainerID {
	return task.ContainerID{Task: task.ID(t.ARN), Container: c.Name, Restarts: int(run)}
}

// run returns the number, within its task, of the run that the status shows.
func (c container) run() int32 {
	id, _ := task.ParseContainerID(c.ContainerID)
	return int32(id.Restarts)
}

// betweenRuns reports whether the status shows the container waiting after a run in a wrapped task.
// An unknown result is the node's stand-in for a task that it lost, and says nothing of the launcher's runs.
func (c container) betweenRuns(t *Task) bool {
	exit := c.exitIn(t)
	return c.waiting() && t.Wrapped() && exit != nil && exit.Reason != reasonStatusUnknown
}

// waitsAfterSuccess reports whether the launcher was going to restart a program that exited with 0.
// Unlike betweenRuns it holds for a task that ECS has forgotten, which no longer looks wrapped.
func (c container) waitsAfterSuccess(t *Task) bool {
	exit := c.exitIn(t)
	return c.waiting() && exit != nil && exit.ExitCode == 0 && c.restartsAfterSuccess()
}

// restartedIn reports whether the status shows that the launcher has restarted the program, or was going to.
func (c container) restartedIn(t *Task) bool { return c.inTask(t) && (c.run() > 0 || c.betweenRuns(t)) }

// atRun counts the restarts up to a later run in the task.
func (c container) atRun(t *followedTask, run int32) container {
	c.RestartCount += run - c.run()
	c.ContainerID = runID(t, c, run).String()
	return c
}

// neverRan reports whether an exit is that of a shim which was stopped before it tried its program.
func neverRan(exit *channel.Exit) bool {
	return exit != nil && exit.StartedAt.IsZero() && exit.Reason == ""
}

// observeProgram brings a container up to the run that the agent reports, and never back. The last run's end is left to observe.
func observeProgram(in Input, t *followedTask, c container, seen *task.Container) (container, Effects) {
	reported := t.reported(c)
	if reported == nil {
		return c, Effects{}
	}
	waits := reported.StartedAt.IsZero() && reported.Exit == nil && reported.LastExit != nil
	failedToStart := reported.StartedAt.IsZero() && reported.Exit != nil && !neverRan(reported.Exit) && exitOf(seen) != nil
	if reported.StartedAt.IsZero() && !waits && !failedToStart {
		return c, Effects{}
	}
	before := c
	c, fx := recordStart(in, t, c, seen)
	if reported.Restarts > c.run() {
		c = withLastExit(t, c.atRun(t, reported.Restarts), reported.Restarts-1).runningSince(startedAt(t, c, in.Now))
		switch {
		case !before.hasRun():
			// A count that outlived the rest of its status may include these restarts.
			c.RestartCount = max(before.RestartCount, reported.Restarts)
		case before.inTask(t.Task) && !reported.StartedAt.IsZero():
			fx = merge(fx, startEvents(c))
		}
	}
	if waits && c.running() && c.run() == reported.Restarts {
		c = withLastExit(t, c, reported.Restarts).waitingFor(reported.Reason, reported.Message)
	}
	return c, fx
}

// countLateRestarts corrects a container whose end ECS reported while the agent could not be heard.
func countLateRestarts(t *followedTask, c container) container {
	reported := t.reported(c)
	if reported == nil || !c.terminated() || !c.inTask(t.Task) || reported.Restarts <= c.run() {
		return c
	}
	c = c.atRun(t, reported.Restarts)
	if exit := *c.State.Terminated; reported.Exit != nil && reported.Exit.Code == exit.ExitCode {
		c = withLastExit(t, c, reported.Restarts-1)
		c.State = corev1.ContainerState{Terminated: new(withReportedEnd(t, c, exit))}
	}
	return c
}

// recordEndBetweenRuns takes in ECS's exit of a container that was last heard waiting to run again.
// A shim that is stopped then exits with the last run's code, so another code shows at least one more run.
func recordEndBetweenRuns(in Input, t *followedTask, c container, exit corev1.ContainerStateTerminated) (container, Effects) {
	last, final := c.exitIn(t.Task), c.oneTask && c.role != podmodel.Sidecar
	// A kill may be the shim's own, so it counts only where it is the container's result.
	if exit.ExitCode != last.ExitCode && t.reportedExit(c) == nil && (final || exit.ExitCode != codeKilled) {
		return recordExit(in, t, c.atRun(t, c.run()+1).runningSince(last.FinishedAt), exit)
	}
	if final {
		c = c.endedWithLastRun()
	}
	return c, Effects{}
}

// withLastExit makes the agent's last exit the container's last state, as that of the given run.
func withLastExit(t *followedTask, c container, run int32) container {
	if reported := t.reported(c).LastExit; reported != nil {
		exit := corev1.ContainerStateTerminated{
			ExitCode: reported.Code, Reason: "Error", ContainerID: runID(t, c, run).WithTimes(reported.StartedAt, reported.FinishedAt),
		}
		if exit.ExitCode == 0 {
			exit.Reason = "Completed"
		}
		c.LastTerminationState = corev1.ContainerState{Terminated: new(withDetails(exit, reported))}
	}
	return c
}

// withReportedEnd adds what the launcher reported of the container's last run, if that has ECS's exit code.
func withReportedEnd(t *followedTask, c container, exit corev1.ContainerStateTerminated) corev1.ContainerStateTerminated {
	reported := t.reportedExit(c)
	if reported == nil || reported.Code != exit.ExitCode {
		return exit
	}
	if c.run() > 0 {
		exit.ContainerID = runID(t, c, c.run()).WithTimes(reported.StartedAt, reported.FinishedAt)
	}
	return withDetails(exit, reported)
}

func withDetails(exit corev1.ContainerStateTerminated, reported *channel.Exit) corev1.ContainerStateTerminated {
	exit.Reason, exit.Message = cmp.Or(reported.Reason, exit.Reason), cmp.Or(reported.Message, exit.Message)
	exit.StartedAt, exit.FinishedAt = firstKnown(reported.StartedAt, reported.FinishedAt), seconds(reported.FinishedAt)
	return exit
}
