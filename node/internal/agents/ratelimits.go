package agents

import (
	"time"

	"golang.org/x/time/rate"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/redact"
)

// renewalBurst covers the first two restarts of each of a task's containers. Later ones have backed off.
const renewalBurst = 20

// rateLimits bound what one task may cost the node, since the code in a task is not trusted.
type rateLimits struct {
	// messages and bytes pace the reading, so that the agent waits.
	messages, bytes *rate.Limiter
	// reports paces the reports to the syncer, since each can cost a status write. Those that wait are merged.
	reports *rate.Limiter
	// renewals paces the answers to containers that restart, since each resolves an environment.
	renewals *rate.Limiter
	// Events past these limits are dropped. The agent's warnings, its other Events and the node's own
	// warnings each have a limit, so that a failing probe cannot crowd out the others.
	warnings, notices, problems *rate.Limiter
	// compared counts the bytes of Secrets that texts are compared with. Past it, texts are withheld.
	compared *rate.Limiter
	// news paces the bytes of Discovery, which the agent can ask for again and again. The changes that wait are merged.
	news *rate.Limiter
	// cuts limits the warnings of a Service that is too large, since each of its changes would raise one.
	cuts *rate.Limiter
}

func newRateLimits() rateLimits {
	// client-go too lets a burst of 25 Events through.
	events := func() *rate.Limiter { return rate.NewLimiter(rate.Every(2*time.Second), 25) }
	return rateLimits{
		messages: rate.NewLimiter(50, 100),
		bytes:    rate.NewLimiter(128<<10, 4*channel.MaxToNode),
		// The burst covers the start, readiness and exit of eight containers.
		reports:  rate.NewLimiter(2, 40),
		renewals: rate.NewLimiter(1, renewalBurst),
		warnings: events(), notices: events(), problems: events(),
		compared: rate.NewLimiter(4<<20, 4*redact.MaxPresent),
		news:     rate.NewLimiter(2<<20, 4<<20),
		cuts:     rate.NewLimiter(rate.Every(time.Hour), 1),
	}
}

func (l rateLimits) allowEvent(event channel.Event) bool {
	if event.Warning {
		return l.warnings.Allow()
	}
	return l.notices.Allow()
}
