package sim

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/podstate"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// This file models spares: the node's keeper, their agents, and the faults that aim at a claim.

const (
	sparesAnnotation = "fargate-kubelet.io/spares"
	spareCPU         = 256
)

// spareWorld is nil in a world whose node keeps no spares.
type spareWorld struct {
	limits intent.SpareLimits
	// mishap is the chance of a fault at each step of a claim.
	mishap float64
	// digest is where every tag points.
	digest    int
	processes int
}

// spareRecord is what a task that was started as a spare has besides. Its task has no uid until it is bound.
type spareRecord struct {
	id task.Spare
	// namespace and kind are those of the pod from which its pool was learnt.
	namespace, kind string
	digest          int
	owner           task.Owner
	// askedBy is the process that last asked it to bind, and watchedBy the last that it has answered.
	askedBy, watchedBy *process
	// usurped says that a deposed leader dialled it again and bound it, after the next one had been told that it was free.
	usurped bool
}

func (t *taskRecord) unclaimed() bool { return t.spare != nil && t.uid == "" }

func (w *world) keepSpares() {
	if w.chance(0.7) {
		// Most worlds must be kind enough for a spare to get ready and be claimed.
		f := &w.faults
		f.crash, f.refusal, f.failedStart, f.refusedWrite, f.missingObject = f.crash/10, f.refusal/4, f.failedStart/4, f.refusedWrite/4, f.missingObject/4
	}
	maxAge := pick(w, 6*time.Minute, 20*time.Minute)
	w.spares = &spareWorld{
		limits: intent.SpareLimits{CPU: pick(w, 2, 4, 6) * spareCPU, MaxAge: maxAge, Unused: maxAge / 2},
		mishap: pick(w, 0.05, 0.2, 0.4),
	}
}

// askForSpares makes most pods alike, in two namespaces, so that they can use each other's pools.
func (w *world) askForSpares(pod *corev1.Pod) {
	if w.spares == nil {
		return
	}
	if pod.Name == "pod2" {
		pod.Namespace = "other"
	}
	if len(w.kube.log) > 0 && w.chance(0.9) {
		pod.Spec = w.kube.log[0].pod.Spec
	}
	if w.chance(0.9) {
		pod.Annotations[sparesAnnotation] = pick(w, "1", "2", "4")
	}
}

func sparesWanted(pod *corev1.Pod) int {
	n, _ := strconv.Atoi(pod.Annotations[sparesAnnotation])
	return n
}

// churn replaces pods often enough for pools to be used, moves the tags and takes spares away.
func (w *world) churn() {
	if w.spares == nil {
		return
	}
	for _, r := range w.kube.live() {
		if terminal(r.Status.Phase) || (r.Status.Phase == corev1.PodRunning && r.DeletionTimestamp == nil && w.chance(0.15)) {
			w.kube.deleteGracefully(r)
		}
	}
	for i := range podNames {
		if _, err := w.kube.get(fmt.Sprint("pod", i)); err != nil && w.chance(0.6) {
			w.createPod(fmt.Sprint("pod", i))
		}
	}
	if w.chance(0.05) {
		w.spares.digest++
	}
	if t := pick(w, w.ecs.tasks...); t.unclaimed() && w.chance(0.3) {
		w.ecs.reclaim(t)
	}
}

func (e *ecs) reclaim(t *taskRecord) {
	e.stop(t, "SpotInterruption", "Your Spot Task was interrupted.")
}

// strike may aim one fault at a claim, in the moments after one of its steps.
func (p *process) strike(t *taskRecord, r *podRecord, step string) {
	if p.calm || !p.chance(p.spares.mishap) {
		return
	}
	p.after(p.upTo(600*time.Millisecond), func() {
		fault := pick(p.world, "crash", "crash", "quick failover", "quick failover", "Spot", "force", "force and crash", "delete", "silence")
		if p.calm || r.gone || p.node != p {
			return
		}
		p.note(fault+" after "+step, "%s, %s", task.ID(t.ARN), r.UID)
		switch fault {
		case "crash":
			p.crash()
		case "quick failover":
			p.kill()
			p.startProcess()
		case "Spot":
			p.ecs.reclaim(t)
		case "force", "force and crash":
			r.forced = true
			p.kube.remove(r)
			if p.createPod(r.Name); fault != "force" {
				p.crash()
			}
		case "delete":
			p.kube.deleteGracefully(r)
		case "silence":
			t.agent.unreachable = true
		}
	})
}

// keeper is a process's intent.SpareKeeper.
type keeper struct {
	*process
	watches map[string]*spareWatch
}

// spareWatch models the node's end of the channel to a spare's agent.
type spareWatch struct {
	link   *intent.SpareLink
	bindTo task.Owner
	last   intent.SpareReport
}

func (p *process) startKeeper() {
	if p.spares != nil {
		p.spares.processes++
		p.driver.KeepSpares(&keeper{p, map[string]*spareWatch{}}, fmt.Sprintf("p%d-", p.spares.processes))
	}
}

func (k *keeper) SpareLimits() intent.SpareLimits { return k.spares.limits }

func (k *keeper) SparesLeft(int, intent.SpareLimits) {}

func (k *keeper) Seal(data string) string {
	return fmt.Sprintf("%.6x", sha256.Sum256([]byte("the node's key"+data)))
}

func kindOf(request intent.LaunchRequest) string {
	return request.Pod.Spec.String() + fmt.Sprint(request.Finished)
}

func (k *keeper) PoolOf(request intent.LaunchRequest) *intent.Pool {
	if request.Model.Spares == 0 {
		return nil
	}
	kind := kindOf(request)
	k.asking[request.Owner.UID] = kind
	return &intent.Pool{
		Key: task.PoolKey(request.Pod.Namespace, kind)[:6], Size: request.Model.Spares, CPU: spareCPU,
		Launch: func(_ context.Context, id task.Spare, _ int) task.LaunchResult {
			return k.launch(request, &spareRecord{id: id, namespace: request.Pod.Namespace, kind: kind})
		},
		Digests: func(context.Context) map[string][]string {
			if k.sleep(k.upTo(time.Second)); k.chance(k.faults.throttle) {
				return nil
			}
			return map[string][]string{"main": {strconv.Itoa(k.spares.digest)}}
		},
	}
}

func (k *keeper) launch(request intent.LaunchRequest, spare *spareRecord) (result task.LaunchResult) {
	k.call(func() {
		switch {
		case k.ecsFails():
			result = task.LaunchResult{Outcome: pick(k.world, task.Unknown, task.Rejected), Problem: throttled}
		case k.chance(k.faults.refusal):
			result = task.LaunchResult{Outcome: task.Refused, Problem: task.Problem{Reason: task.ReasonNoCapacity}}
		default:
			t := k.ecs.launchSpare(request, spare, k.process)
			if result = (task.LaunchResult{Outcome: task.Launched, ARN: t.ARN, Snapshot: asRead(k.ecs.shown(t))}); k.chance(k.faults.lostReply) {
				k.note("spare's reply lost", "%s", task.ID(t.ARN))
				result = task.LaunchResult{Outcome: task.Unknown, Problem: timedOut}
			}
		}
	})
	return result
}

func (e *ecs) launchSpare(request intent.LaunchRequest, spare *spareRecord, by *process) *taskRecord {
	spec := &request.Pod.Spec
	t := &taskRecord{spare: spare, inits: len(spec.InitContainers), policy: taskPolicy(spec), launchedBy: by, agent: e.newAgent(request)}
	t.agent.report.Revision = channel.RevisionInPlace
	t.agent.specs, t.agent.runsToCompletion = request.Model.Unfinished(request.Finished), request.Model.RunsToCompletion()
	spare.digest = e.spares.digest
	for _, c := range t.agent.specs {
		t.Containers = append(t.Containers, task.Container{Name: c.Name, Image: c.Image, ImageDigest: strconv.Itoa(spare.digest), LastStatus: statusPending})
	}
	e.checkCap(by)
	e.launch(t, startedBy, spare.id.Group())
	e.after(e.spares.limits.MaxAge, func() {
		if t.unclaimed() && !t.Stopping() && !t.PullStoppedAt.IsZero() {
			e.note("spare exits by itself", "%s", task.ID(t.ARN))
			e.stop(t, essentialExited, "Essential container in task exited")
		}
	})
	return t
}

func (k *keeper) FollowSpare(arn string, link *intent.SpareLink) {
	switch c := k.watches[arn]; {
	case link == nil:
		delete(k.watches, arn)
	case c == nil:
		k.watches[arn] = &spareWatch{link: link}
		k.keepWatching(k.ecs.byARN(arn), k.watches[arn])
	default:
		c.link = link
	}
}

func (k *keeper) keepWatching(t *taskRecord, c *spareWatch) {
	delay := k.upTo(5 * time.Second)
	if c.last.Agent != nil && c.bindTo.UID == "" {
		delay = k.upTo(time.Minute)
	}
	k.then(delay, func() {
		if k.watches[t.ARN] == c {
			k.exchange(t, c)
			k.keepWatching(t, c)
		}
	})
}

func (k *keeper) BindSpare(arn string, owner task.Owner) {
	t := k.ecs.byARN(arn)
	k.note("claim", "%s for %s", task.ID(arn), owner.Group())
	k.checkClaim(t, owner)
	t.spare.askedBy = k.process
	if c := k.watches[arn]; c != nil {
		c.bindTo = owner
		k.exchange(t, c)
	}
	k.strike(t, k.kube.record(owner.UID), "the claim")
}

// exchange sends the order to bind, which may outlive the process, and then brings back the agent's report.
func (k *keeper) exchange(t *taskRecord, c *spareWatch) {
	reachable := func() bool {
		return !t.PullStoppedAt.IsZero() && t.ExecutionStoppedAt.IsZero() && (k.calm || (!t.agent.unreachable && !k.chance(k.faults.lostReply/4)))
	}
	there, owner := k.upTo(300*time.Millisecond), c.bindTo
	if owner.UID != "" && !k.calm && k.chance(k.spares.mishap/2) {
		// The order is held up in the network, maybe until the next leader has asked.
		there = maxStale - k.upTo(maxStale)
	}
	k.after(there, func() {
		if owner.UID != "" && reachable() {
			k.bind(t, owner)
		}
	})
	k.then(there+k.upTo(300*time.Millisecond), func() {
		var report intent.SpareReport
		if reachable() {
			report, t.spare.watchedBy = intent.SpareReport{Agent: t.agent.report, Owner: t.spare.owner}, k.process
		}
		if k.watches[t.ARN] != c || report == c.last {
			return
		}
		switch c.last = report; {
		case report.Owner.UID == "":
		case c.bindTo.UID == "":
			k.note("a new leader hears of a claim", "%s", task.ID(t.ARN))
		case c.bindTo != report.Owner:
			k.note("claim lost to another", "%s", task.ID(t.ARN))
		}
		c.link.Report(report)
	})
}

// bind is the agent's part: it takes the first owner that it is given, for life, and only from its newest watcher.
func (p *process) bind(t *taskRecord, owner task.Owner) {
	if t.uid != "" {
		return
	}
	if t.spare.watchedBy != p {
		if t.spare.usurped = !p.calm && p.chance(0.5); !t.spare.usurped {
			p.note("late binding refused", "%s", task.ID(t.ARN))
			return
		}
	}
	r := p.kube.record(owner.UID)
	p.note("bound", "%s to %s", task.ID(t.ARN), owner.Group())
	// The rules take a pod's tasks in the order in which they became its own.
	p.ecs.tasks = slices.DeleteFunc(p.ecs.tasks, func(other *taskRecord) bool { return other == t })
	t.uid, t.name, t.launchedBy, t.spare.owner = owner.UID, r.Name, p, owner
	if !t.spare.usurped {
		p.checkLaunch(t)
	}
	p.ecs.tasks = append(p.ecs.tasks, t)
	p.strike(t, r, "the binding")
}

// forgeClaim makes a state name some spare, with the seal that some pod has had.
func (w *world) forgeClaim(s *podstate.State) {
	if w.spares == nil {
		return
	}
	pod := pick(w, w.kube.log...).pod
	if other, _ := podstate.Parse(pod.Annotations[podstate.Annotation], pod.UID); other.Seal != "" {
		w.note("seal copied", "from %s", pod.UID)
		s.Task, s.Seal, s.Attempt, s.Open = other.Task, other.Seal, other.Attempt, false
	} else if t := pick(w, w.ecs.tasks...); t.spare != nil {
		s.Task, s.Seal, s.Open = t.ARN, "forged", false
	}
}
