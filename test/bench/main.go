// Command bench measures the real fargate-kubelet binary against a real API server
// and local AWS. docs/performance.md gives the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/acted"
)

var parts = []string{"lag", "services", "launch", "steady", "backlog", "restart", "churn", "polling"}

var (
	binary     = flag.String("binary", "bin/fargate-kubelet", "the node's binary")
	most       = flag.Int("pods", 5000, "the largest number of pods: 100, 1000 or 5000")
	duration   = flag.Duration("duration", 20*time.Second, "length of each lag measurement")
	churnFor   = flag.Duration("churn", 20*time.Minute, "length of the churn")
	memory     = flag.Int64("memory-limit", 1024, "the node's memory limit in MiB, from which GOMEMLIMIT is set as the chart sets it")
	gcPercent  = flag.String("gogc", "40", "the node's GOGC; the default is the image's")
	skip       = flag.String("skip", "", "parts to leave out, of: "+strings.Join(parts, ", "))
	plotPath   = flag.String("plot", "", "write the plot of lag against pod count to this SVG file")
	profileDir = flag.String("profiles", "", "write the node's profiles into this folder, which disturbs the figures")
)

func main() {
	flag.Parse()
	// Local AWS lives in this process, and its collections would be timed as the node's lag.
	debug.SetGCPercent(400)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func skipped() []string {
	return strings.Fields(strings.ToLower(strings.ReplaceAll(*skip, ",", " ")))
}

func wanted(part string) bool { return !slices.Contains(skipped(), part) }

func report(measure, format string, args ...any) {
	fmt.Printf("%-34s %s\n", measure, fmt.Sprintf(format, args...))
}

// failure carries an error up from any depth: a measurement has no way to go on without its step.
type failure struct{ error }

func must(err error) {
	if err != nil {
		panic(failure{err})
	}
}

func run(ctx context.Context) (err error) {
	defer func() {
		if r := recover(); r != nil {
			failed, ok := r.(failure)
			if !ok {
				panic(r)
			}
			err = failed.error
		}
	}()
	if *most < 100 {
		return errors.New("-pods is too small: give 100, 1000 or 5000")
	}
	for _, part := range skipped() {
		if !slices.Contains(parts, part) {
			return fmt.Errorf("-skip names %q: give any of %s", part, strings.Join(parts, ", "))
		}
	}
	sizes := slices.DeleteFunc([]int{100, 1000, 5000}, func(n int) bool { return n > *most })
	r := &rig{ctx: ctx, runtime: &acted.Runtime{}}
	defer r.stop()
	r.start()
	if wanted("services") {
		r.createServices()
	}

	events, floor := map[int]sample{}, map[int]sample{}
	for _, size := range sizes {
		if size == 1000 {
			r.growTo(500)
			r.reportMemory()
		}
		r.growTo(size)
		r.reportMemory()
		if wanted("lag") {
			events[size], floor[size] = r.lagAndFloor(fmt.Sprintf("lag, %d pods", size))
		}
		if size == 100 && wanted("services") {
			r.endpointLag()
		}
		if size == 100 && wanted("launch") {
			r.life()
			r.remove(r.launch(200))
		}
		if size == 1000 && wanted("launch") {
			r.keep(r.launch(1000))
			r.awaitQuiet()
			r.lagDuringLaunch(floor[size])
		}
	}
	if wanted("steady") {
		r.steadyState(floor[sizes[len(sizes)-1]])
	}
	if wanted("backlog") {
		r.backlog()
	}
	if wanted("restart") {
		r.restart()
	}
	// It mostly waits, so it shares the churn's time, in which no lag is measured.
	polled := func() map[int]sample { return nil }
	if wanted("polling") {
		polled = startPolling(ctx, sizes)
	}
	if wanted("churn") {
		r.churn()
	}
	polling := polled()
	if *plotPath != "" {
		return os.WriteFile(*plotPath, []byte(plot(sizes, events, floor, polling)), 0o644)
	}
	return nil
}
