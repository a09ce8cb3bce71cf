package sim

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

const (
	// sidecar is the name of the one init container that keeps running.
	sidecar = "sidecar"
	// terminationMessage begins each message that a program leaves.
	terminationMessage = "last words of "
)

// agent models the launcher of a wrapped task: its containers run only once it has the pod.
type agent struct {
	// report is never changed, only replaced.
	report      *channel.Report
	unreachable bool
	// released says that the pod's state allowed the pod to be sent.
	released bool
	// waiting runs the programs of the containers that ECS has started.
	waiting func()
	// draining says that the agent was told to stop the containers, and drained that it did.
	draining, drained bool
	// exits has, for each container, the codes of the runs that were to be followed by another.
	exits map[string][]int32
	// deletedFirst says that the node ordered the stop of a deleted pod before any other began.
	deletedFirst bool
	// recorded is the node's last Recorded.
	recorded int64

	// specs are the task's containers. They are nil under the first release's definition, in which ECS orders the starts.
	specs []podmodel.Container
	// inPlace says that not only a sidecar restarts in the task.
	runsToCompletion, inPlace bool
}

// report changes the agent's report, which is then sent to the node.
func (e *ecs) report(t *taskRecord, edit func(*channel.Report)) {
	next := *t.agent.report
	next.Seq, next.Containers = next.Seq+1, slices.Clone(next.Containers)
	edit(&next)
	if t.agent.report = &next; e.node != nil {
		e.node.exchangeSoon(t.uid)
	}
}

// agentSees changes one container in the report of an agent that has the pod.
func (e *ecs) agentSees(t *taskRecord, name string, edit func(*channel.ContainerReport)) {
	if t.agent == nil || !t.agent.report.HasPod {
		return
	}
	e.report(t, func(r *channel.Report) {
		if r.Container(name) == nil {
			r.Containers = append(r.Containers, channel.ContainerReport{Name: name})
		}
		edit(r.Container(name))
	})
}

func (e *ecs) agentSeesStart(t *taskRecord, name string) {
	e.agentSees(t, name, func(c *channel.ContainerReport) {
		if c.LastExit != nil {
			c.Restarts++
		}
		c.StartedAt, c.Started, c.Ready, c.Reason = e.now, true, true, ""
	})
}

func (e *ecs) agentSeesExit(t *taskRecord, name string, code int32) {
	e.agentSees(t, name, func(c *channel.ContainerReport) {
		if betweenRuns(c) {
			c.StartedAt, c.Reason, c.Exit, c.LastExit = c.LastExit.StartedAt, "", new(*c.LastExit), nil
			c.Exit.Conclusive = t.exitIsConclusive()
			if c.Restarts > 0 {
				c.LastExit = &channel.Exit{Code: t.agent.exits[name][c.Restarts-1], StartedAt: c.StartedAt, FinishedAt: c.StartedAt}
			}
			return
		}
		c.Started, c.Ready, c.Exit = false, false, &channel.Exit{Code: code, StartedAt: c.StartedAt, FinishedAt: e.now, Conclusive: t.exitIsConclusive()}
		if !c.StartedAt.IsZero() && e.chance(0.5) {
			c.Exit.Message = terminationMessage + name + " in " + t.ARN
		}
	})
}

func (e *ecs) agentSeesBackOff(t *taskRecord, name string, code int32) {
	e.note("back-off", "%s in %s after %d", name, task.ID(t.ARN), code)
	t.agent.exits[name] = append(t.agent.exits[name], code)
	e.agentSees(t, name, func(c *channel.ContainerReport) {
		*c = channel.ContainerReport{
			Name: name, Reason: "CrashLoopBackOff", Restarts: c.Restarts,
			LastExit: &channel.Exit{Code: code, StartedAt: c.StartedAt, FinishedAt: e.now},
		}
	})
}

func betweenRuns(c *channel.ContainerReport) bool { return c != nil && c.Reason != "" }

// codeOnStop is what container i exits with when it is stopped.
func (e *ecs) codeOnStop(t *taskRecord, i int) int32 {
	switch name := t.Containers[i].Name; {
	case !slices.Contains(t.ran, name):
		return 143
	case t.agent != nil && betweenRuns(t.agent.report.Container(name)):
		return t.program(i).LastExit.Code
	}
	return pick[int32](e.world, 0, 143)
}

// maybeCrashSidecar has the sidecar's program exit and be restarted, of which ECS sees nothing.
func (e *ecs) maybeCrashSidecar(t *taskRecord) {
	if !e.chance(e.faults.sidecarCrash) {
		return
	}
	e.unlessStopping(t, 30*time.Second, func() {
		e.agentSeesBackOff(t, sidecar, pick[int32](e.world, 0, 2, 3))
		e.unlessStopping(t, 20*time.Second, func() {
			e.agentSeesStart(t, sidecar)
			e.maybeCrashSidecar(t)
		})
	})
}

// drain has the agent stop the containers within the grace period, and so end the task.
func (e *ecs) drain(t *taskRecord, killAt time.Time) {
	e.note("drain", "%s", task.ID(t.ARN))
	t.agent.draining = true
	e.unlessStopping(t, pick(e.world, time.Second, killAt.Sub(e.now)), func() {
		e.note("drained", "%s", task.ID(t.ARN))
		t.agent.drained = !t.startsAtOnce() || anyRunning(t)
		e.change(t, func() {
			e.stopShims(t)
			e.setStopping(t, essentialExited, "Essential container in task exited")
		})
		e.windUp(t)
	})
}

// podChannel models the node's end of the channel to a pod's agent.
type podChannel struct {
	link *intent.Link
	// last is what the driver was last told, and hasPodSince when that first showed an agent with the pod.
	last        intent.Report
	hasPodSince time.Time
}

func (p *process) Follow(uid types.UID, link *intent.Link) {
	p.checkLink(link)
	switch c := p.channels[uid]; {
	case link == nil:
		delete(p.channels, uid)
	case c == nil:
		c = &podChannel{link: link}
		p.channels[uid] = c
		p.keepExchanging(uid, c)
	default:
		if link.Drain && !c.link.Drain {
			p.exchangeSoon(uid)
		}
		c.link = link
	}
}

// keepExchanging stands for dials and heartbeats, for as long as the channel is wanted.
func (p *process) keepExchanging(uid types.UID, c *podChannel) {
	delay := p.upTo(2 * time.Second)
	if !c.hasPodSince.IsZero() {
		delay = p.upTo(40 * time.Second)
	}
	p.then(delay, func() {
		if p.channels[uid] == c {
			p.exchange(uid, c)
			p.keepExchanging(uid, c)
		}
	})
}

// exchangeSoon passes news over a channel that is up.
func (p *process) exchangeSoon(uid types.UID) {
	if c := p.channels[uid]; c != nil && c.last.Connected {
		p.then(p.upTo(500*time.Millisecond), func() {
			if p.channels[uid] == c {
				p.exchange(uid, c)
			}
		})
	}
}

// exchange gives the agent its orders, if it can be reached, and the driver the agent's report.
func (p *process) exchange(uid types.UID, c *podChannel) {
	t := p.ecs.byARN(c.link.ARN)
	report := intent.Report{ARN: t.ARN}
	if c.link.AgentRunning {
		report.Problem.Reason = task.ReasonLauncherUnreachable
	}
	if c.last.ARN == t.ARN {
		report.Agent = c.last.Agent
	} else {
		c.hasPodSince = time.Time{}
	}
	if !t.PullStoppedAt.IsZero() && t.ExecutionStoppedAt.IsZero() && (p.calm || (!t.agent.unreachable && !p.chance(p.faults.lostReply))) {
		p.order(t, c.link)
		report = intent.Report{ARN: t.ARN, Connected: true, Agent: t.agent.report}
		if report.Agent.HasPod && c.hasPodSince.IsZero() {
			c.hasPodSince = p.now
		}
	}
	if report != c.last {
		c.last = report
		p.driver.Locked(func(now time.Time) { p.driver.Ledger.Reported(uid, report, now) })
	}
}

func (p *process) order(t *taskRecord, link *intent.Link) {
	a := t.agent
	a.recorded = link.Recorded
	a.deletedFirst = a.deletedFirst || (link.Pod.DeletionTimestamp != nil && !t.Stopping())
	p.checkRecorded(t, link.Recorded)
	p.ecs.stopContainers(t, link)
	switch {
	case t.Stopping():
	case link.Drain && !a.draining:
		p.ecs.drain(t, link.KillAt)
	case link.Released && link.KillAt.IsZero() && !a.report.HasPod:
		p.note("pod sent", "%s", task.ID(t.ARN))
		if !a.released {
			p.broke("early release: %s is sent its pod before the state says so", t.ARN)
		}
		a.inPlace = a.report.Revision > 0 && (link.Pod.Annotations[restartAnnotation] == "" || hasOwnPolicy(&link.Pod.Spec))
		p.note(fmt.Sprintf("revision %d, at once %t, in place %t", a.report.Revision, t.startsAtOnce(), a.inPlace), "%s", task.ID(t.ARN))
		if p.ecs.report(t, func(r *channel.Report) { r.HasPod = true }); a.waiting != nil {
			a.waiting()
		}
	}
}
