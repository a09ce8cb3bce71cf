package agents

import (
	"time"

	"golang.org/x/time/rate"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/redact"
)

// allowance is what one task may cost the node. A task is not trusted to be sparing.
type allowance struct {
	// messages and bytes pace the reading, so that the agent waits.
	messages, bytes *rate.Limiter
	// reports paces what the syncer is told, since each can cost a status write. Reports between two are merged.
	reports *rate.Limiter
	// Past these, Events are dropped. A probe's failures cannot crowd out a kill, or the node's own warnings.
	warnings, notices, problems *rate.Limiter
	// compared counts the bytes of Secrets that texts are compared with. Past it, texts are withheld.
	compared *rate.Limiter
}

func newAllowance() allowance {
	// client-go too lets a burst of 25 Events through.
	events := func() *rate.Limiter { return rate.NewLimiter(rate.Every(2*time.Second), 25) }
	return allowance{
		messages: rate.NewLimiter(50, 100),
		bytes:    rate.NewLimiter(128<<10, 4*channel.MaxToNode),
		// The burst covers the start, readiness and exit of eight containers.
		reports:  rate.NewLimiter(2, 40),
		warnings: events(), notices: events(), problems: events(),
		compared: rate.NewLimiter(4<<20, 4*redact.MaxPresent),
	}
}

func (a allowance) allowEvent(event channel.Event) bool {
	if event.Warning {
		return a.warnings.Allow()
	}
	return a.notices.Allow()
}
