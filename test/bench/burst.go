package main

import (
	"fmt"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// burst creates plain pods all at once, and times their launches and their own passage from Pending to Running.
func (r *rig) burst() {
	floor := r.plainFloor()
	defer floor.close()
	launched := func() int { return r.AWS.Calls("RunTask") - r.AWS.Throttles("RunTask") }
	f := medianOfRuns(func(run int) figures {
		// A new image needs a new definition.
		model := plain()
		model.Spec.Containers[0].Image += fmt.Sprint("-", run)
		r.sleep(2 * time.Second) // the last run's tasks stop, and AWS's buckets fill
		r.profileCPU("burst", time.Duration(*samples)*time.Second/awsLaunchRate)
		load, start, want := r.meterLoad(), time.Now(), launched()+*samples
		var pods []*corev1.Pod
		var took time.Duration
		var slowestWarning func() time.Duration
		bare := floor.during(awsLaunchRate, func() {
			pods = r.create(*samples, model)
			slowestWarning = r.provokeWarnings(func() bool { return launched() < want })
			r.await("the launches", func() bool { return launched() >= want })
			took = time.Since(start)
			r.awaitReady(pods)
		})
		f := load()
		f["launch"], f["warning"] = took.Seconds(), slowestWarning().Seconds()
		defer r.discard(pods)
		maps.Copy(f, r.lagToRunning(pods).against(bare))
		return f
	})
	reportLag(fmt.Sprintf("event to watcher, burst of %d", *samples), f)
	least := float64(*samples-awsLaunchRate) / awsLaunchRate
	report("  the launches", "%.1f s, %.2f times the least that AWS allows %s", f["launch"], f["launch"]/least, target("1.2 times", f["launch"]/least <= 1.2))
	report("  the slowest warning Event", "%.0f s", f["warning"])
}
