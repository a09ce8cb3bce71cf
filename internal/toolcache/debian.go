package toolcache

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// ExtractDeb puts the files of a Debian package under dir.
func ExtractDeb(ctx context.Context, dir, name string) error {
	if _, err := exec.LookPath("apt-get"); err != nil {
		return err
	}
	work := filepath.Join(dir, "work")
	lists := filepath.Join(work, "lists")
	if err := os.MkdirAll(filepath.Join(lists, "partial"), 0o755); err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(work) }()
	run := func(program string, args ...string) error {
		cmd := exec.CommandContext(ctx, program, args...)
		cmd.Dir, cmd.WaitDelay = work, 5*time.Second
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%s %s: %w\n%s", program, args[0], err, out)
		}
		return nil
	}
	if run("apt-get", "download", name, "-o", "Acquire::Retries=0") != nil {
		// The system's lists are missing or stale, and are not ours to change.
		for _, args := range [][]string{{"update"}, {"download", name}} {
			if err := run("apt-get", append(args, "-o", "Dir::State::Lists="+lists, "-o", "Dir::Cache="+work)...); err != nil {
				return err
			}
		}
	}
	entries, err := os.ReadDir(work)
	if err != nil {
		return err
	}
	for _, e := range entries {
		if strings.HasSuffix(e.Name(), ".deb") {
			return run("dpkg", "-x", e.Name(), dir)
		}
	}
	return fmt.Errorf("apt-get downloaded no package for %s", name)
}
