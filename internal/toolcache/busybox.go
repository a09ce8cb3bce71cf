package toolcache

import (
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"
)

const busyboxPackage = "busybox-static"

// Busybox returns the path of a statically linked busybox: the one on PATH,
// else Debian's, unpacked into the cache folder without being installed.
func Busybox(ctx context.Context) (string, error) {
	if path, err := exec.LookPath("busybox"); err == nil && isStatic(path) {
		return path, nil
	}
	fetched, err := NewEntry("busybox", busyboxPackage)
	if err != nil {
		return "", err
	}
	path := filepath.Join(fetched.Bin(), "busybox")
	if fetched.complete() {
		return path, nil
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	if _, err := fetched.Fill(ctx, func(dir string) error { return fetchBusybox(ctx, dir, path) }); err != nil {
		return "", fmt.Errorf("no static busybox is on PATH, and Debian's could not be fetched: %w", err)
	}
	return path, nil
}

func fetchBusybox(ctx context.Context, dir, target string) error {
	Progress("Fetching %s into %s (first run only)", busyboxPackage, dir)
	root := filepath.Join(dir, "root")
	defer func() { _ = os.RemoveAll(root) }()
	if err := ExtractDeb(ctx, root, busyboxPackage); err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(target), 0o755); err != nil {
		return err
	}
	for _, folder := range []string{"usr/bin", "bin"} {
		if path := filepath.Join(root, folder, "busybox"); isStatic(path) {
			return os.Rename(path, target)
		}
	}
	return errors.New("the package holds no static busybox")
}

func isStatic(path string) bool {
	f, err := elf.Open(path)
	if err != nil {
		return false
	}
	defer func() { _ = f.Close() }()
	return !slices.ContainsFunc(f.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP })
}
