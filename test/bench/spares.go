package main

import (
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
)

// Each run takes the spares of two pools: those of one in turn, and those of the other at once.
const poolSize = 50

// pooled is a job that keeps spares. Its container's name gives it a definition, and so a pool, of its own.
func pooled(pool int) *corev1.Pod {
	pod := job()
	pod.Annotations = map[string]string{"fargate-kubelet.io/spares": fmt.Sprint(poolSize)}
	pod.Spec.Containers[0].Name = fmt.Sprint("app-", pool)
	return pod
}

// fillPools teaches the node every pool with one cold pod, and waits for the spares.
func (r *rig) fillPools() {
	for pool := range 2 * *runs {
		r.create(1, pooled(pool))
	}
	r.await("the spares", func() bool {
		r.sleep(time.Second)
		ready, _ := r.series("spares", "state=ready")
		return int(ready) == 2*poolSize**runs
	})
}

// claimSpares times pods from before their creation until they are Ready, and returns them.
func (r *rig) claimSpares() (all []*corev1.Pod) {
	// Refills are launched, but their containers do not start: on AWS that takes none of the node's or the API server's cores.
	r.AWS.HoldPending(nil)
	start := func(pods []*corev1.Pod) (took sample) {
		var creating errgroup.Group
		created := time.Now()
		for _, pod := range pods {
			creating.Go(func() error { return r.submit(pod) })
		}
		must(creating.Wait())
		r.awaitReady(pods)
		for _, pod := range pods {
			took = append(took, r.watcher.sight(pod).readyAt.Sub(created))
		}
		all = append(all, pods...)
		return took
	}
	f := medianOfRuns(func(run int) figures {
		var inTurn sample
		r.profileCPU("spares", 5*time.Second)
		for pod := range slices.Chunk(r.name(poolSize, pooled(2*run)), 1) {
			inTurn = append(inTurn, start(pod)...)
		}
		atOnce := start(r.name(poolSize, pooled(2*run+1)))
		r.awaitSteady(r.storedEvents)
		return figures{"p50": inTurn.quantile(0.5), "p99": inTurn.quantile(0.99), "all": atOnce.quantile(1) / 1000}
	})
	report("created to Ready, with a spare", "%.0f / %.0f ms %s %s", f["p50"], f["p99"], target("p50 250 ms", f["p50"] < 250), target("p99 1 s", f["p99"] < 1000))
	report(fmt.Sprintf("  %d at once", poolSize), "all within %.2f s %s", f["all"], target("3 s", f["all"] <= 3))
	return all
}
