// Command conformance runs Kubernetes' own end-to-end specs, unedited, against the node in the sandbox,
// and compares the outcome with expected-failures.yaml. Run it from the repository's root, after make build.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/filelock"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox"
)

const specsDir = "test/conformance/specs"

var (
	focus     = flag.String("focus", "", "run only the specs whose names match this `regexp`")
	skip      = flag.String("skip", "", "leave out the specs whose names match this `regexp`")
	list      = flag.Bool("list", false, "print the specs' names, and run nothing")
	processes = flag.Int("processes", 40, "specs to run at once; most only wait")
	timeout   = flag.Duration("timeout", 45*time.Minute, "longest that the specs may take together")
	dir       = flag.String("dir", ".cache/conformance", "folder for the logs of the node, the control plane and each spec")
	bin       = flag.String("bin", "bin", "folder with fargate-kubelet and fargate-launcher")
)

func main() {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	ok, err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "conformance:", err)
	}
	if !ok {
		os.Exit(1)
	}
}

func run(ctx context.Context) (ok bool, err error) {
	if err := checkFlags(); err != nil {
		return false, err
	}
	expected, err := parseExpected(expectedFailures)
	if err != nil {
		return false, err
	}
	// Isolate starts this program again, with no network, while this first run waits.
	if os.Getenv(planVariable) == "" {
		release, err := filelock.Try(filepath.Join(*dir, "lock"))
		if errors.Is(err, filelock.ErrHeld) {
			return false, fmt.Errorf("another run is using %s: wait for it, or pass another -dir", *dir)
		} else if err != nil {
			return false, err
		}
		defer release()
		p, err := newPlan(ctx)
		if err != nil {
			return false, err
		}
		if *list {
			for _, s := range p.Chosen {
				fmt.Println(s.Name)
			}
			return true, nil
		}
		if err := p.handOn(); err != nil {
			return false, err
		}
	}
	if unavailable, err := sandbox.Isolate(ctx); err != nil || unavailable != nil {
		return false, fmt.Errorf("the specs need real containers: %w", errors.Join(err, unavailable))
	}
	p, err := handedPlan()
	if err != nil {
		return false, err
	}
	results, breakdown := runInSandbox(ctx, p, expected)
	verdict := judge(p.All, p.Chosen, results, expected, breakdown)
	fmt.Printf("\nLogs are in %s.\n\n%s", *dir, verdict)
	return len(verdict.problems) == 0, nil
}

func checkFlags() (err error) {
	switch {
	case flag.NArg() > 0:
		return fmt.Errorf("unexpected argument %q: choose specs with -focus", flag.Arg(0))
	case *processes < 1:
		return errors.New("-processes must be at least 1")
	case os.Geteuid() != 0 && !*list:
		return errors.New("the specs run containers as several users, which the sandbox can do only as root")
	}
	if _, err := os.Stat(specsDir); err != nil {
		return fmt.Errorf("run this from the repository's root: %w", err)
	}
	if *dir, err = filepath.Abs(*dir); err != nil {
		return err
	}
	return os.MkdirAll(*dir, 0o700)
}
