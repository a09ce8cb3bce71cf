package proxy

import (
	"cmp"
	"errors"
	"sync"

	"golang.org/x/sys/unix"
)

// pipeSize keeps all pipes to a quarter of the allowance that the agent shares with every other process of its user.
const pipeSize = 1 << 20

// pipes are lent for one burst of data. When all are out, data is copied through a buffer.
var pipes struct {
	sync.Mutex
	idle [][2]int
	open int
}

func borrowPipe() (pipe [2]int, ok bool) {
	pipes.Lock()
	defer pipes.Unlock()
	if last := len(pipes.idle) - 1; last >= 0 {
		pipe, pipes.idle = pipes.idle[last], pipes.idle[:last]
		return pipe, true
	}
	if pipes.open == maxPipes || unix.Pipe2(pipe[:], unix.O_CLOEXEC|unix.O_NONBLOCK) != nil {
		return pipe, false
	}
	// A smaller pipe is only slower.
	_, _ = unix.FcntlInt(uintptr(pipe[0]), unix.F_SETPIPE_SZ, pipeSize)
	pipes.open++
	return pipe, true
}

func returnPipe(pipe [2]int, empty bool) {
	pipes.Lock()
	defer pipes.Unlock()
	if empty {
		pipes.idle = append(pipes.idle, pipe)
		return
	}
	_, _ = unix.Close(pipe[0]), unix.Close(pipe[1])
	pipes.open--
}

// spliceTo moves what has already arrived, without copying it. It leaves waiting and the end of the
// stream to a plain read, since splice also stops at urgent data.
func (e *end) spliceTo(to *end) (readErr, writeErr error) {
	pipe, ok := borrowPipe()
	if !ok {
		return nil, nil
	}
	defer func() { returnPipe(pipe, writeErr == nil) }()
	for writeErr == nil {
		var size int
		var err error
		closed := e.raw.Control(func(fd uintptr) { size, err = splice(int(fd), pipe[1], pipeSize) })
		if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR) {
			return nil, nil
		} else if size <= 0 {
			return cmp.Or(closed, err), nil
		}
		writeErr = to.send(size, func(fd, sent int) (int, error) { return splice(pipe[0], fd, size-sent) })
	}
	return nil, writeErr
}

func splice(from, to, size int) (int, error) {
	n, err := unix.Splice(from, nil, to, nil, size, unix.SPLICE_F_NONBLOCK)
	return int(n), err
}
