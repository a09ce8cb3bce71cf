package syncer

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/fargate-kubelet/fargate-kubelet/infra"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

const (
	// Stops share AWS's bucket with launches, so only a few queue for it at a time.
	concurrentStops     = 16
	concurrentDescribes = 2
	// A routine reconcile leaves this between its batches, so that it holds up no event.
	routineGap = 100 * time.Millisecond
)

// boundedECS is the real driver.ECS. It bounds the calls that are in flight.
type boundedECS struct {
	*infra.ECS
	stopSlots chan struct{}
}

func (e boundedECS) Stop(ctx context.Context, arn, reason string) (*task.Snapshot, error) {
	select {
	case e.stopSlots <- struct{}{}:
		defer func() { <-e.stopSlots }()
		return e.ECS.Stop(ctx, arn, reason)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (e boundedECS) DescribeAll(ctx context.Context, batches [][]string, slowly bool, take func(found []task.Snapshot, missing []string)) error {
	// The first failure ends the rest: more calls would only deepen a throttle.
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(concurrentDescribes)
	gaps := rate.NewLimiter(rate.Inf, 1)
	if slowly {
		gaps.SetLimit(rate.Every(routineGap))
	}
	for _, batch := range batches {
		group.Go(func() error {
			if err := gaps.Wait(ctx); err != nil {
				return err
			}
			found, missing, err := e.Describe(ctx, batch)
			if err == nil {
				take(found, missing)
			}
			return err
		})
	}
	return group.Wait()
}
