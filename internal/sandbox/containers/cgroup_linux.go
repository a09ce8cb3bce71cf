package containers

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	cgroupMount  = "/sys/fs/cgroup"
	cgroupPrefix = "fargate-sandbox-"
)

// cgroupVersion names what differs between the kernel's two interfaces.
type cgroupVersion struct {
	// controller marks the hierarchy's line in /proc/self/cgroup.
	controller, mount string
	limit, events     string
	// noSwap is set to 0, since a task has no swap.
	noSwap string
}

var cgroupVersions = []cgroupVersion{
	{"memory", cgroupMount + "/memory", "memory.limit_in_bytes", "memory.oom_control", "memory.swappiness"},
	{"", cgroupMount, "memory.max", "memory.events", "memory.swap.max"},
}

// cgroups makes memory cgroups below the process's own.
type cgroups struct {
	cgroupVersion
	parent string
}

// findCgroups returns nil where no memory cgroup can be made. Version 2 gives one only
// below a cgroup that already hands the controller on.
func findCgroups() *cgroups {
	for _, version := range cgroupVersions {
		for line := range strings.Lines(readText("/proc/self/cgroup")) {
			fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
			if len(fields) < 3 || !slices.Contains(strings.Split(fields[1], ","), version.controller) {
				continue
			}
			// Inside a container, the mount may show the process's own cgroup as its root.
			for _, dir := range []string{filepath.Join(version.mount, fields[2]), version.mount} {
				if found := (&cgroups{version, dir}); found.usable() {
					return found
				}
			}
		}
	}
	return nil
}

func (c *cgroups) usable() bool {
	if !slices.Contains(strings.Fields(readText(c.parent+"/cgroup.procs")), strconv.Itoa(os.Getpid())) {
		return false
	}
	trial, err := c.create(1 << 30)
	if err != nil {
		return false
	}
	defer trial.remove()
	_, counted := trial.oomKills()
	return counted
}

// removeAbandoned removes what a killed sandbox left. A cgroup in use is locked, or is too new to be locked yet.
func (c *cgroups) removeAbandoned(madeBefore time.Time) {
	entries, _ := os.ReadDir(c.parent)
	for _, entry := range entries {
		if info, err := entry.Info(); err != nil || !strings.HasPrefix(entry.Name(), cgroupPrefix) || !info.ModTime().Before(madeBefore) {
			continue
		}
		if abandoned, err := c.lock(filepath.Join(c.parent, entry.Name())); err == nil {
			abandoned.remove()
		}
	}
}

// cgroup bounds one container's memory.
type cgroup struct {
	cgroupVersion
	dir *os.File
}

func (c *cgroups) create(limitBytes int64) (*cgroup, error) {
	path, err := os.MkdirTemp(c.parent, cgroupPrefix)
	if err != nil {
		return nil, err
	}
	g, err := c.lock(path)
	if err != nil {
		return nil, errors.Join(err, os.Remove(path))
	}
	// Any user of the container may read it.
	if err := errors.Join(g.dir.Chmod(0o755), g.set(g.limit, limitBytes)); err != nil {
		g.remove()
		return nil, fmt.Errorf("set up a cgroup: %w", err)
	}
	_ = g.set(g.noSwap, 0) // absent from a kernel without swap
	return g, nil
}

func (c *cgroups) lock(path string) (*cgroup, error) {
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	return &cgroup{c.cgroupVersion, dir}, nil
}

func (g *cgroup) file(name string) string { return filepath.Join(g.dir.Name(), name) }

func (g *cgroup) set(name string, value int64) error {
	return os.WriteFile(g.file(name), strconv.AppendInt(nil, value, 10), 0o600)
}

func (g *cgroup) oomKills() (count int, counted bool) {
	for line := range strings.Lines(readText(g.file(g.events))) {
		if text, found := strings.CutPrefix(line, "oom_kill "); found {
			return number(strings.TrimSpace(text))
		}
	}
	return 0, false
}

// remove waits a little for killed processes to leave.
func (g *cgroup) remove() {
	for range 100 {
		if !errors.Is(unix.Rmdir(g.dir.Name()), unix.EBUSY) {
			break
		}
		time.Sleep(10 * time.Millisecond)
	}
	_ = g.dir.Close()
}
