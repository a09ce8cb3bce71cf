package syncer

import (
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// Fargate's bucket holds one second of launches. Half leaves room for uneven arrival.
const burstSeconds = 0.5

// scheduler is the real driver.Scheduler.
type scheduler struct {
	sync.Mutex
	sync.WaitGroup
	// launchTurns hands out the right to send one RunTask, first come first served.
	launchTurns chan struct{}
}

func (*scheduler) Now() time.Time { return time.Now() }

func (s *scheduler) AwaitLaunchTurn(ctx context.Context) error {
	select {
	case <-s.launchTurns:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// paceLaunches hands out turns at the rate that the account's refusals allow.
func (s *Syncer) paceLaunches(ctx context.Context) {
	fullBurst := max(1, int(s.cfg.LaunchRate*burstSeconds))
	limiter := rate.NewLimiter(rate.Limit(s.cfg.LaunchRate), fullBurst)
	for limiter.Wait(ctx) == nil {
		select {
		case s.scheduler.launchTurns <- struct{}{}:
		case <-ctx.Done():
			return
		}
		var allowed float64
		s.driver.Locked(func(now time.Time) { allowed = s.driver.Pace.Rate(now) })
		limiter.SetLimit(rate.Limit(allowed))
		limiter.SetBurst(max(1, int(allowed*burstSeconds)))
	}
}
