// Package pools decides which spares to launch and which to stop. It is pure.
package pools

import (
	"cmp"
	"slices"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
	"github.com/fargate-kubelet/fargate-kubelet/syncer/internal/decide"
)

// Why the node stops a spare.
const (
	StopSurplus  decide.StopCause = "SpareSurplus"
	StopExpired  decide.StopCause = "SpareExpired"
	StopOutdated decide.StopCause = "SpareOutdated"
	StopSilent   decide.StopCause = "SpareSilent"
)

const (
	firstRetry = 4 * time.Second
	lastRetry  = 5 * time.Minute
)

// Spare is a task that is known to be unclaimed, and is not on its way out.
type Spare struct {
	ARN       string
	CreatedAt time.Time
	Ready     bool
	// Outdated says that a tag has moved since the task pulled it.
	Outdated bool
}

// Pool is the spares of one kind.
type Pool struct {
	Key string
	// Size is how many are wanted, and CPU the size of each.
	Size, CPU int
	// CanLaunch is false for a pool that no pod has yet described to this leader.
	CanLaunch bool
	UsedAt    time.Time
	// Failures counts the spares in a row that never became ready, the last of them at FailedAt.
	Failures int
	FailedAt time.Time
	Spares   []Spare
	// Expected counts those that may yet join: launches under way, and tasks that have not said whose they are.
	Expected int
}

// Input is everything that a decision may depend on.
type Input struct {
	Now    time.Time
	Limits intent.SpareLimits
	Pools  []Pool
	// HeldCPU is the size of every unclaimed task that may exist, in a pool or not.
	HeldCPU int
	// Turns is the most launches that may begin now.
	Turns int
}

// Decision is what to do about the pools.
type Decision struct {
	Stops []decide.Stop
	// Launches has a pool's key once for each spare to launch.
	Launches []string
	// Deferred says that a launch waits only for a turn.
	Deferred bool
	// Wake is when time alone will change the decision; zero if never.
	Wake time.Time
}

// RenewAt is when a spare's successor is launched.
func RenewAt(createdAt time.Time, maxAge time.Duration) time.Time {
	return createdAt.Add(maxAge - maxAge/6)
}

// RetireAt is when a spare can no longer be claimed, since its agent will soon exit.
func RetireAt(createdAt time.Time, maxAge time.Duration) time.Time {
	return createdAt.Add(maxAge - maxAge/30)
}

// Decide judges all pools together, since they share one cap.
func Decide(in Input) (d Decision) {
	// Small spares come first, or one pod as large as the cap would have all other pools' spares stopped.
	all := slices.SortedFunc(slices.Values(in.Pools), func(a, b Pool) int {
		return cmp.Or(cmp.Compare(a.CPU, b.CPU), b.UsedAt.Compare(a.UsedAt), cmp.Compare(a.Key, b.Key))
	})
	sizes := make([]int, len(all))
	for i, p := range all {
		sizes[i] = p.Size
	}
	lacking := share(all, sizes, in.Limits.CPU)
	for i, p := range all {
		lacking[i] = d.refill(in, p, lacking[i], d.trim(in, p, lacking[i]))
	}
	affordable := share(all, lacking, in.Limits.CPU-in.HeldCPU)
	for round := range intent.MaxPoolSize {
		for i, p := range all {
			if round < affordable[i] && len(d.Launches) < in.Turns {
				d.Launches = append(d.Launches, p.Key)
			} else if round < affordable[i] {
				d.Deferred = true
			}
		}
	}
	return d
}

// share deals out spares, one to each pool in turn, so that a large pool cannot starve a small one.
func share(all []Pool, wanted []int, cpu int) []int {
	given := make([]int, len(all))
	for round := range intent.MaxPoolSize {
		for i, p := range all {
			if round < wanted[i] && p.CPU <= cpu {
				given[i]++
				cpu -= p.CPU
			}
		}
	}
	return given
}

// trim stops what a pool cannot use, and returns the spares that it keeps and need no successor yet.
func (d *Decision) trim(in Input, p Pool, target int) (young []Spare) {
	var old []Spare
	ready := 0
	for _, s := range slices.SortedFunc(slices.Values(p.Spares), bestFirst) {
		switch renewAt := RenewAt(s.CreatedAt, in.Limits.MaxAge); {
		case s.Outdated:
			d.stop(s, StopOutdated)
		case !in.Now.Before(renewAt):
			old = append(old, s)
		case len(young) >= target:
			d.stop(s, StopSurplus)
		default:
			if young = append(young, s); s.Ready {
				ready++
			}
			d.WakeBy(renewAt)
		}
	}
	for _, s := range old {
		// An old spare serves until its successor is ready.
		if retireAt := RetireAt(s.CreatedAt, in.Limits.MaxAge); s.Ready && ready < target && in.Now.Before(retireAt) {
			ready++
			d.WakeBy(retireAt)
		} else {
			d.stop(s, StopExpired)
		}
	}
	return young
}

func bestFirst(a, b Spare) int {
	if a.Ready != b.Ready {
		if a.Ready {
			return -1
		}
		return 1
	}
	return cmp.Or(b.CreatedAt.Compare(a.CreatedAt), cmp.Compare(a.ARN, b.ARN))
}

// refill returns how many spares the pool would launch now. After a failure it tries one at a time.
func (d *Decision) refill(in Input, p Pool, target int, young []Spare) int {
	lacking := target - len(young) - p.Expected
	switch {
	case !p.CanLaunch || lacking <= 0:
		return 0
	case p.Failures == 0:
		return lacking
	case p.Expected > 0 || slices.ContainsFunc(young, func(s Spare) bool { return !s.Ready }):
		return 0
	}
	if next := p.FailedAt.Add(min(firstRetry<<min(p.Failures-1, 16), lastRetry)); in.Now.Before(next) {
		d.WakeBy(next)
		return 0
	}
	return 1
}

func (d *Decision) stop(s Spare, cause decide.StopCause) {
	d.Stops = append(d.Stops, decide.Stop{ARN: s.ARN, Cause: cause})
}

// WakeBy brings the next decision forward to the given time, if it would come later.
func (d *Decision) WakeBy(at time.Time) {
	if d.Wake.IsZero() || at.Before(d.Wake) {
		d.Wake = at
	}
}
