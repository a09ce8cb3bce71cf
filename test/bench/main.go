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

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox"
)

var (
	realParts  = []string{"spares", "exit", "life"}
	actedParts = []string{"memory", "services", "lag", "backlog", "reconcile", "restart", "burst", "churn"}
	allParts   = slices.Concat(realParts, actedParts, []string{"polling"})
)

var (
	binary     = flag.String("binary", "bin/fargate-kubelet", "the node's binary, with fargate-launcher beside it")
	only       = flag.String("only", "", "the parts to run, of: "+strings.Join(allParts, ", ")+" (default: all but churn)")
	skip       = flag.String("skip", "", "parts to leave out")
	most       = flag.Int("pods", 5000, "the largest number of pods: 100, 1000 or 5000")
	runs       = flag.Int("runs", 3, "runs of each measurement, of which the median is given")
	samples    = flag.Int("samples", 200, "transitions in each run of lag and burst")
	churnFor   = flag.Duration("churn", 20*time.Minute, "length of the churn")
	memory     = flag.Int64("memory-limit", 1024, "the node's memory limit in MiB, from which GOMEMLIMIT is set as the chart sets it")
	gcPercent  = flag.String("gogc", "40", "the node's GOGC; the default is the image's")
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

func list(text string) []string {
	return strings.Fields(strings.ToLower(strings.ReplaceAll(text, ",", " ")))
}

func wanted(part string) bool {
	return (slices.Contains(list(*only), part) || *only == "" && part != "churn") && !slices.Contains(list(*skip), part)
}

func checkFlags() error {
	switch {
	case *most < 100:
		return errors.New("-pods is too small: give 100, 1000 or 5000")
	case *runs < 1:
		return errors.New("-runs is too small: give at least 1")
	case *samples < 2*awsLaunchRate:
		return fmt.Errorf("-samples is too small: give at least %d", 2*awsLaunchRate)
	}
	for _, part := range list(*only + "," + *skip) {
		if !slices.Contains(allParts, part) {
			return fmt.Errorf("there is no part %q: give any of %s", part, strings.Join(allParts, ", "))
		}
	}
	return nil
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
	must(checkFlags())
	if slices.ContainsFunc(realParts, wanted) {
		unavailable, err := sandbox.Isolate(ctx)
		must(err)
		if unavailable != nil {
			return fmt.Errorf("containers cannot run here, so give -skip %s: %w", strings.Join(realParts, ","), unavailable)
		}
		measureRealTasks(ctx)
	}
	sizes := slices.DeleteFunc([]int{100, 1000, 5000}, func(n int) bool { return n > *most })
	var lags map[int]figures
	if slices.ContainsFunc(actedParts, wanted) {
		lags = measureActedTasks(ctx, sizes)
	}
	if wanted("polling") {
		reportPolling(sizes)
	}
	if *plotPath != "" {
		return os.WriteFile(*plotPath, []byte(plot(sizes, lags)), 0o644)
	}
	return nil
}

func measureRealTasks(ctx context.Context) {
	fmt.Printf("Real containers and a real scheduler. ECS's delays are modelled: %s to start, and %s to tell of an exit.\n", startDelay, stopDelay)
	r := &rig{ctx: ctx}
	defer r.stop()
	r.startReal()

	// All that needs a cold start shares one wait.
	var lives *lives
	if wanted("life") {
		lives = r.beginLives()
	}
	var jobs []*corev1.Pod
	if wanted("spares") {
		r.fillPools()
	} else if wanted("exit") {
		jobs = r.create(2*poolSize**runs, job())
	}
	if lives != nil {
		lives.end()
	}
	if wanted("spares") {
		jobs = r.claimSpares()
	}
	if wanted("exit") {
		r.exits(jobs)
	}
	if lives != nil {
		lives.report()
	}
}

// measureActedTasks grows one node through the sizes, and returns the lag at each.
func measureActedTasks(ctx context.Context, sizes []int) map[int]figures {
	fmt.Println("Acted tasks and agents: no container runs.")
	r := &rig{ctx: ctx}
	defer r.stop()
	r.startActed()
	if wanted("services") {
		r.createServices()
	}
	lags := map[int]figures{}
	for _, size := range sizes {
		r.growTo(size)
		if wanted("memory") {
			r.reportMemory()
		}
		if size == 100 && wanted("services") {
			r.endpointLag()
		}
		if wanted("lag") {
			lags[size] = r.lag()
		}
		// The backlog's own pods bring the node to its largest size.
		if size == sizes[max(0, len(sizes)-2)] && wanted("backlog") {
			r.backlog(max(100, sizes[len(sizes)-1]-size))
		}
	}
	if slices.ContainsFunc([]string{"restart", "reconcile", "burst", "churn"}, wanted) {
		r.keepToAWSRates()
	}
	// A new leader reconciles often, so this waits least here.
	if wanted("reconcile") {
		r.reconcileAtRest()
	}
	if wanted("restart") {
		r.restarts()
	}
	if wanted("burst") {
		r.burst()
	}
	if wanted("churn") {
		r.churn()
	}
	return lags
}
