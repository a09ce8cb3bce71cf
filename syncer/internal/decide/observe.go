package decide

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// agentWait is how long an exit waits for a channel to the agent, which alone has its termination message.
const agentWait = 10 * time.Second

// codeKilled is the exit code after SIGKILL.
const codeKilled = 137

// observeAll brings the containers' statuses up to the task's snapshot and the agent's report.
func observeAll(in Input, t *followedTask, cs containers) (containers, Effects) {
	if t.held {
		return cs, Effects{}
	}
	cs, before := slices.Clone(cs), earlierInits{}
	effects := make([]Effects, len(cs))
	for i, c := range cs {
		if c.done() {
			cs[i] = countLateRestarts(t, c)
		} else {
			cs[i], effects[i] = observe(in, t, c, before)
		}
		cs[i] = withLateDetails(t, cs[i])
		before.block = before.block || cs[i].blocksLater()
		if c.role == podmodel.Init && t.Wrapped() {
			exit := exitOf(t.seen(c))
			before.holdBack = before.holdBack || exit == nil || exit.ExitCode != 0
		}
	}
	return cs, merge(effects...)
}

// earlierInits is how the init containers before a container stand.
type earlierInits struct {
	// block says that the status shows one that has not passed.
	block bool
	// holdBack says that ECS shows one that has not passed in this wrapped task, where the later shims run all the same.
	holdBack bool
}

// observe brings one container up to date.
func observe(in Input, t *followedTask, c container, before earlierInits) (container, Effects) {
	seen := t.seen(c)
	exit := exitOf(seen)
	if exit != nil && agentWillReportExit(t, c) && in.Now.Before(t.HeardAt.Add(agentWait)) {
		// A new leader hears from ECS before it reaches the agent, and clients read a termination message only once.
		return c, Effects{Partial: true, Wake: t.HeardAt.Add(agentWait)}
	}
	c, reported := observeProgram(in, t, c, seen)
	var fx Effects
	switch {
	case exit != nil && c.betweenRuns(t.Task):
		c, fx = recordEndBetweenRuns(in, t, c, *exit)
	case exit != nil && neverRan(t.reportedExit(c)) && !c.inTask(t.Task) && stopsForImage(in, t, c):
		// The others go on, so this one must not wait for ever.
		c.State = corev1.ContainerState{Terminated: new(unknownExit("The container's image was changed before it started, and its task cannot run another"))}
	case exit != nil && exit.ExitCode != 0 && !c.inTask(t.Task) && (before.holdBack || neverRan(t.reportedExit(c))):
		// Only the shim has ended.
	case exit != nil:
		c, fx = recordRun(in, t, c, seen, *exit)
	case t.Over() && c.running():
		c, fx = recordExit(in, t, c, unknownEnd(t.Task))
	case t.Over() && c.waitsAfterSuccess(t.Task):
		// It may have run again unheard, so the success must not become its result.
		c, fx = recordExit(in, t, c.runningSince(c.exitIn(t.Task).FinishedAt), unknownEnd(t.Task))
	case t.Over():
		started := !t.StartedAt.IsZero() && !before.holdBack
		if c.exitIn(t.Task) == nil && t.mayHaveRunUnseen() && !before.block && (c.oneTask || started) {
			c, fx = recordRun(in, t, c, seen, unknownEnd(t.Task))
		}
	case seen.LastStatus == task.StatusRunning && !t.Wrapped() && c.exitIn(t.Task) == nil:
		c, fx = recordStart(in, t, c, seen)
	}
	return c, merge(reported, fx)
}

// agentWillReportExit reports whether a channel that is not yet open may bring details of an exit that is not yet shown.
func agentWillReportExit(t *followedTask, c container) bool {
	dialling := t.AgentRuns() && !t.report.Connected && t.report.Problem.Reason != task.ReasonLauncherUnreachable
	return dialling && t.reportedExit(c) == nil && (c.exitIn(t.Task) == nil || c.betweenRuns(t.Task))
}

// recordRun records an exit, and the start before it if the status lacks that.
func recordRun(in Input, t *followedTask, c container, seen *task.Container, exit corev1.ContainerStateTerminated) (container, Effects) {
	c, started := recordStart(in, t, c, seen)
	c, exited := recordExit(in, t, c, exit)
	return c, merge(started, exited)
}

// recordStart records, once, that the container has started in this task.
func recordStart(in Input, t *followedTask, c container, seen *task.Container) (container, Effects) {
	c.Image = cmp.Or(seen.Image, c.Image)
	if seen.ImageDigest != "" {
		c.ImageID = repository(c.Image) + "@" + seen.ImageDigest
	}
	if reported := t.reported(c); reported != nil || !c.inTask(t.Task) {
		c.User = userOf(reported)
	}
	if c.inTask(t.Task) && c.hasRun() {
		return c, Effects{}
	}
	c, fx := recordExit(in, t, c, unknownExit("The container's task was replaced before its end was seen"))
	if c.hasRun() {
		c = c.waitingFor("", "")
		c.RestartCount++
	}
	c.ContainerID = runID(t, c, 0).String()
	c = c.runningSince(startedAt(t, c, in.Now))
	if (seen.LastStatus == task.StatusRunning || seen.ExitCode != nil || t.reported(c) != nil) && !couldNotStart(seen) {
		fx = merge(fx, emit(c.about(normal("Pulled", fmt.Sprintf("Successfully pulled image %q", c.Image)))), startEvents(c))
	}
	return c, fx
}

func startEvents(c container) Effects {
	return emit(c.about(normal("Created", "Created container: "+c.Name)), c.about(normal("Started", "Started container "+c.Name)))
}

// recordExit ends the container's run, if it is running.
func recordExit(in Input, t *followedTask, c container, exit corev1.ContainerStateTerminated) (container, Effects) {
	if !c.running() {
		return c, Effects{}
	}
	exit.ContainerID, exit.StartedAt = c.ContainerID, c.State.Running.StartedAt
	exit.FinishedAt = firstKnown(t.ExecutionStoppedAt, t.StoppedAt, t.UpdatedAt, in.Now)
	if t.Lost {
		exit.FinishedAt = seconds(in.Now)
	}
	reported := t.reportedExit(c)
	exit = withReportedEnd(t, c, exit)
	if exit.FinishedAt.Before(&exit.StartedAt) {
		exit.FinishedAt = exit.StartedAt
	}
	c.State = corev1.ContainerState{Terminated: &exit}
	wasStopped := (t.interrupted() && !t.conclusive(c)) || t.failedToStart() || (reported != nil && reported.FailedProbeOrHook)
	if wasStopped && c.role == podmodel.App && c.done() && !c.oneTask && !in.deleting() {
		// An exit code of 0 after a stop does not show finished work, so the container must run again.
		// A success, once written, could not be taken back.
		c = c.waitingFor(reasonCreating, "")
	}
	if exit.Reason == reasonStartError {
		return c, emit(c.about(Warning("Failed", "Error: "+exit.Message)))
	}
	return c, Effects{}
}

// startedAt prefers the agent's time. ECS times only the task, so otherwise it takes the task's nearest time.
func startedAt(t *followedTask, c container, now time.Time) metav1.Time {
	switch reported := t.reported(c); {
	case reported != nil && !reported.StartedAt.IsZero():
		return seconds(reported.StartedAt)
	case c.role != podmodel.App:
		return firstKnown(t.PullStoppedAt, t.UpdatedAt, now)
	case !t.ExecutionStoppedAt.IsZero() && (t.StartedAt.IsZero() || t.StartedAt.After(t.ExecutionStoppedAt)):
		return firstKnown(t.PullStoppedAt, t.ExecutionStoppedAt)
	}
	return firstKnown(t.StartedAt, t.UpdatedAt, now)
}

func firstKnown(times ...time.Time) metav1.Time { return seconds(cmp.Or(times...)) }

// seconds cuts a time to what the API server stores.
func seconds(t time.Time) metav1.Time { return metav1.Unix(t.Unix(), 0) }

func couldNotStart(seen *task.Container) bool {
	return strings.HasPrefix(seen.Reason, "CannotStartContainerError") || strings.HasPrefix(seen.Reason, "ContainerRuntimeError")
}

func labelledOutOfMemory(seen *task.Container) bool {
	return strings.HasPrefix(seen.Reason, "OutOfMemoryError")
}

// exitOf returns how a container ended, or nil if it has not, or ECS does not say.
func exitOf(seen *task.Container) *corev1.ContainerStateTerminated {
	exit := &corev1.ContainerStateTerminated{Reason: "Error", Message: seen.Reason}
	switch {
	case seen.LastStatus != task.StatusStopped:
		return nil
	case couldNotStart(seen):
		exit.Reason, exit.ExitCode = reasonStartError, 128
	case labelledOutOfMemory(seen):
		// ECS has reported this with exit code 0, which must not read as success.
		exit.Reason, exit.ExitCode = reasonOutOfMemory, codeKilled
		if seen.ExitCode != nil && *seen.ExitCode != 0 {
			exit.ExitCode = *seen.ExitCode
		}
	case seen.ExitCode == nil:
		return nil
	case *seen.ExitCode == 0:
		exit.Reason = "Completed"
	default:
		exit.ExitCode = *seen.ExitCode
	}
	return exit
}

func unknownExit(message string) corev1.ContainerStateTerminated {
	return corev1.ContainerStateTerminated{Reason: reasonStatusUnknown, ExitCode: codeKilled, Message: message}
}

// unknownEnd is the exit of a container whose task has ended with no exit code for it.
func unknownEnd(t *Task) corev1.ContainerStateTerminated {
	if t.Lost {
		return unknownExit("ECS no longer knows the container's task, so its result is unknown")
	}
	return unknownExit(strings.TrimSuffix("The task stopped with no exit code for the container: "+t.StoppedReason, ": "))
}

// repository strips the tag or digest from an image name.
func repository(image string) string {
	image, _, _ = strings.Cut(image, "@")
	if colon := strings.LastIndexByte(image, ':'); colon > strings.LastIndexByte(image, '/') {
		return image[:colon]
	}
	return image
}
