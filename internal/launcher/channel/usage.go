package channel

import "time"

// Usage is what a task's running containers use, the injected ones included.
type Usage struct {
	Containers []ContainerUsage `json:"containers"`
}

// ContainerUsage is one reading of a container's cgroup. Times are by the task's clock.
type ContainerUsage struct {
	Name string    `json:"name"`
	At   time.Time `json:"at"`
	// StartedAt, if known, is when CPU was zero. A sidecar that restarts inside the task resets neither.
	StartedAt time.Time `json:"startedAt,omitzero"`
	// CPU is in nanoseconds, summed over all cores.
	CPU uint64 `json:"cpu"`
	// The memory figures are in bytes.
	Memory     uint64 `json:"memory"`
	WorkingSet uint64 `json:"workingSet"`
	RSS        uint64 `json:"rss,omitempty"`
}
