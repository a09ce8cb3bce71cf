package sim

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// agent models the launcher of a wrapped task: its containers run only once it has the pod.
type agent struct {
	unreachable, hasPod bool
	// released says that the pod's state allowed the pod to be sent.
	released bool
	// waiting starts the containers whose launchers ECS has started.
	waiting func()
}

// follow models the node's link: it looks at the agent now and then, for as long as it is wanted.
func (p *process) follow(uid types.UID, link *intent.Link) {
	_, looking := p.links[uid]
	if link == nil && !looking {
		return
	}
	if p.links[uid] = link; !looking {
		p.look(uid, intent.Report{}, 0)
	}
}

func (p *process) look(uid types.UID, last intent.Report, started int) {
	delay := p.upTo(2 * time.Second)
	if last.Agent != nil && last.Agent.HasPod {
		delay = p.upTo(40 * time.Second)
	}
	p.then(delay, func() {
		link := p.links[uid]
		if link == nil {
			delete(p.links, uid)
			return
		}
		t := p.ecs.byARN(link.ARN)
		report := intent.Report{ARN: link.ARN, Problem: task.Problem{Reason: task.ReasonLauncherUnreachable}}
		if last.ARN == link.ARN {
			report.Agent = last.Agent
		}
		if link.AgentRunning && t.ExecutionStoppedAt.IsZero() && (p.calm || (!t.agent.unreachable && !p.chance(p.faults.lostReply))) {
			report = p.converse(t, link)
		}
		hasPod := func(r intent.Report) bool { return r.Agent != nil && r.Agent.HasPod }
		if report.ARN != last.ARN || report.Connected != last.Connected || hasPod(report) != hasPod(last) || (report.Connected && len(t.ran) != started) {
			p.ledger.Reported(uid, report, p.now)
			last, started = report, len(t.ran)
		}
		p.look(uid, last, started)
	})
}

func (p *process) converse(t *taskRecord, link *intent.Link) intent.Report {
	if link.Released && link.KillAt.IsZero() && !t.agent.hasPod && !t.Stopping() {
		p.note("pod sent", "%s", task.ID(t.ARN))
		if t.agent.hasPod = true; t.agent.waiting != nil {
			t.agent.waiting()
		}
	}
	report := &channel.Report{HasPod: t.agent.hasPod}
	for _, name := range slices.Clone(t.ran) {
		report.Containers = append(report.Containers, channel.ContainerReport{Name: name, StartedAt: t.PullStoppedAt, Started: true, Ready: true})
	}
	return intent.Report{ARN: t.ARN, Connected: true, Agent: report}
}
