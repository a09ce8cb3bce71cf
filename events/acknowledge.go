package events

import (
	"cmp"
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/fargate-kubelet/fargate-kubelet/infra"
)

const (
	// concurrentCalls bounds the deletes in flight, and the visibility changes likewise.
	concurrentCalls = 32
	// deleteLinger lets a batch fill, so that a steady flow of events does not cost a call for each.
	// It delays no status, which is written before its message is deleted.
	deleteLinger = 250 * time.Millisecond
)

// deleteBackoff allows five tries. After the last, the message comes back, is found stale and is deleted then.
var deleteBackoff = wait.Backoff{Duration: 100 * time.Millisecond, Factor: 2, Steps: 4}

func newCallGroup() *errgroup.Group {
	calls := new(errgroup.Group)
	calls.SetLimit(concurrentCalls)
	return calls
}

func (c *consumer) deleteFinished(ctx context.Context) {
	calls := newCallGroup()
	for ctx.Err() == nil {
		if batch := c.nextDeletes(ctx); len(batch) > 0 {
			calls.Go(func() error { c.delete(ctx, batch); return nil })
		}
	}
	_ = calls.Wait()
}

// nextDeletes returns nothing once ctx ends: flush finds those messages in the set.
func (c *consumer) nextDeletes(ctx context.Context) []*heldMessage {
	var batch []*heldMessage
	var lingered <-chan time.Time
	for len(batch) < infra.QueueBatch {
		select {
		case <-ctx.Done():
			return nil
		case <-lingered:
			return batch
		case held := <-c.held.toDelete:
			if batch = append(batch, held); lingered == nil {
				lingered = time.After(deleteLinger)
			}
		}
	}
	return batch
}

func (c *consumer) delete(ctx context.Context, batch []*heldMessage) {
	receipts := c.held.receipts(batch)
	for i, err := range c.Queue.Delete(ctx, receipts) {
		if err != nil && ctx.Err() != nil {
			continue
		}
		held := batch[i]
		if delay, again := c.held.afterDelete(held, receipts[i], err == nil); again {
			time.AfterFunc(delay, func() { c.held.toDelete <- held })
		} else if err != nil {
			c.warn("cannot delete a handled message; it will be delivered again", err)
		}
	}
}

// extendExpiring stops held messages from being delivered again, which during a
// long API server outage would send good ones to the dead-letter queue.
func (c *consumer) extendExpiring(ctx context.Context) {
	calls := newCallGroup()
	// The margin leaves time for a second try after a call that hangs.
	for batch := range slices.Chunk(c.held.expiring(time.Now(), c.limits.visibility*2/3), infra.QueueBatch) {
		calls.Go(func() error { c.extend(ctx, batch); return nil })
	}
	_ = calls.Wait()
}

func (c *consumer) extend(ctx context.Context, batch []*heldMessage) {
	hiddenUntil := time.Now().Add(c.limits.visibility)
	for i, err := range c.Queue.SetVisibility(ctx, c.held.receipts(batch), c.limits.visibility) {
		if err == nil {
			c.held.extended(batch[i], hiddenUntil)
		} else if ctx.Err() == nil && !c.held.isFinished(batch[i]) {
			c.warn("cannot keep a held message hidden; it may use up a receive", err)
		}
	}
}

// flush deletes what is finished and releases the rest to the next leader.
// Whatever it misses reappears when its visibility ends.
func (c *consumer) flush(ctx context.Context) {
	// The context's values stay, so a deposed leader's fence still holds.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), c.limits.flush)
	defer cancel()
	finished, unfinished := c.held.drain()
	calls := newCallGroup()
	send := func(receipts []string, call func([]string) []error) {
		for batch := range slices.Chunk(receipts, infra.QueueBatch) {
			calls.Go(func() error {
				if err := ctx.Err(); err != nil {
					return err
				}
				return cmp.Or(call(batch)...)
			})
		}
	}
	send(finished, func(batch []string) []error { return c.Queue.Delete(ctx, batch) })
	send(unfinished, func(batch []string) []error { return c.Queue.SetVisibility(ctx, batch, 0) })
	if err := calls.Wait(); err != nil {
		c.Log.Info("some messages stay hidden until their visibility ends", "visibility", c.limits.visibility, "error", err)
	}
}
