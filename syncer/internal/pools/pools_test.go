package pools

import (
	"strings"
	"testing"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
)

func TestDecide(t *testing.T) {
	const minute = time.Minute
	now := time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)
	ready := func(arn string, age time.Duration) Spare {
		return Spare{ARN: arn, CreatedAt: now.Add(-age), Ready: true}
	}
	starting := func(arn string, age time.Duration) Spare { return Spare{ARN: arn, CreatedAt: now.Add(-age)} }
	pool := func(key string, size int, spares ...Spare) Pool {
		return Pool{Key: key, Size: size, CPU: 1, CanLaunch: true, UsedAt: now, Spares: spares}
	}
	with := func(p Pool, edit func(*Pool)) Pool {
		edit(&p)
		return p
	}
	failed := func(times int, ago time.Duration) func(*Pool) {
		return func(p *Pool) { p.Failures, p.FailedAt = times, now.Add(-ago) }
	}

	for name, c := range map[string]struct {
		pools []Pool
		// stopping is the size of the tasks that are in no pool.
		cap, stopping, turns int
		launches, stops      string
		deferred             bool
		wake                 time.Duration
	}{
		"an empty pool fills": {pools: []Pool{pool("a", 3)}, cap: 9, turns: 9, launches: "aaa"},
		"starting spares and launches count": {
			pools: []Pool{with(pool("a", 3, starting("1", 0)), func(p *Pool) { p.Expected = 1 })}, cap: 9, turns: 9, launches: "a", wake: 50 * minute,
		},
		"the cap holds":                 {pools: []Pool{pool("a", 5)}, cap: 2, turns: 9, launches: "aa"},
		"stopping spares use the cap":   {pools: []Pool{pool("a", 2)}, cap: 2, stopping: 1, turns: 9, launches: "a"},
		"a cap of 0 keeps nothing":      {pools: []Pool{pool("a", 1, ready("1", 0))}, turns: 9, stops: "1:Surplus"},
		"a large pool starves no other": {pools: []Pool{pool("a", 100), pool("b", 1)}, cap: 3, turns: 9, launches: "aba"},
		"a full cap makes room for a new pool": {
			pools: []Pool{pool("a", 2, ready("1", minute), ready("2", 0)), pool("b", 1)}, cap: 2, turns: 9, stops: "1:Surplus", wake: 50 * minute,
		},
		"the latest pool to be used comes first": {
			pools: []Pool{with(pool("a", 1), func(p *Pool) { p.UsedAt = now.Add(-minute) }), pool("b", 1)}, cap: 1, turns: 9, launches: "b",
		},
		"a spare too large for the cap blocks no other": {
			pools: []Pool{with(pool("a", 1), func(p *Pool) { p.CPU = 4 }), pool("b", 1)}, cap: 3, turns: 9, launches: "b",
		},
		"a spare as large as the cap evicts no other": {
			pools: []Pool{with(pool("a", 1), func(p *Pool) { p.CPU = 4 }), with(pool("b", 1, ready("1", 0)), func(p *Pool) { p.UsedAt = now.Add(-minute) })},
			cap:   4, turns: 9, wake: 50 * minute,
		},
		"launches wait for turns": {pools: []Pool{pool("a", 3)}, cap: 9, turns: 1, launches: "a", deferred: true},
		"a smaller pool keeps the ready spare": {
			pools: []Pool{pool("a", 1, starting("1", 0), ready("2", minute))}, cap: 9, turns: 9, stops: "1:Surplus", wake: 49 * minute,
		},
		"a pool that was only found launches nothing": {pools: []Pool{with(pool("a", 1), func(p *Pool) { p.CanLaunch = false })}, cap: 9, turns: 9},
		"an old spare gets a successor":               {pools: []Pool{pool("a", 1, ready("1", 50*minute))}, cap: 9, turns: 9, launches: "a", wake: 8 * minute},
		"and serves while that starts":                {pools: []Pool{pool("a", 1, ready("1", 51*minute), starting("2", 0))}, cap: 9, turns: 9, wake: 7 * minute},
		"and goes when that is ready": {
			pools: []Pool{pool("a", 1, ready("1", 51*minute), ready("2", 0))}, cap: 9, turns: 9, stops: "1:Expired", wake: 50 * minute,
		},
		"with no room for one, it goes before its agent exits": {pools: []Pool{pool("a", 1, ready("1", 58*minute))}, cap: 1, turns: 9, stops: "1:Expired"},
		"a moved tag replaces a spare": {
			pools: []Pool{pool("a", 1, Spare{ARN: "1", CreatedAt: now, Ready: true, Outdated: true})}, cap: 9, turns: 9, launches: "a", stops: "1:Outdated",
		},
		"failures back off":        {pools: []Pool{with(pool("a", 3), failed(3, time.Second))}, cap: 9, turns: 9, wake: 15 * time.Second},
		"up to five minutes":       {pools: []Pool{with(pool("a", 3), failed(1000, 0))}, cap: 9, turns: 9, wake: 5 * minute},
		"then one is tried":        {pools: []Pool{with(pool("a", 3), failed(3, minute))}, cap: 9, turns: 9, launches: "a"},
		"and none beside that one": {pools: []Pool{with(pool("a", 3, starting("1", 0)), failed(3, minute))}, cap: 9, turns: 9, wake: 50 * minute},
	} {
		in := Input{Now: now, Limits: intent.SpareLimits{CPU: c.cap, MaxAge: time.Hour}, Pools: c.pools, HeldCPU: c.stopping, Turns: c.turns}
		for _, p := range c.pools {
			in.HeldCPU += (len(p.Spares) + p.Expected) * p.CPU
		}
		d := Decide(in)
		var stops string
		for _, stop := range d.Stops {
			stops += stop.ARN + ":" + strings.TrimPrefix(string(stop.Cause), "Spare")
		}
		var wake time.Duration
		if !d.Wake.IsZero() {
			wake = d.Wake.Sub(now)
		}
		if launches := strings.Join(d.Launches, ""); launches != c.launches || stops != c.stops || d.Deferred != c.deferred || wake != c.wake {
			t.Errorf("%s: launches %q, stops %q, deferred %t, wake in %s; want %q, %q, %t, %s", name, launches, stops, d.Deferred, wake, c.launches, c.stops, c.deferred, c.wake)
		}
	}
}
