package agents

import (
	"context"
	"time"
)

const (
	// smallVolume is the size up to which a starting pod's volume, or a token, does not queue behind large ones.
	smallVolume = 64 << 10
	// permitLength is how long a permit lasts without progress. It is lengthened for each
	// byte written, so that it outlasts any write of at least leastSpeed bytes a second.
	permitLength = 250 * time.Millisecond
	leastSpeed   = 4 << 20
	// digestSpeed is how many bytes a second a busy node can digest for each holder of a permit.
	digestSpeed = 64 << 20
)

// semaphore bounds how many agents are sent volumes at once, and admits them in order of arrival.
type semaphore chan struct{}

// senders bounds the CPU and memory that sending takes, over all agents. Each
// kind of work has its own semaphore, so that it never waits for less urgent work.
type senders struct {
	// urgent is for starting pods and for tokens, and large for those of their volumes that are not small.
	urgent, large semaphore
	// updates is for changes to the volumes of running pods, which can wait.
	updates semaphore
}

func newSenders() senders {
	return senders{urgent: make(semaphore, 16), large: make(semaphore, 4), updates: make(semaphore, 4)}
}

// permit is one slot of a semaphore. It expires when its holder is only waiting, for a slow agent
// or the API server. The holder then finishes that step, which needs little memory, without a permit.
type permit struct {
	from    semaphore
	expires time.Time
	timer   *time.Timer
}

// acquire waits for a slot of the semaphore, unless the permit still holds one.
func (p *permit) acquire(ctx context.Context, from semaphore) error {
	if p.from == from && time.Now().Before(p.expires) {
		return nil
	}
	p.release()
	select {
	case from <- struct{}{}:
		*p = permit{from, time.Now().Add(permitLength), time.AfterFunc(permitLength, func() { <-from })}
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// willDigest lengthens the permit ahead of digesting a volume, during which nothing is written.
func (p *permit) willDigest(bytes int) {
	p.expireIn(time.Until(p.expires) + time.Duration(bytes)*time.Second/digestSpeed)
}

func (p *permit) wrote(bytes int) {
	p.expireIn(min(permitLength, time.Until(p.expires)+time.Duration(bytes)*time.Second/leastSpeed))
}

// expireIn does not bring back a permit that has expired.
func (p *permit) expireIn(left time.Duration) {
	if p.timer != nil && p.timer.Stop() {
		p.expires = time.Now().Add(left)
		p.timer.Reset(left)
	}
}

func (p *permit) release() {
	if p.timer != nil && p.timer.Stop() {
		<-p.from
	}
	*p = permit{}
}
