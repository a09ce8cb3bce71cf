//go:build stack

// Package terraform_test checks the Terraform module with real tools.
package terraform_test

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/devtools"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/child"
)

const repository = "../../.."

// workspace is a copy of the module and the chart, so that no test writes to the checkout.
type workspace struct {
	Tofu, TFLint string
	root         string
	env          []string
}

func newWorkspace(t *testing.T) *workspace {
	t.Helper()
	paths := devtools.Paths(t, "terraform")
	providers := paths[2]
	w := &workspace{Tofu: paths[0], TFLint: paths[1], root: t.TempDir()}
	w.env = append(child.Environ(w.root), "TF_IN_AUTOMATION=1", "TF_INPUT=0", "AWS_EC2_METADATA_DISABLED=true")
	for _, dir := range []string{"terraform", "charts"} {
		w.copy(t, filepath.Join(repository, dir), dir)
	}

	// OpenTofu looks under its own registry's name, and follows a link only at the last level.
	platforms, err := filepath.Glob(filepath.Join(providers, "*", "*", "*"))
	must(t, err)
	for _, platform := range platforms {
		link := filepath.Join(w.plugins(), "registry.opentofu.org", "hashicorp", strings.TrimPrefix(platform, providers))
		must(t, os.MkdirAll(filepath.Dir(link), 0o755))
		must(t, os.Symlink(platform, link))
	}
	return w
}

func (w *workspace) plugins() string { return filepath.Join(w.root, "plugins") }

// copy leaves out the state and variables of a developer's own runs.
func (w *workspace) copy(t *testing.T, from, to string) {
	t.Helper()
	must(t, fs.WalkDir(os.DirFS(from), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		target, name := filepath.Join(w.root, to, path), entry.Name()
		switch {
		case name == ".terraform":
			return fs.SkipDir
		case entry.IsDir():
			return os.MkdirAll(target, 0o755)
		case name == ".terraform.lock.hcl" || strings.Contains(name, ".tfstate") || strings.Contains(name, ".tfvars"):
			return nil
		}
		content, err := os.ReadFile(filepath.Join(from, path))
		if err != nil {
			return err
		}
		return os.WriteFile(target, content, 0o644)
	}))
}

func (w *workspace) try(ctx context.Context, dir, program string, args ...string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, 8*time.Minute)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = filepath.Join(w.root, dir), w.env, &stdout, &stderr
	// An interrupt lets OpenTofu end its providers.
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(os.Interrupt) }, 20*time.Second
	if err := cmd.Run(); err != nil {
		return nil, fmt.Errorf("%s %s in %s: %w\n%s\n%s", filepath.Base(program), strings.Join(args, " "), dir, err, tail(stdout.Bytes()), &stderr)
	}
	return stdout.Bytes(), nil
}

func (w *workspace) run(t *testing.T, dir, program string, args ...string) []byte {
	t.Helper()
	out, err := w.try(t.Context(), dir, program, args...)
	must(t, err)
	return out
}

func (w *workspace) init(t *testing.T, dir string) {
	t.Helper()
	w.run(t, dir, w.Tofu, "init", "-no-color", "-plugin-dir", w.plugins())
}

func tail(out []byte) []byte { return out[max(0, len(out)-4000):] }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
