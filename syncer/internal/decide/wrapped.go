package decide

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// In a wrapped task ECS sees launchers, which run before the pod's processes do.
// ECS still says when a container has ended and with what code; the agent's report
// adds when it really started, whether it is ready, and what it said at its end.

// A sidecar's ID gains this and a count each time that it restarts inside its task.
const restartMark = "#"

// accountWait is how long an exit waits for a channel to the agent, which alone has its termination message.
const accountWait = 10 * time.Second

// report returns what has been heard from the current task; empty if nothing.
func (p *plan) report() intent.Report {
	if p.Report == nil || p.current == nil || p.Report.ARN != p.current.ARN {
		return intent.Report{}
	}
	return *p.Report
}

// told returns the agent's account of a container, or nil.
func (p *plan) told(c *container) *channel.ContainerReport {
	if agent := p.report().Agent; agent != nil {
		return agent.Container(c.Name)
	}
	return nil
}

// held reports whether the task's launchers still wait for the pod, so that none of
// its processes can have run, whatever ECS says of the containers.
func (p *plan) held(t *Task) bool {
	agent := p.report().Agent
	return t.Wrapped() && !p.state.Released && (agent == nil || !agent.HasPod) &&
		!p.anyContainer(func(c *container) bool { return c.inTask(t) })
}

// awaitsAccount reports whether an exit must wait to be shown. A new leader hears from ECS
// before it has reached the agent, and whoever reads a termination message reads it once.
func (p *plan) awaitsAccount(c *container, t *Task) bool {
	report, told := p.report(), p.told(c)
	if !t.agentRuns() || report.Connected || report.Problem.Reason == task.ReasonLauncherUnreachable || (told != nil && told.Exit != nil) {
		return false
	}
	return c.exitIn(t) == nil && !p.reached(t.HeardAt.Add(accountWait))
}

// recorded returns the Seq of the agent's report if it has termination messages and the
// status shows them all, and otherwise zero. An agent outstays its containers to hear that.
func (p *plan) recorded(t *Task) (seq int64) {
	for _, c := range p.containers {
		if told := p.told(c); told != nil && told.Exit != nil && told.Exit.Message != "" {
			if !p.done(c) && c.exitIn(t) == nil {
				return 0
			}
			seq = p.report().Agent.Seq
		}
	}
	return seq
}

// dismissAgent keeps the channel of an ended pod only to say that its messages are recorded.
func (p *plan) dismissAgent() {
	if t := p.current; t != nil && t.agentRuns() && len(p.addresses) > 0 {
		if seq := p.recorded(t); seq > 0 {
			p.out.Link = &intent.Link{Pod: p.Pod, Model: p.Policy.Check(p.Pod).Model, Owner: t.Owner, ARN: t.ARN, Addresses: p.addresses, AgentRunning: true, Recorded: seq}
		}
	}
}

// ForceDeleted returns what is left of a pod's link once the pod has gone: it tells the agent to end the task now.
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

// noteSilence tells of a lost channel, which leaves the running containers' readiness as it was last heard.
func (p *plan) noteSilence(t *Task) {
	report := p.report()
	p.out.Unheard = !report.Connected && !t.Stopping() && p.anyContainer(func(c *container) bool {
		told := p.told(c)
		return c.running() && (told == nil || told.Exit == nil)
	})
	if p.out.Unheard && report.Problem.Reason == task.ReasonLauncherUnreachable {
		p.notice(nil, corev1.EventTypeWarning, report.Problem.Reason, clip(report.Problem.Message)+". The pod's readiness stays as it was last heard.")
	}
}

// observeLaunched follows a container whose launcher ECS shows running.
func (p *plan) observeLaunched(c *container, t *Task, seen *task.Container) {
	told := p.told(c)
	if told == nil || (told.StartedAt.IsZero() && told.LastExit == nil) {
		return
	}
	p.begin(c, t, seen)
	if told.LastExit == nil {
		return
	}
	base, count, _ := strings.Cut(c.ContainerID, restartMark)
	if shown, _ := strconv.ParseInt(count, 10, 32); told.Restarts > int32(shown) {
		c.RestartCount += told.Restarts - int32(shown)
		c.ContainerID = base + restartMark + strconv.Itoa(int(told.Restarts))
	}
	last := &corev1.ContainerStateTerminated{ExitCode: told.LastExit.Code, Reason: "Error", ContainerID: base}
	if last.ExitCode == 0 {
		last.Reason = "Completed"
	}
	addAccount(last, told.LastExit)
	c.LastTerminationState = corev1.ContainerState{Terminated: last}
	c.State = corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: seconds(told.StartedAt)}}
	if told.StartedAt.IsZero() {
		c.wait(told.Reason, told.Message)
	}
}

// addAccount adds the launcher's account to an exit with the same code.
func addAccount(exit *corev1.ContainerStateTerminated, told *channel.Exit) {
	if told == nil || told.Code != exit.ExitCode {
		return
	}
	exit.Reason, exit.Message = cmp.Or(told.Reason, exit.Reason), cmp.Or(told.Message, exit.Message)
	exit.StartedAt, exit.FinishedAt = seconds(cmp.Or(told.StartedAt, told.FinishedAt)), seconds(told.FinishedAt)
}

// probed returns a running container's started and ready. With no word from the
// agent they stay as they were: a lost channel says nothing about the container.
func (p *plan) probed(c *container) (started, ready bool) {
	if p.current == nil || !p.current.Wrapped() {
		return true, true
	}
	if told := p.told(c); told != nil {
		return told.Started, told.Ready && told.Exit == nil
	}
	return c.Started != nil && *c.Started, c.Ready
}

// showLauncherWaits gives the waiting containers the reasons that only the channel knows.
func (p *plan) showLauncherWaits() {
	for _, c := range p.containers {
		if told := p.told(c); c.waiting() && told != nil && told.Reason != "" {
			c.wait(told.Reason, clip(told.Message))
		}
	}
}

// channelProblem is why containers that have yet to start cannot.
func (p *plan) channelProblem(t *Task) task.Problem {
	if t.Stopping() || !p.anyContainer(func(c *container) bool { return c.waiting() && !c.inTask(t) }) {
		return task.Problem{}
	}
	problem := p.report().Problem
	problem.Message = clip(problem.Message)
	return problem
}

// launcherStalled reports whether a wrapped task has started nothing, and may be replaced if that lasts.
func (p *plan) launcherStalled(t *Task) bool {
	if p.held(t) {
		return true
	}
	report := p.report()
	return !p.runOnce() && report.ARN != "" && !report.Connected && !p.anyContainer(func(c *container) bool { return c.inTask(t) })
}

// link keeps a channel to a live, wrapped task, and releases its containers once
// the agent has answered and ECS has started the first of them.
func (p *plan) link(t *Task) {
	if !t.Wrapped() || len(p.addresses) == 0 {
		return
	}
	stopAsked := t.Stopping() || p.stops(t)
	if !p.held(t) || (p.report().Connected && !stopAsked && !p.ending() && p.firstLaunchersRun(t)) {
		p.state.Released = true
	}
	p.out.Link = &intent.Link{
		Model: p.Policy.Check(p.Pod).Model,
		Pod:   p.Pod, Owner: t.Owner, ARN: t.ARN, Addresses: p.addresses,
		AgentRunning: t.agentRuns(),
		Released:     p.state.Released,
		KillAt:       p.killAt(),
		Drain:        p.ending() && !stopAsked,
		Recorded:     p.recorded(t),
	}
	p.noteSilence(t)
	for _, c := range p.containers {
		if c.kind == kindApp && t.Container(c.Name) == nil {
			p.out.Link.Finished = append(p.out.Link.Finished, c.Name)
		}
	}
}

// firstLaunchersRun spares a run-once pod from starting one container while another's image cannot be pulled.
func (p *plan) firstLaunchersRun(t *Task) bool {
	for _, c := range p.containers {
		if seen := t.Container(c.Name); seen != nil && seen.LastStatus != task.StatusRunning {
			return false
		}
		if c.kind != kindApp {
			break
		}
	}
	return true
}

// killAt is the end of an ending pod's grace period, and otherwise zero.
func (p *plan) killAt() time.Time {
	switch grace := p.Pod.Spec.TerminationGracePeriodSeconds; {
	case p.deleting():
		return p.Pod.DeletionTimestamp.Time
	case !p.pastDeadline():
		return time.Time{}
	case grace != nil:
		return p.deadline().Add(time.Duration(min(*grace, 1<<31)) * time.Second)
	}
	return p.deadline().Add(corev1.DefaultTerminationGracePeriodSeconds * time.Second)
}

// draining reports whether StopTask must wait, because ECS would cut the grace
// period short. Meanwhile the launcher stops the containers, if it can be told to.
func (p *plan) draining(t *Task) bool {
	report := p.report()
	unreachable := report.ARN != "" && !report.Connected && report.Agent == nil
	return t.Wrapped() && !p.held(t) && !unreachable && !p.reached(p.killAt().Add(-task.MaxStopTimeout))
}

// stillborn reports whether a container has failed to start. One that is not
// essential can do so without ending its task, which would then wait for ever.
func (p *plan) stillborn(t *Task) bool {
	return t.Wrapped() && p.anyContainer(func(c *container) bool {
		seen := t.Container(c.Name)
		return seen != nil && seen.LastStatus == task.StatusStopped && (p.held(t) || exitOf(seen) == nil)
	})
}

func (t *Task) agentRuns() bool {
	agent := t.Container(task.AgentContainer)
	return agent != nil && agent.LastStatus == task.StatusRunning && !t.Over()
}

// agentFailed reports whether the agent's own crash is what ended the task.
func (t *Task) agentFailed() bool {
	agent := t.Container(task.AgentContainer)
	return agent != nil && agent.ExitCode != nil && *agent.ExitCode != 0
}

// Announcement words an Event that came from outside a decision.
func Announcement(pod *corev1.Pod, event channel.Event) Event {
	var about *container
	if event.Container != "" {
		about = &container{ContainerStatus: corev1.ContainerStatus{Name: event.Container}, kind: kindApp}
		if slices.ContainsFunc(pod.Spec.InitContainers, func(c corev1.Container) bool { return c.Name == event.Container }) {
			about.kind = kindInit
		}
	}
	eventType := corev1.EventTypeNormal
	if event.Warning {
		eventType = corev1.EventTypeWarning
	}
	return newEvent(about, eventType, event.Reason, clip(event.Message))
}
