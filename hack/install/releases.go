package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/toolcache"
)

// released lists the commits that users may run, oldest first. Every promise is tested against each.
var released = []string{
	"4413ec578caa1fa3df032f8dad9609d2700fd423",
}

// releases unpacks and builds each released commit, once. For each it returns the
// start of its hash, the folder of its files, and the folder of its commands.
func releases(ctx context.Context) (all []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Minute)
	defer cancel()
	for _, commit := range released {
		release, err := buildRelease(ctx, ".", commit)
		if err != nil {
			return nil, err
		}
		all = append(all, release...)
	}
	return all, nil
}

func buildRelease(ctx context.Context, repository, commit string) ([]string, error) {
	// The history is checked before the cache, so that a shallow clone fails alike on every machine.
	if err := findCommit(ctx, repository, commit); err != nil {
		return nil, err
	}
	built, err := toolcache.NewEntry("release", commit, runtime.Version())
	if err != nil {
		return nil, err
	}
	name, source := commit[:7], filepath.Join(string(built), "source")
	bin, err := built.Fill(ctx, func(dir string) error {
		if err := os.MkdirAll(source, 0o755); err != nil {
			return err
		}
		archive := filepath.Join(dir, "source.tar")
		defer func() { _ = os.Remove(archive) }()
		if _, err := output(ctx, repository, "git", "archive", "--output", archive, commit); err != nil {
			return err
		}
		if _, err := output(ctx, source, "tar", "-xf", archive); err != nil {
			return err
		}
		// These are the Makefile's settings, so that dependencies are compiled once.
		return toolcache.RunGo(ctx, source, fmt.Sprintf("Building release %s into %s (first run only)", name, dir),
			[]string{"CGO_ENABLED=0"}, "build", "-trimpath", "-buildvcs=false", "-o", built.Bin()+"/", "./cmd/...")
	})
	return []string{name, source, bin}, err
}

func findCommit(ctx context.Context, repository, commit string) error {
	if _, err := output(ctx, repository, "git", "cat-file", "-e", commit+"^{commit}"); err == nil {
		return nil
	}
	switch shallow, err := output(ctx, repository, "git", "rev-parse", "--is-shallow-repository"); {
	case err != nil:
		return fmt.Errorf("release %.7s comes from git history, so this needs git and a clone with full history: %w", commit, err)
	case shallow == "true":
		return fmt.Errorf("this clone is shallow, and its history lacks release %.7s: run git fetch --unshallow", commit)
	}
	return fmt.Errorf("the history of this clone lacks release %.7s: fetch it from the project's repository", commit)
}

func output(ctx context.Context, dir, program string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = dir
	var complaint strings.Builder
	cmd.Stderr = &complaint
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s %s: %w: %s", program, args[0], err, strings.TrimSpace(complaint.String()))
	}
	return strings.TrimSpace(string(out)), nil
}
