package containers

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ecs/types"
	"golang.org/x/sys/unix"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/localaws"
)

// stdio is a container's standard streams. ECS never writes to the input, and never ends it.
type stdio struct {
	// input is nil unless the container is interactive.
	input, output *os.File
	// terminalSocket is nil unless the container has a terminal. The set-up sends the master through it.
	terminalSocket *os.File

	inputEnd, outputEnd, terminalEnd, master *os.File // the sandbox's
}

func openStdio(p plan) (s *stdio, err error) {
	s = &stdio{}
	// Any user may reopen a pipe, as /dev/stdout or /dev/stdin.
	if s.outputEnd, s.output, err = os.Pipe(); err == nil {
		err = s.output.Chmod(0o666)
	}
	if err == nil && p.Terminal {
		s.terminalEnd, s.terminalSocket, err = socketPair()
	} else if err == nil && p.Interactive {
		if s.input, s.inputEnd, err = os.Pipe(); err == nil {
			err = s.input.Chmod(0o666)
		}
	}
	if err != nil {
		s.close()
	}
	return s, err
}

// socketPair returns our end, which takes deadlines, and a child's.
func socketPair() (ours, theirs *os.File, err error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	_ = unix.SetNonblock(pair[0], true)
	return os.NewFile(uintptr(pair[0]), "set-up"), os.NewFile(uintptr(pair[1]), "set-up"), nil
}

// takeOutput returns what the container writes, once its set-up is over.
func (s *stdio) takeOutput() (output io.ReadCloser, err error) {
	closeAll(s.input, s.output, s.terminalSocket)
	if s.terminalEnd == nil {
		output, s.outputEnd = s.outputEnd, nil // another container may still write to it after this one's end
		return output, nil
	}
	s.master, err = receiveFile(s.terminalEnd)
	return io.NopCloser(s.master), err // closing the master would hang up on the container
}

func (s *stdio) close() {
	closeAll(s.input, s.output, s.terminalSocket, s.inputEnd, s.outputEnd, s.terminalEnd, s.master)
}

func closeAll(files ...*os.File) {
	for _, file := range files {
		_ = file.Close() // nil or closed files refuse harmlessly
	}
}

// receiveFile takes a file that has been sent already.
func receiveFile(socket *os.File) (*os.File, error) {
	rights := make([]byte, unix.CmsgSpace(4))
	_, length, _, _, err := unix.Recvmsg(int(socket.Fd()), make([]byte, 1), rights, unix.MSG_CMSG_CLOEXEC|unix.MSG_DONTWAIT)
	if err != nil {
		return nil, fmt.Errorf("receive the terminal: %w", err)
	}
	if messages, _ := unix.ParseSocketControlMessage(rights[:length]); len(messages) == 1 {
		if fds, _ := unix.ParseUnixRights(&messages[0]); len(fds) == 1 {
			return os.NewFile(uintptr(fds[0]), "terminal"), nil
		}
	}
	return nil, errors.New("the set-up sent no terminal")
}

// connectStdio runs in the container, before it gives up its privileges.
func connectStdio(p plan, id identity) error {
	switch {
	case p.Terminal:
		if err := makeTerminal(id); err != nil {
			return fmt.Errorf("make a terminal: %w", err)
		}
	case !p.Interactive:
		// The inherited input is the host's /dev/null, whose mode root could change.
		null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
		return errors.Join(err, unix.Dup3(null, 0, 0))
	}
	return nil
}

// makeTerminal does as runc does: the terminal is the container's own /dev/pts/0 and its /dev/console,
// belongs to its user, and controls its session.
func makeTerminal(id identity) error {
	const name = "/dev/pts/0" // the first of a new devpts
	unix.CloseOnExec(terminalFD)
	master, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	if err := unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0); err != nil {
		return err
	}
	slave, err := unix.Open(name, unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	if !onlyRootExists() {
		err = unix.Fchown(slave, id.uid, -1)
	}
	return errors.Join(err, bindMount(name, "/dev/console"), unix.IoctlSetInt(slave, unix.TIOCSCTTY, 0),
		unix.Dup3(slave, 0, 0), unix.Dup3(slave, 1, 0), unix.Dup3(slave, 2, 0),
		unix.Sendmsg(terminalFD, []byte{0}, unix.UnixRights(master), nil, 0))
}

func (c *container) copyLogs(output io.ReadCloser) {
	defer close(c.logged)
	defer func() { _ = output.Close() }()
	logs := c.definition.LogConfiguration
	if logs == nil || logs.LogDriver != types.LogDriverAwslogs {
		_, _ = io.Copy(io.Discard, output)
		return
	}
	stream := logs.Options["awslogs-stream-prefix"] + "/" + *c.definition.Name + "/" + c.host.spec.ID
	for reader := bufio.NewReaderSize(output, localaws.MaxLogEventBytes); ; {
		line, err := reader.ReadSlice('\n')
		// CloudWatch Logs takes no empty event.
		if line = bytes.TrimSuffix(line, []byte("\n")); len(line) > 0 {
			c.host.spec.Cloud.AppendLog(logs.Options["awslogs-group"], stream, time.Now(), string(line))
		}
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return
		}
	}
}
