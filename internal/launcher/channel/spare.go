package channel

// A spare is a task that starts before its pod exists. It serves only connections whose Open names its Owner.
// Any other control connection watches: its reports say just which shims are present and whose the task is,
// it replaces the last watcher but leaves the Owner's connection alone, and all that it can send is a ToSpare.

// The overrides of a spare's agent.
const (
	// EnvSpareValue takes the place of EnvLaunchValue. A launcher older than RevisionSpares, which could
	// neither bind nor end by itself, therefore exits at once.
	EnvSpareValue = "FARGATE_SPARE_VALUE"
	// EnvSpareMaxAge is how long the agent waits to be bound before it ends the task, as a Go duration.
	EnvSpareMaxAge = "FARGATE_SPARE_MAX_AGE"
)

// Owner is the attempt of the pod that a spare serves.
type Owner struct {
	UID     string `json:"uid"`
	Attempt int    `json:"attempt"`
	// NameKey is a digest of the pod's namespace and name.
	NameKey string `json:"nameKey"`
	// Seal shows a later leader that a node bound this spare to this pod, so that no agent can choose whose it is.
	Seal string `json:"seal"`
}

// ToSpare is what a watching connection sends.
type ToSpare struct {
	// Bind makes this the spare's Owner for life, unless it has one or has begun to end. The next report tells which.
	Bind Owner `json:"bind,omitzero"`
}

// MaxToSpare bounds a ToSpare.
const MaxToSpare = 4 << 10
