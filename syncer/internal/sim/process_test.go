package sim

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fargate-kubelet/fargate-kubelet/internal/metrics"
	"github.com/fargate-kubelet/fargate-kubelet/internal/podevents"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
	"github.com/fargate-kubelet/fargate-kubelet/syncer/internal/decide"
	"github.com/fargate-kubelet/fargate-kubelet/syncer/internal/driver"
	"github.com/fargate-kubelet/fargate-kubelet/syncer/internal/ledger"
)

// There are fewer workers than pods at times, as on a real node.
const workers = 4

// Nothing reads these, so all seeds share them.
var unreadMetrics = metrics.New()

// process is one life of the node: a real driver, and all that it is connected to. It
// can die between any two steps, and the calls that it had sent may land all the same.
type process struct {
	*world
	driver    *driver.Driver
	startedAt time.Time
	// clusterReadAt is when its first complete cluster-wide reconcile ended.
	clusterReadAt time.Time

	// A script can act before each of the process's steps.
	beforeStep func()

	threads []*thread
	// running is nil while the world itself calls the driver, as a watch or the consumer does.
	running *thread

	// watched is how much of the API server's log has arrived.
	watched  int
	watching bool
	channels map[types.UID]*podChannel
	// asking has the kind of spare that each pod last asked for.
	asking map[types.UID]string
	// held has the queue's messages that the process has not yet acknowledged.
	held     map[int]task.Snapshot
	received int
}

func (w *world) startProcess() {
	if w.kube.down() {
		w.after(5*time.Second, w.startProcess)
		return
	}
	p := &process{world: w, startedAt: w.now, channels: map[types.UID]*podChannel{}, asking: map[types.UID]string{}, held: map[int]task.Snapshot{}}
	p.driver = driver.New(driver.Config{
		API: apiClient{p}, ECS: ecsClient{p}, Launcher: p, Queue: newQueue(p), Scheduler: p,
		Record: func(*corev1.Pod, ...podevents.Event) {}, Metrics: unreadMetrics, Log: slog.New(slog.DiscardHandler),
	}, ledger.Config{
		StartedBy: startedBy, Cluster: "sim", Interval: time.Minute,
		Policy: decide.Policy{StartTimeout: 3 * time.Minute, RetryWindow: 24 * time.Hour, Consistency: 5 * time.Minute},
	})
	w.node = p
	w.note("start", "")

	// The first list may come from a cache that is behind.
	asOf := w.now
	if w.chance(w.faults.slowWatch) {
		asOf = asOf.Add(-w.upTo(3 * time.Minute))
	}
	if !w.kube.cacheAsOf.IsZero() {
		asOf = w.kube.cacheAsOf
	}
	listed := map[types.UID]*corev1.Pod{}
	for ; p.watched < len(w.kube.log) && !w.kube.log[p.watched].at.After(asOf); p.watched++ {
		event := w.kube.log[p.watched]
		if listed[event.pod.UID] = event.pod; event.gone {
			delete(listed, event.pod.UID)
		}
	}
	for _, uid := range slices.Sorted(maps.Keys(listed)) {
		p.driver.PodChanged(listed[uid])
	}
	p.watchSoon()
	p.startKeeper()

	for range workers {
		p.Go(func() { p.driver.Work(context.Background()) })
	}
	p.Go(func() {
		for {
			if p.driver.ReconcileIfDue(context.Background()); p.clusterReadAt.IsZero() && p.driver.Ledger.HasReadCluster() {
				p.clusterReadAt = p.now
			}
			p.sleep(5 * time.Second)
		}
	})
}

// crash ends the process, and starts another later.
func (p *process) crash() {
	downtime := p.upTo(time.Minute)
	if p.chance(0.05) {
		downtime = retention/2 + p.upTo(2*retention)
	}
	p.note("crash", "for %s", downtime)
	p.kill()
	p.after(downtime, p.startProcess)
}

// kill ends the process. The queue delivers its messages again.
func (p *process) kill() {
	p.node = nil
	for _, t := range p.threads {
		t.stop()
	}
	for _, id := range slices.Sorted(maps.Keys(p.held)) {
		p.after(20*time.Second, func() { p.ecs.deliver(p.held[id]) })
	}
}

// end frees the coroutines of a world that is finished with.
func (w *world) end() {
	if w.node != nil {
		w.node.kill()
	}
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
	p.then(max(delay, p.kube.downUntil.Sub(p.now), p.kube.watchFrom.Sub(p.now)), func() {
		if event := p.kube.log[p.watched]; event.gone {
			p.driver.PodGone(event.pod.UID)
		} else {
			p.driver.PodChanged(event.pod)
		}
		p.watched, p.watching = p.watched+1, false
		p.watchSoon()
	})
}

func (p *process) receive(snapshot task.Snapshot) {
	p.received++
	id := p.received
	p.held[id] = snapshot
	p.driver.Offer(snapshot, func(outcome metrics.EventOutcome) {
		if _, held := p.held[id]; !held {
			p.broke("a message was acknowledged twice")
		}
		delete(p.held, id)
		p.note("event "+string(outcome), "%s v%d", task.ID(snapshot.ARN), snapshot.Version)
		p.checkAcknowledged(snapshot, outcome)
	})
}
