package streams

import (
	"slices"
	"sync"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/pause"
)

// maxHalfClosed is a quarter of the connections that a pod admits.
const maxHalfClosed = 16

// halfClosedRelays holds a call's connections whose client has long finished sending. Most have been
// abandoned, and would use up the pod's limit, at which kubectl ends the whole port-forward.
type halfClosedRelays struct {
	mu     sync.Mutex
	relays []*relay
}

// add also ends the oldest connection, if there are then too many.
func (l *halfClosedRelays) add(r *relay) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.relays = append(slices.DeleteFunc(l.relays, func(r *relay) bool { return r.ctx.Err() != nil }), r)
	if len(l.relays) > maxHalfClosed {
		l.relays[0].end(errForwardOver)
	}
}

func (r *relay) endAfter(d time.Duration) {
	if pause.For(r.ctx, d) == nil {
		r.end(errForwardOver)
	}
}
