package streams

import (
	"slices"
	"sync"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/pause"
)

// maxLingering is a quarter of the connections that a pod admits.
const maxLingering = 16

// lingering holds a call's connections whose client has long finished sending. Most have been
// abandoned, and would use up the pod's limit, at which kubectl ends the whole port-forward.
type lingering struct {
	mu     sync.Mutex
	relays []*relay
}

// add ends the oldest, if there are too many.
func (l *lingering) add(r *relay) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.relays = append(slices.DeleteFunc(l.relays, func(r *relay) bool { return r.ctx.Err() != nil }), r)
	if len(l.relays) > maxLingering {
		l.relays[0].end(errForwardOver)
	}
}

func (r *relay) endAfter(d time.Duration) {
	if pause.For(r.ctx, d) == nil {
		r.end(errForwardOver)
	}
}
