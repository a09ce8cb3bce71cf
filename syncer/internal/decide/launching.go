package decide

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
	"github.com/fargate-kubelet/fargate-kubelet/internal/podstate"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

const (
	// ECS remembers a token, and a stopped task, for at least an hour. Past
	// that, neither a replay nor a survey can tell whether a launch happened.
	tokenMemory = 55 * time.Minute
	// An attempt that stays open this long is surveyed, to keep it within tokenMemory.
	renewDoubtAfter = 20 * time.Minute
	// An ending pod waits this long for a launch of unknown result to show itself.
	// A task that shows later still is stopped as an orphan.
	settleTime = 30 * time.Second
	freshRead  = 5 * time.Second
)

// takeLaunchResult folds the answer to the open attempt's last RunTask into the state.
func (p *plan) takeLaunchResult() {
	result := p.Launch.Result
	if result == nil || !p.state.Open {
		return
	}
	if result.Outcome == task.Launched {
		p.recordTask(result.ARN)
		return
	}
	// A rejection says nothing of earlier calls, whose token must then be kept.
	if result.Outcome == task.Refused || p.Launch.UnsureAt.IsZero() {
		p.state.Open = false
	}
	p.backOffLaunch(result.Problem, result.Subnet, result.Spot)
}

// taskOfUnknownFate stands in for a task that may have run and has left no record.
func (p *plan) taskOfUnknownFate() *Task {
	leftRunning := p.anyContainer((*container).running) && !Terminal(p.Previous.Phase)
	ranBefore := p.State.Seq == 0 && (leftRunning || (p.runOnce() && showsSignOfRunning(p.Previous)))
	unprovable := p.runOnce() && p.doubtExpired() && !p.Launch.InFlight && p.ClusterReadAt.After(p.state.Since.Add(tokenMemory))
	// An old copy of the annotation, put back, knows less than the status does.
	forgotten := p.runOnce() && p.state.Task == "" &&
		p.anyContainer(func(c *container) bool { return c.hasRun() && !c.foreign() })
	if !ranBefore && !unprovable && !forgotten {
		return nil
	}
	return &Task{Owner: task.Owner{UID: p.Pod.UID, Attempt: p.state.Attempt}, Lost: true}
}

func (p *plan) doubtExpired() bool {
	return p.state.Open && !p.Launch.UnsureAt.IsZero() && p.reached(p.state.Since.Add(tokenMemory))
}

// launchSettled reports whether no RunTask call can still bring a task to light.
func (p *plan) launchSettled() bool {
	if p.Launch.InFlight {
		return false
	}
	if p.Launch.UnsureAt.IsZero() {
		return true
	}
	due := p.Launch.UnsureAt.Add(settleTime)
	if !p.ConfirmedAt.Before(due) {
		return true
	}
	if p.reached(due) {
		p.need(ReadCluster)
	}
	return false
}

// followNoTask handles a pod before its first task, or between two.
func (p *plan) followNoTask() {
	if !p.ending() {
		p.showWaiting(p.launchWhenDue())
		return
	}
	if p.launchSettled() && !p.anyTaskLeft() {
		p.state.Open = false
		p.endPod()
		return
	}
	p.showWaiting(task.Problem{Reason: reasonCreating, Message: "The pod is ending, and waits to be sure that it leaves no task running"})
}

// launchWhenDue launches if it may, and returns why the pod waits.
func (p *plan) launchWhenDue() task.Problem {
	s := p.state
	verdict := p.Policy.Check(p.Pod)
	if verdict.Problem != nil && !s.Open {
		problem := task.Problem{Reason: verdict.Problem.Reason, Message: clip(verdict.Problem.Message)}
		p.notice(nil, corev1.EventTypeWarning, problem.Reason, problem.Message)
		return problem
	}
	images, initImages := imageDigests(p.Pod, nil)
	imageChanged := images != s.Images || initImages != s.InitImages
	if s.Open {
		p.renewDoubt()
	}

	switch {
	case p.ClusterReadAt.IsZero():
		return p.surveyProblem()
	case p.Launch.InFlight:
		return p.backOffProblem()
	case p.NameBusy || p.anyTaskLeft():
		return task.Problem{Reason: p.creatingReason(), Message: "Waiting for the task of an earlier pod or attempt of this name to stop"}
	case p.runOnce() && p.doubtExpired():
		p.need(ReadCluster)
		return p.backOffProblem()
	case imageChanged && !s.Open:
		// Back-off belongs to the images that earned it.
		s.Failures, s.Crashes = 0, 0
		p.clearBackOff()
	case p.Launch.RetryNow && objectCanMend(s.Reason):
	case !p.reached(s.NextTry):
		return p.backOffProblem()
	}

	s.NextTry = time.Time{}
	if s.Reason == reasonCrashLoop {
		p.clearBackOff()
	}
	if !s.Open {
		if s.Attempt == 0 {
			for _, message := range verdict.Notices {
				p.event(nil, corev1.EventTypeNormal, "RunsDifferently", message)
			}
		}
		s.Attempt++
		s.Open, s.Since = true, podstate.Time(p.Now)
		s.Task, s.TaskVersion, s.Ended, s.Released = "", 0, false, false
		s.Images, s.InitImages = images, initImages
		p.wake(s.Since.Add(renewDoubtAfter))
	} else if p.Launch.UnsureAt.IsZero() {
		s.Images, s.InitImages = images, initImages
	}
	p.out.Launch = p.launchRequest()
	return p.backOffProblem()
}

// objectCanMend keeps a busy ConfigMap from cutting short a back-off that is not about objects.
func objectCanMend(reason string) bool {
	switch reason {
	case task.ReasonConfigError, task.ReasonMountError, task.ReasonErrImagePull, task.ReasonUnsupported:
		return true
	}
	return false
}

// renewDoubt moves Since past the time in which no task can have been launched.
func (p *plan) renewDoubt() {
	s := p.state
	due := s.Since.Add(renewDoubtAfter)
	switch {
	case !p.reached(due) || p.Launch.InFlight:
		return
	case p.Launch.UnsureAt.IsZero():
		s.Since = podstate.Time(p.Now)
	case p.ClusterReadAt.After(s.Since.Add(tokenMemory)):
		return
	case p.ClusterReadAt.After(due):
		s.Since = podstate.Time(p.ClusterReadAt.Add(-p.Policy.Consistency))
	default:
		p.need(ReadCluster)
	}
	p.wake(s.Since.Add(renewDoubtAfter))
}

func (p *plan) launchRequest() *intent.LaunchRequest {
	request := &intent.LaunchRequest{
		Pod:             p.Pod,
		Model:           p.Policy.Check(p.Pod).Model,
		Owner:           task.Owner{UID: p.Pod.UID, Attempt: p.state.Attempt, NameKey: task.NameKey(p.Pod.Namespace, p.Pod.Name)},
		AvoidSubnet:     p.state.AvoidSubnet,
		SpotUnavailable: p.state.SpotUnavailable,
		Failures:        p.state.Failures,
	}
	for _, c := range p.containers {
		if c.kind == kindApp && p.done(c) {
			request.Finished = append(request.Finished, c.Name)
		}
	}
	return request
}

func (p *plan) surveyProblem() task.Problem {
	if p.ClusterReadProblem == nil {
		return p.backOffProblem()
	}
	return task.Problem{
		Reason:  p.ClusterReadProblem.Reason,
		Message: "The node launches nothing until it has read its tasks from ECS, which it tries every few seconds: " + clip(p.ClusterReadProblem.Message),
	}
}
