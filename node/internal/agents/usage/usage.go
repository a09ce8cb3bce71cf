// Package usage keeps the CPU and memory figures that agents send, as samples of each task and a total for the node.
package usage

import (
	"sync"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

const (
	// MaxAge is how long a sample is served. It is the silence after which a channel counts as lost.
	MaxAge = 3 * channel.Heartbeat
	// These are above any Fargate task, and bound what one task can do to the node's figures.
	maxCores  = 64
	maxMemory = 1 << 40
	maxName   = 255
)

// Sample is a task's newest usage. It is never changed.
type Sample struct {
	// received is by the node's clock, so that a task's clock cannot keep a sample fresh.
	received   time.Time
	Containers []Reading
	// CPU is the whole task's in nanoseconds, with that of its containers that have ended.
	CPU uint64
}

// Reading is one container of a Sample.
type Reading struct {
	channel.ContainerUsage
	// NanoCores is nil until there are two readings.
	NanoCores *uint64
	// Missing marks a reading carried over from an earlier sample, only for the next to be compared with.
	Missing bool
}

// Fresh reports whether there is a sample, and it is no older than MaxAge.
func (s *Sample) Fresh(now time.Time) bool { return s != nil && now.Sub(s.received) <= MaxAge }

// Find returns the named container's reading, or nil.
func (s *Sample) Find(name string) *Reading {
	for i := range s.Containers {
		if s.Containers[i].Name == name {
			return &s.Containers[i]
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
func (m *Meter) Take(last *Sample, sent *channel.Usage, now time.Time) *Sample {
	next, recent := nextSample(last, sent, now)
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.cpu += recent; now.After(m.at) {
		m.at = now
	}
	return next
}

// Read returns the node's CPU in nanoseconds, and when the last sample arrived.
func (m *Meter) Read() (cpu uint64, at time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.cpu, m.at
}

// nextSample also returns the CPU that was used lately. What a task used while nobody
// listened is left out of that, or a new leader would show hours of work as one burst.
func nextSample(last *Sample, sent *channel.Usage, now time.Time) (next *Sample, recent uint64) {
	if last == nil {
		last = &Sample{}
	}
	next = &Sample{received: now, CPU: last.CPU, Containers: make([]Reading, 0, min(len(sent.Containers), channel.MaxContainers))}
	hasRoom := func(name string) bool {
		return len(next.Containers) < channel.MaxContainers && next.Find(name) == nil
	}
	for _, c := range sent.Containers {
		if c.At.IsZero() || len(c.Name) > maxName || max(c.Memory, c.WorkingSet, c.RSS) > maxMemory || !hasRoom(c.Name) {
			continue
		}
		r, since, used := Reading{ContainerUsage: c}, c.StartedAt, c.CPU
		if before := last.Find(c.Name); before != nil && !c.StartedAt.After(before.At) {
			r.CPU = max(c.CPU, before.CPU)
			since, used, r.NanoCores = before.At, r.CPU-before.CPU, before.NanoCores
			if c.At.After(since) {
				r.NanoCores = new(uint64(min(float64(used)/c.At.Sub(since).Seconds(), maxCores*1e9)))
			}
		}
		if window := c.At.Sub(since); window > 0 && window <= MaxAge {
			recent += min(used, maxCores*uint64(window))
		}
		next.CPU += used
		next.Containers = append(next.Containers, r)
	}
	// The task's own clock cannot make room for more CPU than the node's has.
	recent = min(recent, maxCores*uint64(min(max(now.Sub(last.received), 0), MaxAge)))
	for _, r := range last.Containers {
		if r.Missing = true; hasRoom(r.Name) {
			next.Containers = append(next.Containers, r)
		}
	}
	return next, recent
}
