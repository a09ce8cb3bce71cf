package runlog

import (
	"bytes"
	"io"
	"net"
	"sync"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

// agentPatience is how long an agent that is stuck may hold up a run's output, once.
const agentPatience = 5 * time.Second

// Sender turns a run's output into records for a Log. It gives up for good at the first failure, and the program goes on.
type Sender struct {
	// Stdout and Stderr never fail. Like containerd, each holds a line back until it ends or fills a record.
	Stdout, Stderr io.Writer

	mu sync.Mutex
	// conn is nil once nothing more is sent.
	conn    net.Conn
	streams [2]stream
	record  []byte
}

type stream struct {
	sender *Sender
	held   []byte
}

// NewSender takes a connection whose other end is given to Receive. With nil it sends nothing.
func NewSender(conn net.Conn) *Sender {
	s := &Sender{conn: conn}
	s.streams = [2]stream{{sender: s}, {sender: s}}
	s.Stdout, s.Stderr = &s.streams[0], &s.streams[1]
	return s
}

func (w *stream) Write(p []byte) (int, error) {
	w.sender.mu.Lock()
	defer w.sender.mu.Unlock()
	for rest := p; len(rest) > 0 && w.sender.conn != nil; {
		taken := min(len(rest), channel.MaxLogText-len(w.held))
		w.held, rest = append(w.held, rest[:taken]...), rest[taken:]
		end := bytes.LastIndexByte(w.held, '\n') + 1
		if end == 0 && len(w.held) == channel.MaxLogText {
			end = len(w.held)
		}
		if end > 0 {
			w.sender.send(w.held[:end])
			w.held = append(w.held[:0], w.held[end:]...)
		}
	}
	return len(p), nil
}

func (s *Sender) send(text []byte) {
	if s.conn == nil {
		return
	}
	now := time.Now()
	s.record = channel.AppendLogRecord(s.record[:0], now, text)
	_ = s.conn.SetDeadline(now.Add(agentPatience))
	if _, err := s.conn.Write(s.record); err != nil {
		s.hangUp()
	}
}

func (s *Sender) hangUp() {
	_ = s.conn.Close()
	s.conn = nil
}

// End sends any unfinished lines, and then an empty record, which marks the log as whole.
// It waits for the agent to hang up, so that whoever hears of the run's exit finds all of its log.
func (s *Sender) End() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, w := range s.streams {
		if len(w.held) > 0 {
			s.send(w.held)
		}
	}
	if s.send(nil); s.conn != nil {
		_, _ = io.Copy(io.Discard, s.conn)
		s.hangUp()
	}
}
