package main

import (
	"fmt"
	"os"
	"strings"
	"time"
)

func (r *rig) reportMemory() {
	report(fmt.Sprintf("memory, %d pods", len(r.pods)), "%s", r.memory())
	r.profile(fmt.Sprintf("%d pods.heap", len(r.pods)), "heap?gc=1")
}

func (r *rig) memory() string {
	return fmt.Sprintf("%.0f MiB resident, %s at the process's peak; %.0f goroutines, %d channels, %.0f subscriptions",
		r.metric("process_resident_memory_bytes")/(1<<20), r.peakMemory(), r.metric("go_goroutines"), r.runtime.Channels(), r.metric("service_subscriptions"))
}

// churn replaces five pods a second.
func (r *rig) churn() {
	const reports, batch = 5, 5
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	r.reportMemory()
	for i := 1; i <= reports; i++ {
		for goOn := lasting(*churnFor / reports); goOn(); <-ticker.C {
			r.delete(r.pods[:batch])
			r.pods = append(r.pods[batch:], r.create(batch, r.node.Name)...)
		}
		report(fmt.Sprintf("memory after %s of churn", *churnFor*time.Duration(i)/reports), "%s", r.memory())
	}
	report("  writes", "%.0f of %.0f met a conflict", r.conflicts(), r.writes())
}

func (r *rig) peakMemory() string {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", r.node.Process().PID()))
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	var kibibytes int
	if _, err := fmt.Sscan(rest, &kibibytes); err != nil {
		return "unknown"
	}
	return fmt.Sprintf("%d MiB", kibibytes>>10)
}

func (r *rig) conflicts() float64 {
	metrics, err := r.node.Metrics(r.ctx)
	must(err)
	sum, _ := metrics.Sum("pod_writes_total", "result=conflict")
	return sum
}
