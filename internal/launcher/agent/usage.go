package agent

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

const (
	// usagePeriod is just under the heartbeat's period, so that a sample serves as the heartbeat.
	usagePeriod = channel.Heartbeat * 3 / 5
	// usageSettle is how long ECS needs to have figures for a new container.
	usageSettle = 1500 * time.Millisecond
	// maxReadingAge keeps an endpoint that has stopped measuring from passing for a live one.
	maxReadingAge = time.Minute
)

// sampleUsage offers samples until ctx ends. It has its own goroutine, so that a slow endpoint delays no report.
func (a *agent) sampleUsage(ctx context.Context, endpoint string, samples chan<- *channel.Usage) {
	if endpoint == "" {
		return
	}
	due := time.Now().Add(usagePeriod)
	var seen int
	var failing bool
	for {
		var starts int
		changed := a.observe(func() { starts = a.starts() })
		if soon := time.Now().Add(usageSettle); starts != seen && soon.Before(due) {
			due, seen = soon, starts
		}
		select {
		case <-ctx.Done():
			return
		case <-changed:
			continue
		case <-time.After(time.Until(due)):
		}
		due = time.Now().Add(usagePeriod)
		usage, err := readUsage(ctx, endpoint)
		if err != nil && !failing && ctx.Err() == nil {
			log.Printf("no resource metrics until the task metadata endpoint answers: %v", err)
		}
		if failing = err != nil; failing {
			continue
		}
		select {
		case samples <- usage:
		case <-ctx.Done():
		}
	}
}

// starts counts the containers that have started.
func (s *state) starts() (n int) {
	for _, c := range s.shims {
		if !c.report.StartedAt.IsZero() || c.ended() {
			n++
		}
	}
	return n
}

type dockerStats struct {
	Read time.Time `json:"read"`
	CPU  struct {
		Usage struct {
			Total *uint64 `json:"total_usage"`
		} `json:"cpu_usage"`
	} `json:"cpu_stats"`
	Memory struct {
		Usage uint64 `json:"usage"`
		// Each figure has two names in cgroup v1, with and without child groups, and one in v2.
		Stats struct {
			TotalInactiveFile *uint64 `json:"total_inactive_file"`
			InactiveFile      uint64  `json:"inactive_file"`
			TotalRSS          uint64  `json:"total_rss"`
			RSS               uint64  `json:"rss"`
			Anon              uint64  `json:"anon"`
		} `json:"stats"`
	} `json:"memory_stats"`
}

func readUsage(ctx context.Context, endpoint string) (*channel.Usage, error) {
	ctx, cancel := context.WithTimeout(ctx, metadataTimeout)
	defer cancel()
	var task taskMetadata
	if err := getMetadata(ctx, endpoint+"/task", &task); err != nil {
		return nil, fmt.Errorf("/task: %w", err)
	}
	var stats map[string]json.RawMessage
	if err := getMetadata(ctx, endpoint+"/task/stats", &stats); err != nil {
		return nil, fmt.Errorf("/task/stats: %w", err)
	}
	return usageOf(task, stats, time.Now()), nil
}

// usageOf leaves out each container without a whole and recent reading, such as one that has stopped.
func usageOf(task taskMetadata, stats map[string]json.RawMessage, now time.Time) *channel.Usage {
	const maxName = 255
	usage := &channel.Usage{}
	for _, c := range task.Containers {
		var s dockerStats
		if json.Unmarshal(stats[c.DockerID], &s) != nil || s.CPU.Usage.Total == nil || s.Memory.Usage == 0 {
			continue
		}
		if now.Sub(s.Read).Abs() > maxReadingAge || len(c.Name) > maxName || len(usage.Containers) == channel.MaxContainers {
			continue
		}
		memory := s.Memory.Stats
		inactive := memory.InactiveFile
		if memory.TotalInactiveFile != nil {
			inactive = *memory.TotalInactiveFile
		}
		// The node can do without a start time.
		startedAt, _ := time.Parse(time.RFC3339, c.StartedAt)
		usage.Containers = append(usage.Containers, channel.ContainerUsage{
			Name: c.Name, At: s.Read.UTC(), StartedAt: startedAt.UTC(), CPU: *s.CPU.Usage.Total,
			Memory: s.Memory.Usage, WorkingSet: s.Memory.Usage - min(inactive, s.Memory.Usage), RSS: max(memory.TotalRSS, memory.RSS, memory.Anon),
		})
	}
	return usage
}
