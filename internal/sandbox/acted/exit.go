package acted

import (
	"context"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/local"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/localaws"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// Exit has all of a running task's programs end by themselves with a code. The agent reports
// that at once, and then the task's containers exit, of which ECS tells in its own time.
func (r *Runtime) Exit(address string, code int32) {
	if a, running := r.agents.Load(address); running {
		a.(*agent).end(code, true)
	}
}

// ending is how a task's containers end: together, once the node has their exits.
type ending struct {
	// over ends when they have exited.
	over   context.Context
	finish context.CancelFunc
	// exitSeq is the Seq of the report with the exits, and zero before it.
	exitSeq int64
	code    int32
	// deleted says that the node has ordered the stop, for a deleted pod.
	deleted bool
}

// end reports the programs' exits, once. As in a real agent, they are not conclusive after a stop that the node did not order.
func (a *agent) end(code int32, byThemselves bool) {
	a.change(func() bool {
		if a.exitSeq != 0 {
			return false
		}
		a.report.Seq++
		a.exitSeq, a.code = a.report.Seq, code
		for i, c := range a.report.Containers {
			exit := &channel.Exit{Code: code, StartedAt: c.StartedAt, FinishedAt: time.Now(), Conclusive: byThemselves || a.deleted}
			a.report.Containers[i] = channel.ContainerReport{Name: c.Name, StartedAt: c.StartedAt, Exit: exit}
		}
		if a.conn == nil || !a.report.HasPod {
			a.finish()
		}
		time.AfterFunc(local.AckWait, a.finish)
		return true
	})
}

// takeEnding takes in the node's stop and its acknowledgement.
func (e *ending) takeEnding(message channel.ToAgent) {
	e.deleted = e.deleted || (message.Stop != nil && message.Stop.Deleted)
	if e.exitSeq != 0 && message.Ack >= e.exitSeq {
		e.finish()
	}
}

// process is one of a task's containers.
type process struct {
	agent *agent
	name  string
	ctx   context.Context
	end   context.CancelFunc
}

func (p *process) Terminate() { p.agent.end(0, false) }
func (p *process) Kill()      { p.end() }

func (p *process) Wait() localaws.Exit {
	<-p.ctx.Done()
	if p.name == task.AgentContainer || p.name == task.SetupContainer {
		return localaws.Exit{}
	}
	p.agent.mu.Lock()
	defer p.agent.mu.Unlock()
	return localaws.Exit{Code: int(p.agent.code)}
}
