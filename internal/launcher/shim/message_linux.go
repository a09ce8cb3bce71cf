package shim

import (
	"cmp"
	"io"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/local"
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

func openLogs(keepTail bool) (*logs, error) {
	l := &logs{stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr, tail: tail{limit: maxTailBytes}}
	if !keepTail {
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

func clearMessage(root local.Root, c *channel.Container) {
	if c.MessagePath != "" {
		_ = os.Truncate(root.Path(c.MessagePath), 0)
	}
}

func terminationMessage(root local.Root, c *channel.Container, code int32, logTail string) string {
	var message string
	if c.MessagePath != "" {
		message = readEnd(root.Path(c.MessagePath), channel.MaxTerminationMessage)
	}
	if message == "" && code != 0 {
		message = logTail
	}
	return channel.Clip(message, cmp.Or(max(c.MessageLimit, 0), channel.MaxTerminationMessage))
}

// readEnd returns the end of a regular file. A pipe in its place cannot hold it up.
func readEnd(path string, limit int64) string {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return ""
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return ""
	}
	data, _ := io.ReadAll(io.NewSectionReader(file, max(0, info.Size()-limit), limit))
	return string(data)
}

// readOOMKills returns the count of out-of-memory kills in the container's cgroup (v2 or v1), or 0 where it cannot be read.
func readOOMKills(root local.Root) int {
	for _, path := range []string{"/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"} {
		data, _ := os.ReadFile(root.Path(path))
		for line := range strings.Lines(string(data)) {
			if count, found := strings.CutPrefix(line, "oom_kill "); found {
				n, _ := strconv.Atoi(strings.TrimSpace(count))
				return n
			}
		}
	}
	return 0
}
