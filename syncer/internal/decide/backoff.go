package decide

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fargate-kubelet/fargate-kubelet/internal/crashloop"
	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
	"github.com/fargate-kubelet/fargate-kubelet/internal/podstate"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

const (
	firstLaunchDelay = 4 * time.Second
	firstPullDelay   = 9 * time.Second
	maxLaunchDelay   = 5 * time.Minute
	// ErrImagePull shows for this long before it gives way to ImagePullBackOff.
	pullErrorShown = 2 * time.Second
)

// launchDelay doubles with each failure, and up to half of it is jitter. The jitter
// comes from the pod, so that replicas spread out and a decision stays repeatable.
func launchDelay(uid types.UID, reason string, failures int) time.Duration {
	first := firstLaunchDelay
	if reason == task.ReasonErrImagePull {
		first = firstPullDelay
	}
	jitter := fnv.New32a()
	_, _ = fmt.Fprintf(jitter, "%d/%s", failures, uid)
	half := min(first<<min(failures-1, 16), maxLaunchDelay) / 2
	return half + half*time.Duration(jitter.Sum32()%1000)/1000
}

// backOffLaunch records a launch that failed, or a task that started nothing.
func backOffLaunch(s podstate.State, problem task.Problem, subnet string, spot bool, now time.Time) (podstate.State, Effects) {
	s.Failures++
	s.Reason, s.Message = problem.Reason, task.Clip(problem.Message)
	s.FailedAt = podstate.Time(now)
	s.NextTry = podstate.Time(now.Add(launchDelay(s.UID, problem.Reason, s.Failures)))
	if subnet != "" {
		s.AvoidSubnet = subnet
	}
	if spot && (problem.Reason == task.ReasonNoCapacity || problem.Reason == task.ReasonQuota) {
		s.SpotUnavailable = true
	}
	switch problem.Reason {
	case task.ReasonMountError:
		return s, emit(Warning(problem.Reason, s.Message))
	case task.ReasonErrImagePull, task.ReasonConfigError:
		return s, emit(Warning("Failed", "Error: "+s.Message))
	}
	return s, emit(Warning("FailedCreatePodSandBox", problem.Reason+": "+s.Message))
}

// scheduleReplacement counts the end of a task whose pod goes on, and sets the next try.
func scheduleReplacement(in Input, t *followedTask, cs containers) (podstate.State, Effects) {
	s := in.State.EndTask()
	hadStartError := cs.any(func(c container) bool {
		exit := c.exitIn(t.Task)
		return exit != nil && exit.Reason == reasonStartError
	})
	switch {
	case t.stoppedFor(StopImageChanged):
		s.Failures, s.Crashes = 0, 0
		return s, Effects{}
	case failedInit(t, cs) == nil && (lastExit(t, cs) == nil || (t.failedToStart() && !hadStartError)):
		problem := t.startProblem()
		if reported := t.report.Problem.Message; reported != "" && t.stoppedFor(StopStartTimeout) {
			problem.Message += ": " + reported
		}
		return backOffLaunch(s, problem, t.Subnet, t.Spot, in.Now)
	}
	in.State = s
	return backOffRestart(in, t, cs)
}

// backOffRestart records the end of a task in which a container ran.
func backOffRestart(in Input, t *followedTask, cs containers) (s podstate.State, fx Effects) {
	s = in.State
	finished := in.Now
	if exit := lastExit(t, cs); exit != nil {
		finished = exit.FinishedAt.Time
		started := exit.StartedAt.Time
		if cs.any(func(c container) bool { return c.role == podmodel.App && c.inTask(t.Task) && c.run() > 0 }) {
			// The launcher has backed off between the runs, so what counts here is how long the task lasted.
			started = cmp.Or(t.StartedAt, started)
			if t.wasSpare() && started.Before(s.Since) {
				// The time for which it waited as a spare says nothing of the pod.
				started = s.Since
			}
		}
		if crashloop.Resets(finished.Sub(started)) {
			s.Crashes = 0
		}
	}
	delay := crashloop.Delay(s.Crashes)
	s.Crashes++
	s.Failures, s.AvoidSubnet, s.SpotUnavailable = 0, "", t.spotInterrupted()
	if t.interrupted() && !strings.HasPrefix(t.StoppedReason, stopReasonPrefix) {
		fx.Events = append(fx.Events, normal("SandboxChanged", "Task "+task.ID(t.ARN)+" was stopped and will be replaced: "+t.StoppedReason))
	}
	if next := finished.Add(delay); delay > 0 && next.After(in.Now) {
		s.Reason, s.NextTry = crashloop.Reason, podstate.Time(next)
		s.Message = fmt.Sprintf("back-off %s restarting failed container", delay)
		if failed := failedInit(t, cs); failed != nil {
			s.Message += initFailure(failed.Name, exitOf(failed).ExitCode)
		}
		fx.Events = append(fx.Events, Warning("BackOff", "Back-off restarting failed container in pod "+in.Pod.Name))
	}
	return s, fx
}

func initFailure(name string, code int32) string {
	return fmt.Sprintf(": init container %s exited with code %d", name, code)
}

// lastExit returns the exit of the last container to start in a task, among those to run again.
func lastExit(t *followedTask, cs containers) (exit *corev1.ContainerStateTerminated) {
	for _, c := range cs {
		if e := c.exitIn(t.Task); e != nil && !c.done() {
			exit = e
		}
	}
	return exit
}

// endBackOff ends the wait. The reason why a launch failed stays on show until one succeeds.
func endBackOff(s podstate.State) podstate.State {
	if s.Reason == crashloop.Reason {
		return s.WithoutBackOff()
	}
	s.NextTry = time.Time{}
	return s
}

// showBackOff shows a pod as waiting, for the reason that its state records, if any.
func showBackOff(in Input, cs containers) Decision {
	s := in.State
	switch {
	case s.Reason == "":
		return waitFor(in, cs, task.Problem{})
	case s.NextTry.IsZero():
		return waitFor(in, cs, task.Problem{Reason: s.Reason, Message: s.Message + " (trying again now)"})
	}
	problem := task.Problem{Reason: s.Reason, Message: s.Message + " (next try at " + s.NextTry.Format(time.RFC3339) + ")"}
	var fx Effects
	switch shownUntil := s.FailedAt.Add(pullErrorShown); {
	case s.Reason != task.ReasonErrImagePull:
	case in.Now.Before(shownUntil):
		fx.Wake = shownUntil
	default:
		problem.Reason = reasonPullBackOff
		if in.Previous.Reason == task.ReasonErrImagePull {
			fx = emit(normal("BackOff", "Back-off pulling the pod's images"))
		}
	}
	return waitFor(in, cs, problem).after(fx)
}
