// Package toolcache installs programs into the user's cache folder, and reports progress on
// standard error. It knows the two that the sandbox needs wherever it runs, Kubernetes and
// busybox. The tools that only development needs are in hack/install.
package toolcache

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/fargate-kubelet/fargate-kubelet/internal/filelock"
)

// Entry is the folder of one installation.
type Entry string

// NewEntry names the folder by what goes into it, so a new pin installs afresh.
func NewEntry(name string, inputs ...string) (Entry, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("find a folder to install %s in: %w", name, err)
	}
	sum := sha256.Sum256([]byte(runtime.GOOS + "/" + runtime.GOARCH + "\n" + strings.Join(inputs, "\n")))
	return Entry(filepath.Join(cache, "fargate-kubelet", fmt.Sprintf("%s-%x", name, sum[:5]))), nil
}

// Bin is the folder of the installation's programs.
func (e Entry) Bin() string { return filepath.Join(string(e), "bin") }

func (e Entry) marker() string { return filepath.Join(string(e), ".complete") }

func (e Entry) complete() bool {
	_, err := os.Stat(e.marker())
	return err == nil
}

// Fill runs install once among all processes. It installs in place, because a
// conda environment cannot be moved.
func (e Entry) Fill(ctx context.Context, install func(dir string) error) (binDir string, err error) {
	dir := string(e)
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return "", err
	}
	release, err := filelock.Wait(ctx, dir+".lock")
	if err != nil {
		return "", fmt.Errorf("wait for another installation into %s: %w", dir, err)
	}
	defer release()
	if e.complete() {
		return e.Bin(), nil
	}
	if err := os.RemoveAll(dir); err != nil {
		return "", err
	}
	if err := install(dir); err != nil {
		return "", err
	}
	return e.Bin(), os.WriteFile(e.marker(), nil, 0o644)
}

// Progress prints a line on standard error.
func Progress(format string, args ...any) {
	fmt.Fprintf(os.Stderr, format+"\n", args...)
}
