package sim

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
	"github.com/fargate-kubelet/fargate-kubelet/internal/metrics"
	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
	"github.com/fargate-kubelet/fargate-kubelet/syncer/internal/decide"
	"github.com/fargate-kubelet/fargate-kubelet/syncer/internal/ledger"
)

var (
	throttled = task.Problem{Reason: task.ReasonThrottled, Message: "Rate exceeded", AccountWide: true}
	timedOut  = task.Problem{Reason: task.ReasonUnavailable, Message: "no answer", AccountWide: true}
)

// process drives a real ledger as the syncer does. It can die between any two
// steps, and the calls that it had sent may land all the same.
type process struct {
	*world
	ledger    *ledger.Ledger
	startedAt time.Time
	// clusterReadAt is when its first complete survey ended.
	clusterReadAt time.Time
	// watched is how much of the API server's log has arrived.
	watched  int
	watching bool
	// queued is true for a pod waiting for a sync, and busy for one that is in one.
	queued, busy map[types.UID]bool
	timers       map[types.UID]time.Time
	links        map[types.UID]*intent.Link
	held         map[int]task.Snapshot
	received     int
}

func (w *world) startProcess() {
	if w.kube.down() {
		w.after(5*time.Second, w.startProcess)
		return
	}
	p := &process{
		world: w, startedAt: w.now, links: map[types.UID]*intent.Link{},
		queued: map[types.UID]bool{}, busy: map[types.UID]bool{}, timers: map[types.UID]time.Time{}, held: map[int]task.Snapshot{},
	}
	p.ledger = ledger.New(ledger.Config{
		StartedBy: startedBy, Cluster: "sim", Interval: time.Minute, Wake: p.wake,
		Policy: decide.Policy{
			StartTimeout: 3 * time.Minute, RetryWindow: 24 * time.Hour, Consistency: 5 * time.Minute,
		},
		Check: func(pod *corev1.Pod) podmodel.Verdict { return podmodel.Verdict{Model: podmodel.Read(pod)} },
	})
	w.node = p
	w.note("start", "")

	// The first list may come from a cache that is behind.
	asOf := w.now
	if w.chance(w.faults.slowWatch) {
		asOf = asOf.Add(-w.upTo(3 * time.Minute))
	}
	listed := map[types.UID]*corev1.Pod{}
	for ; p.watched < len(w.kube.log) && !w.kube.log[p.watched].at.After(asOf); p.watched++ {
		event := w.kube.log[p.watched]
		if listed[event.pod.UID] = event.pod; event.gone {
			delete(listed, event.pod.UID)
		}
	}
	for _, uid := range slices.Sorted(maps.Keys(listed)) {
		p.ledger.PodChanged(listed[uid], w.now)
	}
	p.watchSoon()
	p.reconcileWhenDue()
}

// then schedules a step of this process, which it may not live to take.
func (p *process) then(delay time.Duration, do func()) {
	p.after(delay, func() {
		if p.node == p && p.chance(p.faults.crash) {
			p.crash()
		}
		if p.node == p {
			do()
		}
	})
}

func (p *process) crash() {
	p.node = nil
	downtime := p.upTo(time.Minute)
	if p.chance(0.05) {
		downtime = retention/2 + p.upTo(2*retention)
	}
	p.note("crash", "for %s", downtime)
	for _, id := range slices.Sorted(maps.Keys(p.held)) {
		p.after(20*time.Second, func() { p.ecs.deliver(p.held[id]) })
	}
	p.after(downtime, p.startProcess)
}

// call sends a request. Its effect happens whether or not the process lives to hear the answer.
func (p *process) call(effect func(), answer func()) {
	p.after(p.upTo(300*time.Millisecond), func() {
		effect()
		p.then(p.upTo(300*time.Millisecond), answer)
	})
}

func (p *process) watchSoon() {
	if p.watching || p.watched == len(p.kube.log) {
		return
	}
	p.watching = true
	delay := p.upTo(100 * time.Millisecond)
	if p.chance(p.faults.slowWatch / 4) {
		delay = p.upTo(30 * time.Second)
	}
	p.then(max(delay, p.kube.downUntil.Sub(p.now)), func() {
		if event := p.kube.log[p.watched]; event.gone {
			p.ledger.PodGone(event.pod.UID, p.now)
		} else {
			p.ledger.PodChanged(event.pod, p.now)
		}
		p.watched, p.watching = p.watched+1, false
		p.watchSoon()
	})
}

func (p *process) receive(snapshot task.Snapshot) {
	p.received++
	id := p.received
	p.held[id] = snapshot
	done := func(outcome metrics.EventOutcome) {
		if _, held := p.held[id]; !held {
			p.broke("rule 4: a message was acknowledged twice")
		}
		delete(p.held, id)
		p.note("event "+string(outcome), "%s v%d", task.ID(snapshot.ARN), snapshot.Version)
		p.checkAcknowledged(snapshot, outcome)
	}
	switch p.ledger.Offer(snapshot, p.now, func(bool) { done(metrics.EventApplied) }) {
	case ledger.Stale:
		done(metrics.EventStale)
	case ledger.Foreign:
		done(metrics.EventForeign)
	}
}

func (p *process) wake(uid types.UID) {
	if p.queued[uid] {
		return
	}
	if p.queued[uid] = true; !p.busy[uid] {
		p.then(p.upTo(50*time.Millisecond), func() { p.sync(uid) })
	}
}

// wakeAt keeps only the earliest timer of a pod, as the work queue does.
func (p *process) wakeAt(uid types.UID, at time.Time) {
	if set, ok := p.timers[uid]; at.IsZero() || (ok && !set.After(at)) {
		return
	}
	p.timers[uid] = at
	p.then(at.Sub(p.now), func() {
		if p.timers[uid].Equal(at) {
			delete(p.timers, uid)
			p.wake(uid)
		}
	})
}

func (p *process) sync(uid types.UID) {
	p.queued[uid], p.busy[uid] = false, true
	finish := func(failed bool) {
		again := p.queued[uid]
		if p.queued[uid], p.busy[uid] = false, false; again {
			p.wake(uid)
		}
		if failed {
			p.wakeAt(uid, p.now.Add(3*time.Second))
		}
	}
	draft := p.ledger.BeginSync(uid, p.now)
	if draft == nil {
		finish(false)
		return
	}
	// The ledger goes on changing while a worker decides.
	p.then(p.upTo(200*time.Millisecond), func() {
		draft.Decide()
		p.carryOut(p.ledger.Accept(draft), finish)
	})
}

func (p *process) carryOut(step *ledger.Plan, finish func(failed bool)) {
	if step == nil {
		finish(false)
		return
	}
	uid := step.UID
	for _, stop := range step.Stops {
		p.stop(uid, stop)
	}
	if step.Write == nil {
		p.then(0, func() { p.commit(step, nil, finish) })
		return
	}
	var stored *corev1.Pod
	var failed bool
	p.call(func() {
		if failed = p.kube.down() || p.chance(p.faults.writeError); !failed {
			stored = p.kube.patch(step.Pod, step.Write)
			failed = p.chance(p.faults.writeError)
		}
	}, func() {
		switch record := p.kube.record(uid); {
		case failed:
			finish(true)
		case stored != nil:
			p.commit(step, stored, finish)
		case record.gone:
			p.ledger.PodGone(uid, p.now)
			finish(false)
		default:
			p.ledger.PodChanged(record.Pod, p.now)
			finish(false)
		}
	})
}

func (p *process) commit(step *ledger.Plan, stored *corev1.Pod, finish func(failed bool)) {
	changes, permit := p.ledger.Commit(step, stored, p.now)
	for _, change := range changes {
		if change.Done != nil {
			change.Done(true)
		}
	}
	if permit != nil {
		p.then(p.upTo(3*time.Second), func() { p.launch(permit) })
	}
	p.follow(step.UID, step.Link)
	p.wakeAt(step.UID, step.Wake)
	if !step.Delete {
		finish(false)
		return
	}
	var failed bool
	p.call(func() {
		record := p.kube.record(step.UID)
		if failed = p.kube.down(); !failed && !record.gone {
			p.note("remove", "%s", step.UID)
			p.checkRemoval(record)
			p.kube.remove(record)
		}
	}, func() { finish(failed) })
}

func (p *process) ecsFails() bool { return p.ecs.down() || p.chance(p.faults.throttle) }

func (p *process) launch(permit *ledger.LaunchPermit) {
	if !p.ledger.BeginSend(permit) {
		return
	}
	var result task.LaunchResult
	p.call(func() {
		if p.ecs.down() {
			result = task.LaunchResult{Outcome: pick(p.world, task.Unknown, task.Rejected), Problem: timedOut}
		} else if p.ecsFails() {
			result = task.LaunchResult{Outcome: task.Rejected, Problem: throttled}
		} else if result = p.ecs.runTask(permit.Request, p); p.chance(p.faults.lostReply) {
			result = task.LaunchResult{Outcome: task.Unknown, Problem: timedOut}
		}
		p.note("RunTask", "%s: outcome %d", permit.Request.Owner.Group(), result.Outcome)
	}, func() { p.ledger.SendAnswered(permit, result, p.now) })
}

func (p *process) stop(uid types.UID, stop decide.Stop) {
	t := p.ecs.byARN(stop.ARN)
	p.note("stop "+string(stop.Cause), "%s", task.ID(stop.ARN))
	p.checkStop(t, stop.Cause)
	var reply *task.Snapshot
	p.call(func() {
		if !p.ecsFails() && !p.ecs.forgotten(t) {
			if p.ecs.stop(t, "UserInitiated", stop.Cause.Reason()); !p.chance(p.faults.lostReply) {
				reply = asRead(t.shown())
			}
		}
	}, func() { p.ledger.StopAnswered(uid, stop.ARN, reply, p.now) })
}

func (p *process) reconcileWhenDue() {
	if !p.ledger.ReconcileDue(p.now) {
		p.after(5*time.Second, func() {
			if p.node == p {
				p.reconcileWhenDue()
			}
		})
		return
	}
	r := p.ledger.BeginReconcile(p.now)
	list := func(mark string, stopped bool, next func()) {
		var arns []string
		p.read(r, func() { arns = p.ecs.list(mark, stopped) }, func() { r.Listed(arns) }, next)
	}
	describe := func() { p.describe(r, r.Batches()) }
	if r.ClusterWide {
		list("", false, func() { list("", true, describe) })
	} else {
		list(startedBy, false, describe)
	}
}

func (p *process) read(r *ledger.Reconcile, ask, take, next func()) {
	var failed bool
	p.call(func() {
		if failed = p.ecsFails(); !failed {
			ask()
		}
	}, func() {
		if failed {
			r.Failed(throttled)
		} else {
			take()
		}
		next()
	})
}

func (p *process) describe(r *ledger.Reconcile, batches [][]string) {
	if len(batches) > 0 {
		var found []task.Snapshot
		var missing []string
		p.read(r, func() { found, missing = p.ecs.describe(batches[0]) },
			func() { r.Described(found, missing, p.now) },
			func() { p.describe(r, batches[1:]) })
		return
	}
	end := func() {
		if r.End(p.now); p.clusterReadAt.IsZero() && p.ledger.HasReadCluster() {
			p.clusterReadAt = p.now
		}
		p.reconcileWhenDue()
	}
	if !r.NeedsPods() || p.kube.down() {
		end()
		return
	}
	live := map[types.UID]bool{}
	p.call(func() {
		for _, record := range p.kube.live() {
			live[record.UID] = true
		}
	}, func() {
		r.PodsListed(live, p.now)
		end()
	})
}
