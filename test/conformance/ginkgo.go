package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/child"
	"github.com/fargate-kubelet/fargate-kubelet/internal/toolcache"
)

// specReport is the part of Ginkgo's JSON report that is read here.
type specReport struct {
	ContainerHierarchyTexts []string
	LeafNodeText            string
	LeafNodeLocation        struct{ FileName string }
	State                   string
	Failure                 struct{ Message string }
}

func (r specReport) name() string {
	return strings.Join(strings.Fields(strings.Join(r.ContainerHierarchyTexts, " ")+" "+r.LeafNodeText), " ")
}

func buildSpecs(ctx context.Context) (binary string, err error) {
	binary = filepath.Join(*dir, "specs.test")
	return binary, toolcache.RunGo(ctx, specsDir, "Building Kubernetes' specs, which takes 10 minutes the first time",
		[]string{"CGO_ENABLED=0"}, "test", "-c", "-trimpath", "-vet=off", "-o", binary, ".")
}

// listSpecs returns every spec that has a group, by name.
func listSpecs(ctx context.Context, binary string) ([]spec, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	reports, err := ginkgo(ctx, binary, filepath.Join(*dir, "list.log"), "--kubeconfig="+os.DevNull, "--ginkgo.dry-run", "--ginkgo.focus=.")
	if err != nil {
		return nil, fmt.Errorf("list the specs: %w", err)
	}
	var specs []spec
	for _, r := range reports {
		if group := groupOf(r.name(), r.LeafNodeLocation.FileName); group != "" {
			specs = append(specs, spec{r.name(), group})
		}
	}
	slices.SortFunc(specs, func(a, b spec) int { return strings.Compare(a.Name, b.Name) })
	for i := 1; i < len(specs); i++ {
		if specs[i].Name == specs[i-1].Name {
			return nil, fmt.Errorf("two specs are named %q, so neither can be run or listed alone", specs[i].Name)
		}
	}
	return specs, nil
}

// runSpec gives the spec a process of its own. Ginkgo's parallel mode could not start the slowest first.
func runSpec(ctx context.Context, binary, name, logPath string, flags []string) (result, error) {
	only := `--ginkgo.focus=^Kubernetes +` + strings.ReplaceAll(regexp.QuoteMeta(name), " ", " +") + ` *$`
	reports, err := ginkgo(ctx, binary, logPath, append([]string{only, "--ginkgo.v"}, flags...)...)
	if err != nil {
		return result{}, err
	}
	i := slices.IndexFunc(reports, func(r specReport) bool { return r.name() == name })
	if i < 0 {
		return result{}, errors.New("its report does not name it")
	}
	return resultOf(reports[i])
}

func resultOf(r specReport) (result, error) {
	switch {
	case r.State == "passed":
		return result{outcome: passed}, nil
	case r.State == "failed", r.State == "panicked":
		return result{failed, r.Failure.Message}, nil
	// A spec that skips itself says why. One that the focus missed does not.
	case r.State == "skipped" && r.Failure.Message != "":
		return result{skipped, r.Failure.Message}, nil
	}
	return result{}, fmt.Errorf("it came to no verdict (Ginkgo says %q)", r.State)
}

// ginkgo runs the specs' binary, and returns its report on every spec that it holds.
func ginkgo(ctx context.Context, binary, logPath string, flags ...string) ([]specReport, error) {
	reportPath := logPath + ".json"
	if err := errors.Join(os.RemoveAll(logPath), os.RemoveAll(reportPath)); err != nil {
		return nil, err
	}
	defer os.Remove(reportPath)
	process, err := child.Start(child.Spec{Path: binary, LogPath: logPath, Args: append([]string{
		"--provider=skeleton", "--ginkgo.no-color", "--ginkgo.silence-skips", "--ginkgo.timeout=24h", "--ginkgo.json-report=" + reportPath,
	}, flags...)})
	if err != nil {
		return nil, err
	}
	select {
	case <-process.Done():
	case <-ctx.Done():
		process.Kill()
		return nil, context.Cause(ctx)
	}
	text, err := os.ReadFile(reportPath)
	if err != nil {
		return nil, fmt.Errorf("no report: %w", process.ExitError())
	}
	var suites [1]struct{ SpecReports []specReport }
	if err := json.Unmarshal(text, &suites); err != nil {
		return nil, fmt.Errorf("read Ginkgo's report: %w", err)
	}
	return suites[0].SpecReports, nil
}
