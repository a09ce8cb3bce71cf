package toolcache

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"time"
)

// ErrNoMicromamba means that a program is not installed and cannot be.
var ErrNoMicromamba = errors.New("micromamba is not on PATH")

// Conda installs conda-forge packages, such as "moto=5.1", into an environment
// of their own, once, and returns its bin folder.
func Conda(ctx context.Context, name string, packages ...string) (binDir string, err error) {
	env, err := NewEntry(name, packages...)
	if err != nil {
		return "", err
	}
	if env.complete() {
		return env.Bin(), nil
	}
	micromamba, err := exec.LookPath("micromamba")
	if err != nil {
		return "", fmt.Errorf("install %s: %w", name, ErrNoMicromamba)
	}
	ctx, cancel := context.WithTimeout(ctx, 15*time.Minute)
	defer cancel()
	return env.Fill(ctx, func(dir string) error {
		Progress("Installing %s into %s (first run only)", strings.Join(packages, ", "), dir)
		args := append([]string{"create", "--yes", "--quiet", "--prefix", dir, "--override-channels", "--channel", "conda-forge"}, packages...)
		if out, err := exec.CommandContext(ctx, micromamba, args...).CombinedOutput(); err != nil {
			return fmt.Errorf("install %s with micromamba: %w\n%s", name, err, out)
		}
		return nil
	})
}
