package sim

import (
	"flag"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"testing"
)

var (
	firstSeed = flag.Uint64("sim.first", 1, "first seed")
	seeds     = flag.Uint64("sim.seeds", 1000, "number of seeds")
	trace     = flag.Bool("sim.trace", false, "log every step")
)

func TestMain(m *testing.M) {
	// The heap is tiny and short-lived, so by default a quarter of the time goes to collecting it.
	debug.SetGCPercent(800)
	m.Run()
}

func tracer(t *testing.T) func(string, ...any) {
	if *trace {
		return t.Logf
	}
	return nil
}

func TestSimulation(t *testing.T) { simulateMany(t, *firstSeed, *seeds) }

// simulateMany fails the test for each seed that breaks a rule, and counts what happened.
func simulateMany(t *testing.T, first, count uint64) map[string]int {
	var (
		mu       sync.Mutex
		next     = first
		failures []string
		steps    int
		seen     = map[string]int{}
		workers  sync.WaitGroup
	)
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			mu.Lock()
			defer mu.Unlock()
			for next < first+count && len(failures) < 10 {
				seed := next
				next++
				mu.Unlock()
				w := simulate(seed, tracer(t))
				mu.Lock()
				steps += w.steps
				for what, times := range w.seen {
					seen[what] += times
				}
				if w.violation != "" {
					failures = append(failures, fmt.Sprintf("seed %d: %s", seed, w.violation))
				}
			}
		})
	}
	workers.Wait()

	for _, failure := range failures {
		t.Error(failure)
	}
	t.Logf("%d seeds, %d steps: %v", next-first, steps, seen)
	return seen
}

// The rules prove nothing about what never happens.
func TestEverythingHappens(t *testing.T) {
	seen := simulateMany(t, 1, 400)
	for _, what := range []string{
		"crash", "outage", "conflict", "replay", "restart", "remove", "tamper", "forge", "upgrade", "pod sent", "ended Succeeded", "ended Failed",
		"event applied", "event stale", "event foreign", "event refused",
		"stop Orphan", "stop PodDeleted", "stop DeadlineExceeded", "stop ImageChanged", "stop StartTimeout", "stop InitContainerFailed",
		"refuse whole status", "refuse brief status", "refused as too large", "refused as invalid", "brief write", "remove unwritten",
		"prepare fails", "RetryNow", "back-off cut short",
		"termination message shown", "sidecar restart shown", "drained",
		"main restart shown", "init restart shown", "several restarts at once", "restarts added across tasks", "restarts recorded",
		"Succeeded before ECS's word", "Failed before ECS's word",
		"claim sealed", "claim given up", "a new leader hears of a claim", "spare's reply lost", "spare exits by itself",
		"crash after the claim", "quick failover after the claim", "quick failover after the binding", "force and crash after the binding",
		"Spot after the claim", "stop SpareSurplus", "stop SpareExpired", "stop SpareOutdated", "stop SpareSilent",
		"container stopped", "released while pending",
		"revision 0, at once false, in place false", "revision 0, at once true, in place false",
		"revision 1, at once true, in place false", "revision 1, at once true, in place true",
	} {
		if seen[what] == 0 {
			t.Errorf("no seed reached %q", what)
		}
	}
}

func TestASeedReplaysExactly(t *testing.T) {
	for seed := range uint64(20) {
		var runs [2][]string
		for i := range runs {
			simulate(seed, func(format string, args ...any) { runs[i] = append(runs[i], fmt.Sprintf(format, args...)) })
		}
		if len(runs[0]) == 0 || !slices.Equal(runs[0], runs[1]) {
			t.Fatalf("seed %d gave traces of %d and %d lines that differ", seed, len(runs[0]), len(runs[1]))
		}
	}
}
