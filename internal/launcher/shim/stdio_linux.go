package shim

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

const (
	// lateOutput is how long a process's background processes may still write after it has exited.
	lateOutput = time.Second
	// maxBuffered is the most that a pipe can be made to hold without privilege.
	maxBuffered = 1 << 20
	endOfText   = "\x04"
)

// stdio is a process's three streams: pipes, or one terminal.
type stdio struct {
	child    [3]*os.File
	input    *os.File
	outputs  map[channel.FrameType]*os.File
	terminal bool
}

func openStdio(terminal *channel.Size) (*stdio, error) {
	if terminal != nil {
		master, slave, err := openTerminal()
		if err != nil {
			return nil, fmt.Errorf("open a terminal in the container: %w", err)
		}
		s := &stdio{[3]*os.File{slave, slave, slave}, master, map[channel.FrameType]*os.File{channel.FrameOutput: master}, true}
		s.resize(*terminal)
		return s, nil
	}
	s := &stdio{outputs: map[channel.FrameType]*os.File{}}
	var errs [3]error
	s.child[0], s.input, errs[0] = os.Pipe()
	s.outputs[channel.FrameOutput], s.child[1], errs[1] = os.Pipe()
	s.outputs[channel.FrameErrors], s.child[2], errs[2] = os.Pipe()
	if err := errors.Join(errs[:]...); err != nil {
		s.closeChildEnds()
		s.close()
		return nil, fmt.Errorf("open pipes in the container: %w", err)
	}
	return s, nil
}

func openTerminal() (master, slave *os.File, err error) {
	fd, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil, err
	}
	number, err := unix.IoctlGetUint32(fd, unix.TIOCGPTN)
	if err = errors.Join(err, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0)); err == nil {
		slave, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	}
	if err != nil {
		_ = unix.Close(fd)
		return nil, nil, err
	}
	return os.NewFile(uintptr(fd), "terminal"), slave, nil
}

func (s *stdio) closeChildEnds() {
	for _, file := range s.child {
		_ = file.Close()
	}
}

func (s *stdio) close() {
	_ = s.input.Close()
	for _, file := range s.outputs {
		_ = file.Close()
	}
}

func (s *stdio) sink() channel.Sink {
	if !s.terminal {
		return channel.Sink{Input: s.input, EndInput: func() { _ = s.input.Close() }}
	}
	// A terminal cannot be half closed, so the end of input is typed as Ctrl-D.
	return channel.Sink{Input: s.input, EndInput: func() { _, _ = s.input.WriteString(endOfText) }, Resize: s.resize}
}

func (s *stdio) resize(size channel.Size) {
	withDescriptor(s.input, func(fd int) {
		_ = unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Col: size.Width, Row: size.Height})
	})
}

// withDescriptor stands in for Fd, which would make the file blocking.
func withDescriptor(file *os.File, use func(fd int)) {
	if raw, err := file.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { use(int(fd)) })
	}
}

// sendOutput passes output on. Call finish once the process has exited: it returns when
// all that the process wrote has been sent, however slow sendAll is.
func (s *stdio) sendOutput(sendAll func(channel.FrameType, io.Reader) error) (finish func()) {
	var sending sync.WaitGroup
	for kind, file := range s.outputs {
		sending.Go(func() {
			if errors.Is(sendAll(kind, file), os.ErrDeadlineExceeded) {
				_ = sendAll(kind, io.LimitReader(buffered{file}, maxBuffered))
			}
		})
	}
	return func() {
		for _, file := range s.outputs {
			_ = file.SetReadDeadline(time.Now().Add(lateOutput))
		}
		sending.Wait()
	}
}

// buffered reads what a file holds already, and never waits.
type buffered struct{ file *os.File }

func (b buffered) Read(p []byte) (n int, err error) {
	withDescriptor(b.file, func(fd int) { n, _ = unix.Read(fd, p) })
	if n <= 0 {
		return 0, io.EOF
	}
	return n, nil
}
