package main

import (
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func (r *rig) writes() float64 { return r.metric("pod_writes_total") }

func (r *rig) delete(pods []*pod) {
	concurrently(len(pods), func(i int) error {
		return r.kube.CoreV1().Pods(namespace).Delete(r.ctx, pods[i].Name, metav1.DeleteOptions{})
	})
}

// steadyState watches two periodic reconciles: one at rest, and one while tasks change.
func (r *rig) steadyState(floor sample) {
	reads := func() int { return r.AWS.Calls("ListTasks") + r.AWS.Calls("DescribeTasks") }
	begin := func() (readsBefore int, ended func() bool) {
		last := r.metric("reconcile_duration_seconds_count")
		readsBefore = reads()
		r.await("a reconcile", func() bool { return reads() > readsBefore })
		checked := time.Now()
		return readsBefore, func() bool {
			if time.Since(checked) < 500*time.Millisecond {
				return false
			}
			checked = time.Now()
			return r.metric("reconcile_duration_seconds_count") > last
		}
	}
	r.awaitQuiet()
	writes := r.writes()
	before, ended := begin()
	r.await("the reconcile's end", ended)
	report(fmt.Sprintf("steady state, %d pods", len(r.pods)), "%d ECS reads and %.0f pod writes in a reconcile", reads()-before, r.writes()-writes)

	var lag sample
	_, ended = begin()
	r.lagWhile(func() bool { return !ended() }, &lag)
	report("  lag during a reconcile", "%s", lag.against(floor))
}

// backlog lets go of four events for each pod at once, and compares with as many bare patches as there are pods.
func (r *rig) backlog() {
	const perPod = 4
	patch := r.barePatcher()
	bare := len(r.pods)
	start := time.Now()
	concurrently(bare, func(i int) error { return patch(i, nil) })
	bareRate := float64(bare) / time.Since(start).Seconds()
	report("bare concurrent patches", "%.0f a second", bareRate)

	for _, latency := range []time.Duration{0, 20 * time.Millisecond} {
		// A reconcile would find the changes before their events are let go.
		last := r.metric("reconcile_duration_seconds_count")
		r.await("a reconcile", func() bool {
			r.sleep(500 * time.Millisecond)
			return r.metric("reconcile_duration_seconds_count") > last
		})
		held, writes := r.AWS.HoldEvents(nil), r.writes()
		var lag sample
		for range perPod {
			for _, p := range r.pods {
				r.touch(p, &lag)
			}
		}
		restore := r.AWS.AddLatency(latency)
		cores, start := r.meterCores(), time.Now()
		r.profileCPU(fmt.Sprintf("backlog %s", latency), 10*time.Second)
		held.Release()
		r.await("the backlog", r.watcher.settled)
		took := time.Since(start).Seconds()
		restore()
		events, written := float64(perPod*len(r.pods)), r.writes()-writes
		report(fmt.Sprintf("backlog, %s a call", latency), "%.0f events in %.1f s: %.0f a second, %.0f%% of the bare rate", events, took, events/took, 100*events/took/bareRate)
		report("  writes", "%.0f: %.0f a second, %.0f%% of the bare rate", written, written/took, 100*written/took/bareRate)
		report("  cores in use", "%s", cores())
		report("  memory", "%s", r.memory())
	}
}

// restart kills the node and times the repair of what happens meanwhile: one task in
// fifty changes with its event lost, and as many fail their readiness probe.
func (r *rig) restart() {
	r.node.Kill()
	resume := r.AWS.DropEvents(nil)
	var lag sample
	var unready []*pod
	for fifty := range slices.Chunk(r.pods, 50) {
		r.touch(fifty[0], &lag)
		r.runtime.SetReady(fifty[1].address, false)
		unready = append(unready, fifty[1])
	}
	resume()
	start := time.Now()
	must(r.node.Restart())
	r.profileCPU("restart", 10*time.Second)
	r.await("the tasks' changes", r.watcher.settled)
	fromECS := time.Since(start)
	r.await("the probes' results", func() bool {
		_, ready := r.watcher.count(unready)
		return ready == 0
	})
	r.await("the channels", func() bool { return r.runtime.Channels() >= len(r.pods) })
	report(fmt.Sprintf("restart, %d pods", len(r.pods)), "ECS's changes shown after %.1f s; all status true, with every channel open, after %.1f s", fromECS.Seconds(), time.Since(start).Seconds())
	for _, p := range unready {
		r.runtime.SetReady(p.address, true)
	}
	r.awaitReady(unready)
	r.awaitQuiet()
}
