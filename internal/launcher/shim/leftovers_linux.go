package shim

import (
	"errors"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// pipeDrainWait bounds the wait for the log driver to read a run's last output.
const pipeDrainWait = time.Second

// killAll ends all of the container's processes, as the end of a container would, and reports whether they are gone.
func (c *children) killAll() bool {
	return pollUntil(killWait, func() bool {
		// The lock holds the reaper off, so that no child's number can pass to another process.
		c.mu.Lock()
		defer c.mu.Unlock()
		if errors.Is(unix.Waitid(unix.P_ALL, 0, nil, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil), unix.ECHILD) {
			return true
		}
		if os.Getpid() == 1 {
			_ = syscall.Kill(-1, syscall.SIGKILL)
			return false
		}
		// The process namespace is shared. The shim is a subreaper, so each round brings it the children of the last.
		for _, pid := range childrenOf(os.Getpid()) {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
		return false
	})
}

func childrenOf(parent int) (pids []int) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		stat, _ := os.ReadFile("/proc/" + entry.Name() + "/stat")
		// The name may hold anything. After it come the state and the parent.
		fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
		if len(fields) > 1 && fields[1] == strconv.Itoa(parent) {
			pids = append(pids, pid)
		}
	}
	return pids
}

// awaitLogDriver waits until the shim's output has been read, since that is when a line is given its time.
func awaitLogDriver() {
	unread := func(fd int) bool {
		var info unix.Stat_t
		if unix.Fstat(fd, &info) != nil || info.Mode&unix.S_IFMT != unix.S_IFIFO {
			return false
		}
		// TIOCINQ is FIONREAD.
		count, err := unix.IoctlGetUint32(fd, unix.TIOCINQ)
		return err == nil && count > 0
	}
	pollUntil(pipeDrainWait, func() bool { return !unread(unix.Stdout) && !unread(unix.Stderr) })
}

func pollUntil(limit time.Duration, done func() bool) bool {
	const maxPause = 50 * time.Millisecond
	deadline := time.Now().Add(limit)
	for pause := time.Millisecond; !done(); pause = min(2*pause, maxPause) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}
