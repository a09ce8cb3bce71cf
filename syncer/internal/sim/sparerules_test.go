package sim

import (
	"slices"
	"strings"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
	"github.com/fargate-kubelet/fargate-kubelet/internal/podstate"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
	"github.com/fargate-kubelet/fargate-kubelet/syncer/internal/decide"
	"github.com/fargate-kubelet/fargate-kubelet/syncer/internal/pools"
)

// A bound spare is under all the rules for a pod's task. These are the further ones.

func (p *process) checkClaim(t *taskRecord, owner task.Owner) {
	switch r := p.kube.record(owner.UID); {
	case t.spare.namespace != r.Namespace || t.spare.kind != p.asking[owner.UID]:
		p.broke("wrong claim: %s is of another namespace or kind than pod %s", t.ARN, owner.UID)
	case t.spare.askedBy == p:
		p.broke("shared spare: %s is claimed a second time, for pod %s", t.ARN, owner.UID)
	case len(t.agent.report.Present) != len(t.Containers):
		p.broke("wrong claim: %s is not ready", t.ARN)
	case p.now.Sub(t.CreatedAt) >= p.spares.limits.MaxAge:
		p.broke("wrong claim: %s is past its maximum age", t.ARN)
	}
}

// checkCap counts a process's own spares, and those of earlier ones that it had time to find.
func (e *ecs) checkCap(by *process) {
	cpu := spareCPU
	for _, t := range e.tasks {
		if t.unclaimed() && !t.Stopped() && (t.launchedBy == by || !by.cannotKnow(t)) {
			cpu += spareCPU
		}
	}
	if cpu > e.spares.limits.CPU {
		e.broke("over the cap: spares have %d CPU units of %d", cpu, e.spares.limits.CPU)
	}
}

// checkSpareStop reports whether a stop is that of a spare, and if so judges it.
func (p *process) checkSpareStop(t *taskRecord, cause decide.StopCause) bool {
	if !strings.HasPrefix(string(cause), "Spare") {
		// Only two leaders at work at once can give a pod a second task.
		return cause == decide.StopDuplicate && t.agent != nil && !t.agent.released && slices.ContainsFunc(p.ecs.tasksOf(t.uid), (*taskRecord).usurped)
	}
	r := p.kube.record(t.uid)
	switch {
	case t.spare == nil:
		p.broke("wrong stop: %s was never a spare", t.ARN)
	case cause == pools.StopOutdated && t.spare.digest == p.spares.digest:
		p.broke("wrong stop: the tags of %s have not moved", t.ARN)
	case r == nil || r.gone || t.Stopping():
	case !t.agent.released:
		p.note("claim given up", "%s", task.ID(t.ARN))
	case !r.tampered:
		p.broke("wrong stop: %s runs pod %s, and is stopped for %s", t.ARN, t.uid, cause)
	}
	return true
}

func (t *taskRecord) usurped() bool { return t.spare != nil && t.spare.usurped }

// usurpedAndIdle reports whether a task has run nothing, and became its pod's only because
// two leaders were at work at once. The rightful one cannot know of it until its agent reports.
func (t *taskRecord) usurpedAndIdle() bool { return t.usurped() && !t.agent.released }

// withoutStoppedRivals leaves out the tasks that were stopped unused because their pod kept a usurped spare.
func withoutStoppedRivals(tasks []*taskRecord) []*taskRecord {
	if !slices.ContainsFunc(tasks, (*taskRecord).usurped) {
		return tasks
	}
	return slices.DeleteFunc(slices.Clone(tasks), func(t *taskRecord) bool {
		return t.Stopped() && len(t.ran) == 0 && strings.HasSuffix(t.StoppedReason, string(decide.StopDuplicate))
	})
}

// checkSeal holds every seal that is written to the agent's binding, and a release to a seal.
func (w *world) checkSeal(r *podRecord, s podstate.State) {
	i := slices.IndexFunc(w.ecs.tasks, func(t *taskRecord) bool { return t.ARN == s.Task && t.spare != nil })
	switch {
	case s.Seal != "" && (i < 0 || w.ecs.tasks[i].uid != r.UID || w.ecs.tasks[i].spare.owner.Attempt != s.Attempt):
		w.broke("shared spare: pod %s has a seal for %s, which is not bound to it", r.UID, s.Task)
	case i >= 0 && s.Seal == "" && !r.forged:
		w.broke("unsealed claim: pod %s names %s", r.UID, s.Task)
	case s.Seal != "" && r.state.Seal != s.Seal && w.node != nil:
		w.note("claim sealed", "%s", r.UID)
		w.node.strike(w.ecs.tasks[i], r, "the seal")
	}
}

// checkLink lets a pod's channel reach only its own task, by that task's token.
func (p *process) checkLink(link *intent.Link) {
	if link == nil {
		return
	}
	switch t := p.ecs.byARN(link.ARN); {
	case t.uid != link.Pod.UID:
		p.broke("shared spare: pod %s has a channel to %s", link.Pod.UID, t.ARN)
	case t.spare != nil && (link.Token() != t.spare.id.ClientToken() || link.Owner != t.spare.owner):
		p.broke("wrong link: %s is dialled as %s for %s", t.ARN, link.Token(), link.Owner.Group())
	}
}

// leakedSpare names a spare that is left although no pod has launched for longer than a pool lasts.
func (w *world) leakedSpare() string {
	if i := slices.IndexFunc(w.ecs.tasks, func(t *taskRecord) bool { return t.unclaimed() && !t.Stopped() }); i >= 0 {
		return w.ecs.tasks[i].ARN
	}
	return ""
}

// checkPoolsEnd runs on from a world at rest, in which pools may still be alive.
func (w *world) checkPoolsEnd() {
	if w.spares == nil {
		return
	}
	for limit := w.now.Add(w.spares.limits.MaxAge + 10*time.Minute); w.violation == "" && w.leakedSpare() != ""; {
		if w.runFor(time.Minute); w.now.After(limit) {
			w.broke("leaked spare: %s", w.leakedSpare())
		}
	}
}
