package toolcache

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// ExtractDeb puts the files of a Debian package under dir.
func ExtractDeb(ctx context.Context, dir, name string) error {
	work := filepath.Join(dir, "work")
	defer func() { _ = os.RemoveAll(work) }()
	debs, err := aptGet(ctx, work, "download", name)
	if err != nil {
		return err
	}
	return runIn(ctx, work, "dpkg", "-x", debs[0], dir)
}

// DownloadDebs fetches Debian packages, and all that they depend on, into the absolute path work,
// and returns their files. apt is told that nothing is installed, so the host's packages do not count.
func DownloadDebs(ctx context.Context, work string, names ...string) ([]string, error) {
	return aptGet(ctx, work, slices.Concat([]string{
		"install", "--download-only", "--yes", "--no-install-recommends",
		"-o", "Dir::State::Status=" + os.DevNull,
		"-o", "Dir::State::Extended_States=" + filepath.Join(work, "extended_states"),
		"-o", "Dir::Cache=" + work,
		"-o", "Dir::Cache::Archives=" + work,
		"-o", "Debug::NoLocking=true",
	}, names)...)
}

// aptGet runs a command that leaves packages in work, and returns their files.
func aptGet(ctx context.Context, work string, args ...string) (debs []string, err error) {
	if _, err := exec.LookPath("apt-get"); err != nil {
		return nil, err
	}
	lists := filepath.Join(work, "lists")
	for _, dir := range []string{work, lists} {
		if err := os.MkdirAll(filepath.Join(dir, "partial"), 0o755); err != nil {
			return nil, err
		}
	}
	if runIn(ctx, work, "apt-get", slices.Concat(args, []string{"-o", "Acquire::Retries=0"})...) != nil {
		// The system's lists are missing or stale, and are not ours to change.
		private := []string{"-o", "Dir::State::Lists=" + lists, "-o", "Dir::Cache=" + work}
		for _, args := range [][]string{{"update"}, args} {
			if err := runIn(ctx, work, "apt-get", slices.Concat(args, private)...); err != nil {
				return nil, err
			}
		}
	}
	entries, err := os.ReadDir(work)
	if err != nil {
		return nil, err
	}
	for _, e := range entries {
		if strings.HasSuffix(e.Name(), ".deb") {
			debs = append(debs, filepath.Join(work, e.Name()))
		}
	}
	if len(debs) == 0 {
		return nil, fmt.Errorf("apt-get %s downloaded no package", strings.Join(args, " "))
	}
	return debs, nil
}

func runIn(ctx context.Context, dir, program string, args ...string) error {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.WaitDelay = dir, 5*time.Second
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s %s: %w\n%s", program, args[0], err, out)
	}
	return nil
}
