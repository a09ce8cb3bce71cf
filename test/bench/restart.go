package main

import (
	"fmt"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// restarts kills the node and times the repair of what happens meanwhile: one pod in
// fifty fails its readiness probe, and as many tasks start with their events lost.
func (r *rig) restarts() {
	unready := r.pods[:len(r.pods)/50]
	setReady := func(ready bool) {
		for _, pod := range unready {
			r.runtime.SetReady(r.watcher.sight(pod).address, ready)
		}
	}
	f := medianOfRuns(func(int) figures {
		pods, startOne := r.pending(len(unready))
		defer r.discard(pods)
		r.node.Kill()
		resume := r.AWS.DropEvents(nil)
		setReady(false)
		for range pods {
			startOne()
		}
		r.awaitTasks(pods, task.StatusRunning)
		resume()

		start := time.Now()
		r.restartNode()
		r.profileCPU("restart", 10*time.Second)
		r.awaitReady(pods)
		r.awaitAll("the probes' results", unready, func(s sight) bool { return !s.ready })
		r.awaitChannels()
		took := time.Since(start).Seconds()
		setReady(true)
		r.awaitReady(unready)
		return figures{"took": took}
	})
	report(fmt.Sprintf("restart, %d pods", len(r.pods)), "every status true, and every channel open, after %.1f s %s", f["took"], target("15 s", f["took"] <= 15))
}

// reconcileAtRest counts the calls from the end of one reconcile to the end of the next.
func (r *rig) reconcileAtRest() {
	reads := func() int {
		return r.AWS.Calls("ListTasks") + r.AWS.Calls("DescribeTasks") - r.AWS.Throttles("ListTasks") - r.AWS.Throttles("DescribeTasks")
	}
	awaitEnd := func() {
		last := r.metric("reconcile_duration_seconds_count")
		r.await("a reconcile's end", func() bool {
			r.sleep(100 * time.Millisecond)
			return r.metric("reconcile_duration_seconds_count") > last
		})
	}
	r.awaitSteady(r.writes)
	awaitEnd()
	readsBefore, writesBefore := reads(), r.writes()
	awaitEnd()
	made := reads() - readsBefore
	report(fmt.Sprintf("reconcile, %d pods", len(r.pods)), "%d ECS reads and %.0f writes %s", made, r.writes()-writesBefore, target("2 reads for 100 pods", made <= 2*len(r.pods)/100))
}
