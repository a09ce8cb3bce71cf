package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/toolcache"
)

// knative returns a folder with queue, which is Knative Serving's queue-proxy.
func knative(ctx context.Context) ([]string, error) {
	bin, err := buildTools(ctx, "knative")
	return []string{bin}, err
}

// tekton returns a folder with Tekton's controller, entrypoint and nop, and the folder of its manifests.
func tekton(ctx context.Context) ([]string, error) {
	bin, err := buildTools(ctx, "tekton")
	if err != nil {
		return nil, err
	}
	source, err := moduleSource(ctx, "tekton", "github.com/tektoncd/pipeline")
	return []string{bin, filepath.Join(source, "config")}, err
}

func moduleDir(name string) string { return filepath.Join("hack", "install", name) }

// buildTools builds the tools of a module in this folder. They are static, since they run in empty images.
func buildTools(ctx context.Context, name string) (binDir string, err error) {
	pins, err := os.ReadFile(filepath.Join(moduleDir(name), "go.mod"))
	if err != nil {
		return "", err
	}
	built, err := toolcache.NewEntry(name, string(pins))
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Minute)
	defer cancel()
	return built.Fill(ctx, func(dir string) error {
		step := fmt.Sprintf("Building %s into %s (first run only)", name, dir)
		return toolcache.RunGo(ctx, moduleDir(name), step, []string{"CGO_ENABLED=0"},
			"build", "-buildvcs=false", "-trimpath", "-ldflags=-s -w", "-o", built.Bin()+"/", "tool")
	})
}

// moduleSource returns the folder of a module that one in this folder requires.
func moduleSource(ctx context.Context, name, required string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	// The module cache may have been emptied since the build.
	if err := toolcache.RunGo(ctx, moduleDir(name), "Finding "+required, nil, "mod", "download", required); err != nil {
		return "", err
	}
	list := exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}", required)
	list.Dir, list.Env, list.Stderr = moduleDir(name), append(os.Environ(), "GOWORK=off", "GOFLAGS="), os.Stderr
	dir, err := list.Output()
	if err != nil {
		return "", fmt.Errorf("find the source of %s: %w", required, err)
	}
	return strings.TrimSpace(string(dir)), nil
}
