package agents

import (
	"context"
	"time"
)

const (
	// smallVolume is the size up to which a start or a token needs no turn among the large.
	smallVolume = 64 << 10
	// turnLength is how long a turn lasts without progress. It is lengthened for each byte
	// written, so that it outlasts any write of at least leastSpeed bytes a second.
	turnLength = 250 * time.Millisecond
	leastSpeed = 4 << 20
	// digestSpeed is what a busy node manages for each of a lane's turns, in bytes a second.
	digestSpeed = 64 << 20
)

// lane bounds how many links work at once, and serves them in the order in which they came.
type lane chan struct{}

// lanes are shared by all links. They keep apart work that must not wait for other work.
type lanes struct {
	// urgent is for starts and tokens, and large for those of their volumes that are not small.
	urgent, large lane
	// updates is for all that a running pod can do without for a while.
	updates lane
}

func newLanes() lanes {
	return lanes{urgent: make(lane, 16), large: make(lane, 4), updates: make(lane, 4)}
}

// turn is one link's place in a lane. It ends by itself when the link is only waiting, for a slow
// agent or the API server. The link then finishes that step, which holds little memory, outside the lane.
type turn struct {
	lane  lane
	ends  time.Time
	timer *time.Timer
}

// take waits for a turn in a lane, unless it still has one there.
func (t *turn) take(ctx context.Context, in lane) error {
	if t.lane == in && time.Now().Before(t.ends) {
		return nil
	}
	t.release()
	select {
	case in <- struct{}{}:
		*t = turn{in, time.Now().Add(turnLength), time.AfterFunc(turnLength, func() { <-in })}
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// willDigest lengthens the turn for work that shows no progress.
func (t *turn) willDigest(bytes int) {
	t.setLeft(time.Until(t.ends) + time.Duration(bytes)*time.Second/digestSpeed)
}

func (t *turn) wrote(bytes int) {
	t.setLeft(min(turnLength, time.Until(t.ends)+time.Duration(bytes)*time.Second/leastSpeed))
}

// setLeft does not bring back a turn that has ended.
func (t *turn) setLeft(left time.Duration) {
	if t.timer != nil && t.timer.Stop() {
		t.ends = time.Now().Add(left)
		t.timer.Reset(left)
	}
}

func (t *turn) release() {
	if t.timer != nil && t.timer.Stop() {
		<-t.lane
	}
	*t = turn{}
}
