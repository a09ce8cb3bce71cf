package main

import (
	"fmt"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/localaws"
)

// Fargate takes a burst of 20 launches, and then 20 a second.
const awsLaunchRate = 20

// replicas begins to create pods of a new image, which needs a new definition.
// Launching holds until each has a task, and ready returns them once they are.
func (r *rig) replicas(n int) (launching func() bool, ready func() []*pod) {
	spec := r.spec.DeepCopy()
	spec.Containers[0].Image += fmt.Sprint("-", r.made)
	launched := func() int { return r.AWS.Calls("RunTask") - r.AWS.Throttles("RunTask") }
	want, inTime := launched()+n, lasting(patience)
	pods, created := r.startCreating(n, r.node.Name, *spec)
	return func() bool { return launched() < want && inTime() }, func() []*pod {
		must(created())
		r.awaitReady(pods)
		return pods
	}
}

// launch times replicas from their creation to the last RunTask, and returns them Ready.
func (r *rig) launch(n int) []*pod {
	definitions, calls, throttles := len(r.AWS.Definitions()), r.AWS.Calls(localaws.ECS), r.AWS.Throttles(localaws.ECS)
	start := time.Now()
	launching, ready := r.replicas(n)
	r.await("the launches", func() bool { return !launching() })
	took, least := time.Since(start), time.Duration(n-awsLaunchRate)*time.Second/awsLaunchRate
	pods := ready()
	report(fmt.Sprintf("launch of %d", n), "%.1f s, %.2fx the least that AWS allows; %d definition; %d of %d calls throttled",
		took.Seconds(), float64(took)/float64(least), len(r.AWS.Definitions())-definitions, r.AWS.Throttles(localaws.ECS)-throttles, r.AWS.Calls(localaws.ECS)-calls)
	return pods
}

// lagDuringLaunch measures the running pods' lag while 500 more are launched.
func (r *rig) lagDuringLaunch(floor sample) {
	cores, start := r.meterCores(), time.Now()
	launching, ready := r.replicas(500)
	r.profileCPU("launch", 20*time.Second)
	warnings := r.provokeWarnings(launching)
	lag, bare := r.lagUnderLoad(launching)
	report("lag during a launch of 500", "%s; launched in %.1f s", lag.against(floor), time.Since(start).Seconds())
	report("  bare patches meanwhile", "%s", bare)
	report("  cores in use", "%s", cores())
	r.keep(ready())
	r.awaitQuiet()
	report("  warning Events meanwhile", "%s", warnings())
}

func (r *rig) remove(pods []*pod) {
	r.delete(pods)
	r.await("the deletions", func() bool {
		exist, _ := r.watcher.count(pods)
		return exist == 0
	})
}
