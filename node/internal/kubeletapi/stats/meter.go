// Package stats turns the usage that agents report into the kubelet's
// /stats/summary and /metrics/resource. A scrape calls nothing outside the process.
package stats

import (
	"sync"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

const (
	// maxAge is how long a sample is served. It is the silence after which a link counts as lost.
	maxAge = 3 * channel.Heartbeat
	// These are above any Fargate task, and bound what one task can do to the node's figures.
	maxCores  = 64
	maxMemory = 1 << 40
	maxName   = 255
)

// Sample is a task's newest usage. It is never changed.
type Sample struct {
	// received is by the node's clock, so that a task's clock cannot keep a sample fresh.
	received   time.Time
	containers []reading
	// cpu is the task's, with that of its containers that have ended.
	cpu uint64
}

type reading struct {
	channel.ContainerUsage
	// nanoCores is nil until there are two readings.
	nanoCores *uint64
	// missing marks a reading carried over from an earlier sample, only for the next to be compared with.
	missing bool
}

func (s *Sample) fresh(now time.Time) bool { return s != nil && now.Sub(s.received) <= maxAge }

func (s *Sample) find(name string) *reading {
	for i := range s.containers {
		if s.containers[i].Name == name {
			return &s.containers[i]
		}
	}
	return nil
}

// Meter counts the node's CPU as samples arrive, so that the count does not fall when a pod leaves.
type Meter struct {
	mu sync.Mutex
	// cpu wraps after 584 core-years, which is also all that metrics-server can hold. Readers see a reset.
	cpu uint64
	at  time.Time
}

// Take returns the sample that follows last, which is nil for a task's first.
func (m *Meter) Take(last *Sample, usage *channel.Usage, now time.Time) *Sample {
	next, recent := follow(last, usage, now)
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.cpu += recent; now.After(m.at) {
		m.at = now
	}
	return next
}

func (m *Meter) read() (cpu uint64, at time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.cpu, m.at
}

// follow also returns the CPU that was used lately. What a task used while nobody
// listened is left out of that, or a new leader would show hours of work as one burst.
func follow(last *Sample, usage *channel.Usage, now time.Time) (next *Sample, recent uint64) {
	if last == nil {
		last = &Sample{}
	}
	next = &Sample{received: now, cpu: last.cpu, containers: make([]reading, 0, min(len(usage.Containers), channel.MaxUsageContainers))}
	hasRoom := func(name string) bool {
		return len(next.containers) < channel.MaxUsageContainers && next.find(name) == nil
	}
	for _, c := range usage.Containers {
		if c.At.IsZero() || len(c.Name) > maxName || max(c.Memory, c.WorkingSet, c.RSS) > maxMemory || !hasRoom(c.Name) {
			continue
		}
		r, since, used := reading{ContainerUsage: c}, c.StartedAt, c.CPU
		if before := last.find(c.Name); before != nil && !c.StartedAt.After(before.At) {
			r.CPU = max(c.CPU, before.CPU)
			since, used, r.nanoCores = before.At, r.CPU-before.CPU, before.nanoCores
			if c.At.After(since) {
				r.nanoCores = new(uint64(min(float64(used)/c.At.Sub(since).Seconds(), maxCores*1e9)))
			}
		}
		if window := c.At.Sub(since); window > 0 && window <= maxAge {
			recent += min(used, maxCores*uint64(window))
		}
		next.cpu += used
		next.containers = append(next.containers, r)
	}
	// The task's own clock cannot make room for more CPU than the node's has.
	recent = min(recent, maxCores*uint64(min(max(now.Sub(last.received), 0), maxAge)))
	for _, r := range last.containers {
		if r.missing = true; hasRoom(r.Name) {
			next.containers = append(next.containers, r)
		}
	}
	return next, recent
}
