package agent

import (
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

// signalDoubt is how long a signal to a shim may still turn out to be ECS's, which kills the task within this time.
const signalDoubt = 2 * time.Minute

// disturbance is what tells an exit that a stop from outside may have caused from one that it cannot have.
type disturbance struct {
	// shimSignalledAt is when a shim last asked about a signal. It asks before it passes one to its program.
	shimSignalledAt time.Time
	// deletedFirst says that the node ordered the stop, for a deleted pod, before there was any sign of another.
	deletedFirst bool
}

// disturbed reports whether a stop that the node did not order may have begun.
// A shim's signal counts too, since ECS may signal the agent later than the shim.
func (s *state) disturbed(now time.Time) bool {
	return !s.deletedFirst && (s.ecsStops() || s.abandoned || now.Sub(s.shimSignalledAt) < signalDoubt)
}

// qualify returns a shim's exit as the node is to hear of it.
func (s *state) qualify(exit channel.Exit, now time.Time) *channel.Exit {
	exit.Conclusive = exit.Conclusive && !s.disturbed(now)
	return &exit
}
