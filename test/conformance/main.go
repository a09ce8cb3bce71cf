// Command conformance runs Kubernetes' own end-to-end specs, unedited, against the node in the sandbox,
// and compares the outcome with expected-failures.yaml. Run it from the repository's root, after make build.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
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
	plan, err := planOnce(ctx)
	if err != nil {
		return false, err
	}
	if *list {
		for _, s := range plan.Chosen {
			fmt.Println(s.Name)
		}
		return true, nil
	}
	if unavailable, err := sandbox.Isolate(ctx); err != nil || unavailable != nil {
		return false, fmt.Errorf("the specs need real containers: %w", errors.Join(err, unavailable))
	}
	release, err := filelock.Try(filepath.Join(*dir, "lock"))
	if err != nil {
		return false, fmt.Errorf("take %s, which two runs cannot share: %w", *dir, err)
	}
	defer release()

	results, breakdown := runInSandbox(ctx, plan, expected)
	verdict := judge(plan.All, plan.Chosen, results, expected, breakdown)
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

// plan is what a run needs from outside the sandbox's network.
type plan struct {
	// Binary holds the specs.
	Binary      string
	All, Chosen []spec
	// Images maps an image's name to its OCI layout.
	Images map[string]string
}

// planOnce hands the plan on to the second run of this program, which sandbox.Isolate starts.
func planOnce(ctx context.Context) (p plan, err error) {
	const variable = "FARGATE_CONFORMANCE_PLAN"
	if path := os.Getenv(variable); path != "" {
		text, err := os.ReadFile(path)
		if err != nil {
			return p, err
		}
		return p, json.Unmarshal(text, &p)
	}
	if p, err = newPlan(ctx); err != nil {
		return p, err
	}
	text, err := json.Marshal(p)
	if err != nil {
		return p, err
	}
	path := filepath.Join(*dir, "plan.json")
	return p, errors.Join(os.WriteFile(path, text, 0o600), os.Setenv(variable, path))
}

func newPlan(ctx context.Context) (p plan, err error) {
	wanted, err := regexp.Compile(*focus)
	if err != nil {
		return p, fmt.Errorf("-focus: %w", err)
	}
	unwanted, err := regexp.Compile(*skip)
	if err != nil {
		return p, fmt.Errorf("-skip: %w", err)
	}
	if p.Binary, err = buildSpecs(ctx); err != nil {
		return p, err
	}
	if p.All, err = listSpecs(ctx, p.Binary); err != nil {
		return p, err
	}
	p.Chosen = slices.DeleteFunc(slices.Clone(p.All), func(s spec) bool {
		return !wanted.MatchString(s.Name) || *skip != "" && unwanted.MatchString(s.Name)
	})
	if len(p.Chosen) == 0 {
		return p, errors.New("-focus and -skip leave no spec: -list alone prints their names")
	}
	if !*list {
		p.Images, err = buildImages(ctx, specsDir)
	}
	return p, err
}
