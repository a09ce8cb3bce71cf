// Package filelock keeps two processes from using one folder at once. A lock
// ends with its process, so a crash leaves nothing to clean up.
package filelock

import (
	"context"
	"errors"
	"os"
	"syscall"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/pause"
)

// ErrHeld means that someone else has the lock.
var ErrHeld = errors.New("locked by another process")

// Try takes the lock at path, or returns ErrHeld.
func Try(path string) (release func(), err error) {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	release = func() { _ = file.Close() }
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		release()
		if errors.Is(err, syscall.EWOULDBLOCK) {
			return nil, ErrHeld
		}
		return nil, &os.PathError{Op: "lock", Path: path, Err: err}
	}
	return release, nil
}

// Wait takes the lock at path as soon as it is free.
func Wait(ctx context.Context, path string) (release func(), err error) {
	for {
		if release, err := Try(path); !errors.Is(err, ErrHeld) {
			return release, err
		}
		if err := pause.For(ctx, 100*time.Millisecond); err != nil {
			return nil, err
		}
	}
}
