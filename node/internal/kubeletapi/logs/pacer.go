package logs

import (
	"context"

	"golang.org/x/time/rate"
)

// A lane is the queue of one kind of reader. Busy lanes get equal shares of the rate.
type lane int

const (
	laneOneOff lane = iota
	// laneCatchingUp has followers that have yet to reach the end of what is written.
	laneCatchingUp
	laneFollowing
	lanes
)

// pacer shares one rate. Only the first in each lane waits on the limiter, so
// lanes take turns however long their queues are, and each is served in order.
type pacer struct {
	limiter *rate.Limiter
	heads   [lanes]chan struct{}
}

func newPacer(perSecond float64) *pacer {
	// With this burst, no second holds more than a quarter above the rate.
	p := &pacer{limiter: rate.NewLimiter(rate.Limit(perSecond), max(1, int(perSecond/4)))}
	for i := range p.heads {
		p.heads[i] = make(chan struct{}, 1)
	}
	return p
}

func (p *pacer) wait(ctx context.Context, l lane) error {
	select {
	case p.heads[l] <- struct{}{}:
		defer func() { <-p.heads[l] }()
		return p.limiter.Wait(ctx)
	case <-ctx.Done():
		return ctx.Err()
	}
}
