//go:build chaos

package chaos

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/localaws"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/podwatch"
)

type step struct {
	at time.Duration
	do func()
}

// A fault comes once in each period, and lasts from a third of longest to all of it.
// begin starts the fault and returns a function that ends it, or nil if the fault had no target.
type fault struct {
	name            string
	period, longest time.Duration
	begin           func(pick int) (end func())
}

func (w *world) faults() []fault {
	const s = time.Second
	outage := func(service string) func(int) func() {
		return func(pick int) func() {
			return w.AWS.Outage(service, choose(pick, localaws.Unavailable, localaws.Hang, localaws.ServerError, localaws.Throttle))
		}
	}
	disturb := func(f localaws.EventFault) func(int) func() {
		return func(int) func() { return w.AWS.DisturbEvents(f) }
	}
	return []fault{
		{"kill -9 of the leader", 9 * s, 2 * s, func(int) func() { return w.kill(true) }},
		{"kill -9 of the standby", 45 * s, 2 * s, func(int) func() { return w.kill(false) }},
		{"API server outage", 45 * s, 6 * s, w.stopAPIServer},
		{"ECS outage", 30 * s, 7 * s, outage(localaws.ECS)},
		{"SQS outage", 30 * s, 10 * s, outage(localaws.SQS)},
		{"spell of lost events", 20 * s, 10 * s, disturb(localaws.EventFault{Probability: 0.5, Drop: true})},
		{"spell of repeated, reordered events", 15 * s, 12 * s, disturb(localaws.EventFault{Repeat: 1, Jitter: 5 * s})},
		{"spell of stale reads", 30 * s, 10 * s, func(int) func() { return w.AWS.StaleReads(3 * s) }},
		{"spell of lost replies", 10 * s, 6 * s, func(pick int) func() {
			return w.AWS.LoseReplies(choose(pick, "RunTask", "RunTask", "StopTask", localaws.ECS, localaws.SQS), 12)
		}},
		{"spell without capacity", 30 * s, 5 * s, func(int) func() { return w.AWS.RefuseLaunches(localaws.NoCapacity, 3) }},
		{"spell of failed starts", 30 * s, 5 * s, func(pick int) func() {
			return w.AWS.FailStarts(localaws.StartFault{Failure: choose(pick, localaws.ENITimeout, localaws.ImagePull), Times: 3})
		}},
		{"pod deleted", 4 * s, 0, func(pick int) func() { return w.deletePod(pick, "", false) }},
		{"pod force-deleted", 6 * s, 0, func(pick int) func() { return w.deletePod(pick, "", true) }},
		{"StatefulSet's pod deleted or force-deleted", 15 * s, 0, func(pick int) func() { return w.deletePod(pick/2, "store-", pick%2 == 0) }},
		{"task stopped from outside", 4 * s, 0, w.stopTask},
	}
}

// plan draws the whole storm beforehand, so that it depends on the seed alone.
func (w *world) plan(random *rand.Rand, length time.Duration) (steps []step) {
	upTo := func(d time.Duration) time.Duration { return time.Duration(random.Float64() * float64(d)) }
	for _, create := range w.workloads(random) {
		steps = append(steps, step{upTo(length * 3 / 4), func() { w.uncreated = append(w.uncreated, create) }})
	}
	for _, f := range w.faults() {
		for from := time.Duration(0); from+f.period <= length; from += f.period {
			at, pick := from+upTo(f.period-f.longest), random.Int()
			var end func()
			steps = append(steps, step{at, func() {
				if end = f.begin(pick); end != nil {
					w.tally[f.name]++
				}
			}}, step{at + f.longest - upTo(f.longest*2/3), func() {
				if end != nil {
					end()
				}
			}})
		}
	}
	// A restarted leader takes its own lease back, so only a long absence makes the standby take over.
	var revive func()
	at := length/4 + upTo(length/4)
	steps = append(steps, step{at, func() {
		for _, node := range w.Nodes() {
			if revive == nil && w.holdsLease(node) {
				revive = w.killReplica(node)
				w.tally["kill -9 of the leader, for longer than its lease"]++
			}
		}
	}}, step{at + 20*time.Second, func() {
		if revive != nil {
			revive()
		}
	}})
	slices.SortStableFunc(steps, func(a, b step) int { return cmp.Compare(a.at, b.at) })
	return steps
}

func choose[T any](pick int, among ...T) T { return among[pick%len(among)] }

func (w *world) holdsLease(node *sandbox.Node) bool {
	ctx, cancel := w.briefly()
	defer cancel()
	if lease, err := w.client.CoordinationV1().Leases("kube-node-lease").Get(ctx, "fargate-kubelet-leader-"+node.Name, metav1.GetOptions{}); err == nil {
		w.holder = *lease.Spec.HolderIdentity
	}
	return strings.HasSuffix(w.holder, node.MetricsAddress)
}

func (w *world) kill(leader bool) (revive func()) {
	for _, node := range w.Nodes() {
		if w.absent[node] == 0 && w.holdsLease(node) == leader {
			return w.killReplica(node)
		}
	}
	return nil
}

func (w *world) killReplica(node *sandbox.Node) (revive func()) {
	node.Kill()
	w.absent[node]++
	return func() {
		if w.absent[node]--; w.absent[node] == 0 {
			must(w.t, node.Restart())
		}
	}
}

func (w *world) stopAPIServer(int) (end func()) {
	w.Plane.StopAPIServer()
	w.apiDown = true
	return func() {
		began := time.Now()
		must(w.t, w.Plane.StartAPIServer(w.t.Context()))
		// The plan is delayed, or all the faults that fell due meanwhile would begin at once.
		w.apiDown, w.delay = false, w.delay+time.Since(began)
	}
}

func (w *world) deletePod(pick int, prefix string, force bool) func() {
	pods := w.watch.History().Current().Where(func(v podwatch.Version) bool {
		return strings.HasPrefix(v.Name, prefix) && v.DeletionTimestamp == nil && !terminal(v.Pod)
	})
	if len(pods) == 0 || w.apiDown {
		return nil
	}
	pod := choose(pick, pods...)
	options := metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID))}
	if force {
		options.GracePeriodSeconds, w.forced[pod.UID] = new(int64(0)), true
	}
	ctx, cancel := w.briefly()
	defer cancel()
	if w.client.CoreV1().Pods(namespace).Delete(ctx, pod.Name, options) != nil {
		return nil
	}
	return func() {}
}

func (w *world) stopTask(pick int) func() {
	tasks := slices.DeleteFunc(w.AWS.Tasks(), func(t localaws.TaskInfo) bool { return t.DesiredStatus != "RUNNING" })
	if len(tasks) == 0 {
		return nil
	}
	must(w.t, w.AWS.StopTask(choose(pick, tasks...).ARN, "Stopped by an operator"))
	return func() {}
}
