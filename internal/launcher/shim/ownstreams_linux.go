package shim

import (
	"fmt"
	"os"
	"runtime/debug"
	"sync"

	"golang.org/x/sys/unix"
)

// ownStreams are copies of the standard streams that ECS gave the shim.
type ownStreams struct {
	descriptors    [3]int
	stdout, stderr *os.File
	terminal       bool
}

var keepOwnStreams = sync.OnceValues(func() (*ownStreams, error) {
	own := &ownStreams{}
	for fd := range own.descriptors {
		var err error
		if own.descriptors[fd], err = unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0); err != nil {
			return nil, fmt.Errorf("keep the container's log open: %w", err)
		}
	}
	own.stdout, own.stderr = os.NewFile(uintptr(own.descriptors[1]), "stdout"), os.NewFile(uintptr(own.descriptors[2]), "stderr")
	_, err := unix.IoctlGetTermios(unix.Stdout, unix.TCGETS)
	own.terminal = err == nil
	return own, nil
})

// replace makes the program's streams the shim's too, since programs take /proc/1/fd/1 for the
// container's output. What they write there then keeps its order, and reaches attached clients.
func (o *ownStreams) replace(files [3]*os.File) {
	// A shim that crashes can no longer pass its own last words on.
	_ = debug.SetCrashOutput(o.stderr, debug.CrashOptions{})
	for fd, file := range files {
		if from := int(file.Fd()); from != fd {
			_ = unix.Dup3(from, fd, 0)
		}
	}
}

func (o *ownStreams) restore() {
	for fd, from := range o.descriptors {
		_ = unix.Dup3(from, fd, 0)
	}
	_ = debug.SetCrashOutput(nil, debug.CrashOptions{})
}
