package sim

import (
	"flag"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"testing"
)

var (
	firstSeed = flag.Uint64("sim.first", 1, "first seed")
	seeds     = flag.Uint64("sim.seeds", 1000, "number of seeds")
	trace     = flag.Bool("sim.trace", false, "log every step")
)

func TestSimulation(t *testing.T) {
	var (
		mu       sync.Mutex
		next     = *firstSeed
		failures []string
		steps    int
		seen     = map[string]int{}
		workers  sync.WaitGroup
		log      func(string, ...any)
	)
	if *trace {
		log = t.Logf
	}
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			mu.Lock()
			defer mu.Unlock()
			for next < *firstSeed+*seeds && len(failures) < 10 {
				seed := next
				next++
				mu.Unlock()
				w := simulate(seed, seed%3 == 0, log)
				mu.Lock()
				steps += w.steps
				for what, count := range w.seen {
					seen[what] += count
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
	t.Logf("%d seeds, %d steps: %v", next-*firstSeed, steps, seen)
	if t.Failed() || *seeds < 1000 {
		return
	}
	for _, what := range []string{
		"crash", "outage", "conflict", "replay", "restart", "remove", "tamper", "forge", "upgrade", "pod sent", "ended Succeeded", "ended Failed",
		"event applied", "event stale", "event foreign",
		"stop Orphan", "stop PodDeleted", "stop DeadlineExceeded", "stop ImageChanged", "stop StartTimeout", "stop InitContainerFailed",
	} {
		if seen[what] == 0 {
			t.Errorf("no seed reached %q", what)
		}
	}
}

// These seeds, from beyond the first thousand, once broke a rule.
func TestHardSeeds(t *testing.T) {
	for wrapped, seeds := range map[bool][]uint64{
		false: {2178, 8165, 12525, 22572, 37539, 54720, 56784, 58575, 61740, 85418},
		true:  {1662, 2145, 54264, 58431},
	} {
		for _, seed := range seeds {
			if w := simulate(seed, wrapped, nil); w.violation != "" {
				t.Errorf("seed %d: %s", seed, w.violation)
			}
		}
	}
}

func TestASeedReplaysExactly(t *testing.T) {
	for seed := range uint64(20) {
		var runs [2][]string
		for i := range runs {
			simulate(seed, seed%3 == 0, func(format string, args ...any) { runs[i] = append(runs[i], fmt.Sprintf(format, args...)) })
		}
		if len(runs[0]) == 0 || !slices.Equal(runs[0], runs[1]) {
			t.Fatalf("seed %d gave traces of %d and %d lines that differ", seed, len(runs[0]), len(runs[1]))
		}
	}
}
