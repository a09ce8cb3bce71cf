package proxy

import (
	"cmp"
	"errors"
	"sync"
	"syscall"
)

// buffers are lent only once there is something to read, so that an idle socket holds none.
type buffers struct{ sync.Pool }

func newBuffers(size int) *buffers {
	return &buffers{sync.Pool{New: func() any { return new(make([]byte, size)) }}}
}

// read waits for data. Unless it fails, the caller must Put the buffer back.
func (b *buffers) read(socket syscall.RawConn, read func(fd int, buffer []byte) (int, error)) (buffer *[]byte, n int, err error) {
	closed := socket.Read(func(fd uintptr) bool {
		buffer = b.Get().(*[]byte)
		for err = syscall.EINTR; errors.Is(err, syscall.EINTR); {
			n, err = read(int(fd), *buffer)
		}
		if err != nil {
			b.Put(buffer)
		}
		return !errors.Is(err, syscall.EAGAIN)
	})
	return buffer, n, cmp.Or(closed, err)
}
