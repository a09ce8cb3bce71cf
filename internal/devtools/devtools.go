// Package devtools gives tests the tools that hack/install installs.
package devtools

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/fargate-kubelet/fargate-kubelet/internal/toolcache"
)

// Install runs hack/install, and returns the paths that it prints for the tool.
func Install(ctx context.Context, tool string) ([]string, error) {
	goMod, err := exec.CommandContext(ctx, "go", "env", "GOMOD").Output()
	if err != nil {
		return nil, fmt.Errorf("find the repository: %w", err)
	}
	cmd := exec.CommandContext(ctx, "go", "run", "./hack/install", tool)
	var complaint strings.Builder
	cmd.Dir, cmd.Stderr = filepath.Dir(string(goMod)), io.MultiWriter(os.Stderr, &complaint)
	// go test reuses a result until a file that the test itself read changes, so the recipes are read here.
	if _, err := os.ReadDir(filepath.Join(cmd.Dir, "hack", "install")); err != nil {
		return nil, err
	}
	out, err := cmd.Output()
	if err != nil {
		if strings.Contains(complaint.String(), toolcache.ErrNoMicromamba.Error()) {
			return nil, fmt.Errorf("install %s: %w", tool, toolcache.ErrNoMicromamba)
		}
		return nil, fmt.Errorf("install %s: %w\n%s", tool, err, &complaint)
	}
	return strings.Split(strings.TrimSuffix(string(out), "\n"), "\n"), nil
}

// Check ends a test whose tool Install could not give. A lack of micromamba only skips the test, except in CI.
func Check(t testing.TB, err error) {
	t.Helper()
	if errors.Is(err, toolcache.ErrNoMicromamba) && os.Getenv("CI") != "true" {
		t.Skip(err)
	}
	if err != nil {
		t.Fatal(err)
	}
}

// Paths is Install followed by Check.
func Paths(t testing.TB, tool string) []string {
	t.Helper()
	paths, err := Install(t.Context(), tool)
	Check(t, err)
	return paths
}

// Release is a released commit, taken from git history.
type Release struct {
	// Name is the start of the commit's hash.
	Name string
	// Source holds its files, and Bin its commands.
	Source, Bin string
}

// Releases returns every release, oldest first.
func Releases(ctx context.Context) (all []Release, err error) {
	lines, err := Install(ctx, "releases")
	for release := range slices.Chunk(lines, 3) {
		all = append(all, Release{Name: release[0], Source: release[1], Bin: release[2]})
	}
	return all, err
}
