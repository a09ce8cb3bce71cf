package shim

import (
	"errors"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// refusalWait is how long a process that the shim may not signal is given to end by itself.
	refusalWait = time.Second
	// pipeDrainWait bounds the wait for the log driver to read a run's last output.
	pipeDrainWait = time.Second
)

// killAll ends all of the container's processes, as the end of a container would, and reports whether they are gone.
// Without CAP_KILL the shim cannot signal one that has changed its user, as under sudo.
func (c *children) killAll() (gone bool) {
	began := time.Now()
	pollUntil(killWait, func() bool {
		// The lock holds the reaper off, so that no child's number can pass to another process.
		c.mu.Lock()
		defer c.mu.Unlock()
		if gone = errors.Is(unix.Waitid(unix.P_ALL, 0, nil, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil), unix.ECHILD); gone {
			return true
		}
		if os.Getpid() == 1 {
			_ = syscall.Kill(-1, syscall.SIGKILL)
		}
		// The shim is a subreaper, so each round brings it the children of the last, in a shared process namespace too.
		var refused bool
		for pid := range processesWith(statParent, os.Getpid()) {
			refused = errors.Is(syscall.Kill(pid, syscall.SIGKILL), syscall.EPERM) || refused
		}
		return refused && time.Since(began) > refusalWait
	})
	return gone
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
