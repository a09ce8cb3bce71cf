package main

import (
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/localaws"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// lag times plain pods from Pending to Running, while their tasks start as often as AWS launches them.
func (r *rig) lag() figures {
	floor := r.plainFloor()
	defer floor.close()
	measure := fmt.Sprintf("event to watcher, %d pods", len(r.pods))
	f := medianOfRuns(func(int) figures {
		pods, startOne := r.pending(*samples)
		defer r.discard(pods)
		r.profileCPU(measure, time.Duration(*samples)*time.Second/awsLaunchRate)
		load := r.meterLoad()
		bare := floor.during(awsLaunchRate, func() {
			for range pods {
				r.sleep(randomGap(awsLaunchRate))
				startOne()
			}
			r.awaitReady(pods)
		})
		f := load()
		maps.Copy(f, r.lagToRunning(pods).against(bare))
		return f
	})
	reportLag(measure, f)
	return f
}

// lagToRunning is the time from each task's RUNNING event until the watcher saw its pod Ready.
func (r *rig) lagToRunning(pods []*corev1.Pod) (lag sample) {
	for i, info := range r.tasksOf(pods) {
		running := slices.IndexFunc(info.History, func(s localaws.TaskState) bool { return s.LastStatus == task.StatusRunning })
		lag = append(lag, r.watcher.sight(pods[i]).readyAt.Sub(info.History[running].UpdatedAt))
	}
	return lag
}

func reportLag(measure string, f figures) {
	report(measure, "%s %s %s", f.comparison(), target("p50 1.3 times", f["ratio p50"] <= 1.3), target("p99 2 times", f["ratio p99"] <= 2))
	report("  meanwhile", "%s", f.load())
}
