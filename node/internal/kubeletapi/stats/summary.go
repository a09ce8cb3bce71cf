// Package stats turns the usage that agents report into the kubelet's
// /stats/summary and /metrics/resource. A scrape calls nothing outside the process.
package stats

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	statsapi "k8s.io/kubelet/pkg/apis/stats/v1alpha1"

	"github.com/fargate-kubelet/fargate-kubelet/node/internal/agents/usage"
)

// Source is what a summary is made from.
type Source struct {
	NodeName string
	// Since is when Meter began to count.
	Since time.Time
	Meter *usage.Meter
	Pods  func() []*corev1.Pod
	// Sample returns nil for a pod that has none.
	Sample func(types.UID) *usage.Sample
}

// ServeSummary answers /stats/summary.
func (s Source) ServeSummary(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(s.summary(time.Now()))
}

// summary covers the node, and each pod that has a fresh reading of all its running containers.
func (s Source) summary(now time.Time) *statsapi.Summary {
	pods := s.Pods()
	summary := &statsapi.Summary{Pods: make([]statsapi.PodStats, 0, len(pods))}
	var node total
	for _, pod := range pods {
		sample := s.Sample(pod.UID)
		if !sample.Fresh(now) {
			continue
		}
		var task total
		for i := range sample.Containers {
			if r := &sample.Containers[i]; !r.Missing {
				task.add(r)
				node.add(r)
			}
		}
		if containers := containerStats(pod, sample); len(containers) > 0 {
			summary.Pods = append(summary.Pods, statsapi.PodStats{
				PodRef:     statsapi.PodReference{Name: pod.Name, Namespace: pod.Namespace, UID: string(pod.UID)},
				StartTime:  *cmp.Or(pod.Status.StartTime, &pod.CreationTimestamp),
				Containers: containers, CPU: task.cpuStats(sample.CPU), Memory: task.memoryStats(),
			})
		}
	}
	slices.SortFunc(summary.Pods, func(a, b statsapi.PodStats) int {
		return cmp.Or(cmp.Compare(a.PodRef.Namespace, b.PodRef.Namespace), cmp.Compare(a.PodRef.Name, b.PodRef.Name))
	})
	// The counter moves only when a sample arrives, so it carries that time, from which readers work out a rate.
	cpu, at := s.Meter.Read()
	if node.at = at; now.Sub(at) > usage.MaxAge {
		node.at = now
	}
	summary.Node = statsapi.NodeStats{NodeName: s.NodeName, StartTime: metav1.NewTime(s.Since), CPU: node.cpuStats(cpu), Memory: node.memoryStats()}
	return summary
}

// containerStats returns all the running containers or none: an autoscaler would take a part for the whole.
func containerStats(pod *corev1.Pod, sample *usage.Sample) (all []statsapi.ContainerStats) {
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if status.State.Running == nil {
			continue
		}
		r := sample.Find(status.Name)
		if r == nil || r.Missing {
			return nil
		}
		var own total
		own.add(r)
		stats := statsapi.ContainerStats{Name: r.Name, StartTime: metav1.NewTime(r.StartedAt), CPU: own.cpuStats(r.CPU), Memory: own.memoryStats()}
		if r.StartedAt.IsZero() {
			stats.StartTime = status.State.Running.StartedAt
		}
		all = append(all, stats)
	}
	return all
}

// total is a sum of readings, at the time of the newest.
type total struct {
	at                                 time.Time
	nanoCores, memory, workingSet, rss uint64
	hasRate                            bool
}

func (t *total) add(r *usage.Reading) {
	if r.At.After(t.at) {
		t.at = r.At
	}
	if r.NanoCores != nil {
		t.nanoCores, t.hasRate = t.nanoCores+*r.NanoCores, true
	}
	t.memory, t.workingSet, t.rss = t.memory+r.Memory, t.workingSet+r.WorkingSet, t.rss+r.RSS
}

func (t *total) cpuStats(used uint64) *statsapi.CPUStats {
	stats := &statsapi.CPUStats{Time: metav1.NewTime(t.at), UsageCoreNanoSeconds: &used}
	if t.hasRate {
		stats.UsageNanoCores = &t.nanoCores
	}
	return stats
}

func (t *total) memoryStats() *statsapi.MemoryStats {
	return &statsapi.MemoryStats{Time: metav1.NewTime(t.at), UsageBytes: &t.memory, WorkingSetBytes: &t.workingSet, RSSBytes: &t.rss}
}
