package shim

import (
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

const (
	maxTailBytes = 2048
	maxTailLines = 80
	logDrainWait = 2 * time.Second
)

// tail keeps the end of what is written to it.
type tail struct {
	limit int
	mu    sync.Mutex
	data  []byte
}

func (t *tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.data = append(t.data, p[max(0, len(p)-t.limit):]...)
	t.data = t.data[max(0, len(t.data)-t.limit):]
	return len(p), nil
}

func (t *tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return string(t.data)
}

// logs are the process's standard streams. They are the shim's own, or pipes if the log's end may become the termination message.
type logs struct {
	stdin, stdout, stderr *os.File
	tail                  tail
	pipes                 []*os.File
	copying               sync.WaitGroup
}

func openLogs(c *channel.Container) (*logs, error) {
	l := &logs{stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr, tail: tail{limit: maxTailBytes}}
	if !c.MessageFromLogs {
		return l, nil
	}
	for _, stream := range []**os.File{&l.stdout, &l.stderr} {
		reader, writer, err := os.Pipe()
		if err != nil {
			return l, err
		}
		log := *stream
		*stream, l.pipes = writer, append(l.pipes, writer)
		l.copying.Go(func() {
			defer reader.Close()
			_, _ = io.Copy(io.MultiWriter(&l.tail, log), reader)
		})
	}
	return l, nil
}

// start runs the container's program on these streams.
func (l *logs) start(children *children, argv []string) (*child, error) {
	return children.start(argv, l.stdin, l.stdout, l.stderr)
}

// finish passes on the last of the output, and returns its last lines.
func (l *logs) finish() string {
	for _, pipe := range l.pipes {
		_ = pipe.Close()
	}
	waitAtMost(&l.copying, logDrainWait)
	lines := strings.SplitAfter(l.tail.String(), "\n")
	if lines[len(lines)-1] == "" {
		lines = lines[:len(lines)-1]
	}
	return strings.Join(lines[max(0, len(lines)-maxTailLines):], "")
}
