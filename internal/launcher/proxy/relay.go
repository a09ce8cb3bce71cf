package proxy

import (
	"cmp"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	bufferSize = 16 << 10
	// lastWords is how long one side has to take what the other sent before it broke the connection.
	lastWords = 2 * time.Second
)

var streamBuffers = newBuffers(bufferSize)

// end is the proxy's connection to one side.
type end struct {
	*net.TCPConn
	raw syscall.RawConn
	// The kernel reports a reset only once. If a write gets that report, broken keeps it for the reader.
	mu     sync.Mutex
	broken error
}

// relay starts to copy both ways, and calls done once both connections are closed.
// Unlike io.Copy, it holds no buffer or pipe while a connection is idle.
func relay(client, server *net.TCPConn, done func()) {
	a, b := &end{TCPConn: client}, &end{TCPConn: server}
	// This fails only for a nil connection.
	a.raw, _ = client.SyscallConn()
	b.raw, _ = server.SyscallConn()
	finish := sync.OnceFunc(func() {
		_, _ = client.Close(), server.Close()
		done()
	})
	var ended atomic.Int32
	run := func(from, to *end) {
		readErr, writeErr := from.copyTo(to)
		switch {
		case errors.Is(readErr, io.EOF):
			_ = to.CloseWrite()
			if ended.Add(1) == 1 {
				from.awaitFault()
			}
		case readErr != nil, errors.Is(writeErr, os.ErrDeadlineExceeded):
			_ = to.SetLinger(0)
		default:
			// The other direction may still have something to deliver.
			if ended.Add(1) == 1 {
				_ = from.SetWriteDeadline(time.Now().Add(lastWords))
				return
			}
			if to.fault() != nil {
				_ = from.SetLinger(0)
			}
		}
		finish()
	}
	go run(a, b)
	go run(b, a)
}

// copyTo returns one error, which is io.EOF for a clean end.
func (e *end) copyTo(to *end) (readErr, writeErr error) {
	for writeErr == nil {
		buffer, n, err := streamBuffers.read(e.raw, syscall.Read)
		if err != nil {
			return err, nil
		}
		if n == 0 {
			streamBuffers.Put(buffer)
			return cmp.Or(e.fault(), io.EOF), nil
		}
		writeErr = to.send(n, func(fd, sent int) (int, error) { return syscall.Write(fd, (*buffer)[sent:n]) })
		streamBuffers.Put(buffer)
		if n == bufferSize && writeErr == nil {
			if readErr, writeErr = e.spliceTo(to); readErr != nil {
				return readErr, nil
			}
		}
	}
	return nil, writeErr
}

// send calls write until it has taken size bytes.
func (e *end) send(size int, write func(fd, sent int) (int, error)) error {
	var sent int
	var failure error
	err := e.raw.Write(func(fd uintptr) bool {
		e.mu.Lock()
		defer e.mu.Unlock()
		for sent < size && failure == nil {
			switch n, err := write(int(fd), sent); {
			case err == nil:
				sent += n
			case errors.Is(err, syscall.EAGAIN):
				return false
			case !errors.Is(err, syscall.EINTR):
				failure = err
			}
		}
		// EPIPE follows a clean end, or a report that the reader has had.
		if failure != nil && !errors.Is(failure, syscall.EPIPE) {
			e.broken = failure
		}
		return true
	})
	return cmp.Or(err, failure)
}

func (e *end) fault() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.broken
}

// awaitFault watches a side that has no more to say, until it is closed or proves to have gone.
func (e *end) awaitFault() {
	_ = e.raw.Read(func(fd uintptr) bool {
		code, err := syscall.GetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_ERROR)
		return code != 0 || err != nil
	})
}
