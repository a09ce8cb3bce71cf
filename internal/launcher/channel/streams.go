package channel

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net"
)

// A stream has a connection to itself. After Open comes one request message, and then
// only frames. The task's last is FrameEnd. The node closes first, which ends the work.
const (
	// KindExec runs a command. Its request is an Exec.
	KindExec = "exec"
	// KindAttach joins the streams of a container's own program. Its request is an Exec with Attach set.
	KindAttach = "attach"
	// KindForward connects to a port on the task's loopback. Its request is a Forward.
	KindForward = "forward"
)

// Limits of a stream.
const (
	// MaxRequest is above the megabyte that a URL may have, in base64.
	MaxRequest = 4 << 20
	MaxFrame   = 16 << 10
	// InputWindow is how many input frames may await their FrameCredit. The task can
	// always hold that many, so it sees a resize or a close behind input that nobody reads.
	InputWindow = 4
)

// Exec asks for a command to be run in a container, or for the streams of its program.
type Exec struct {
	Container string `json:"container"`
	// Argv is bytes, since JSON would alter an argument that is not UTF-8.
	Argv [][]byte `json:"argv"`
	// Terminal, if set, asks for one of this size. All output is then FrameOutput.
	Terminal *Size `json:"terminal,omitempty"`
	// Attach is set in place of Argv and Terminal.
	Attach *Attach `json:"attach,omitempty"`
}

// Attach says which of the program's streams a client wants. Its End has no Code: that is in the pod's status.
type Attach struct {
	Input  bool `json:"input,omitempty"`
	Output bool `json:"output,omitempty"`
}

// Size is a terminal's, in characters.
type Size struct {
	Width  uint16 `json:"width"`
	Height uint16 `json:"height"`
}

// Forward asks for a TCP connection.
type Forward struct {
	Port int32 `json:"port"`
}

// End is how a stream ended.
type End struct {
	// Refusal says why the request was not served, or not to its end.
	Refusal string `json:"refusal,omitempty"`
	Code    int32  `json:"code,omitempty"`
	// Message says why a command could not run, with Code 126 or 127.
	Message string `json:"message,omitempty"`
}

// FrameType is a frame's first byte. Two bytes of length follow, and then the payload.
type FrameType byte

// The frames. An empty FrameInput or FrameOutput ends that direction alone.
const (
	FrameInput  FrameType = 1 // to the task
	FrameResize FrameType = 2 // to the task: a Size in JSON
	FrameOutput FrameType = 3
	FrameErrors FrameType = 4 // standard error
	FrameCredit FrameType = 5 // one FrameInput has been dealt with
	FrameEnd    FrameType = 6 // an End in JSON
)

const frameHeader = 3

// Stream is either end of a stream. Any goroutine may send, and one may receive.
type Stream struct {
	conn    net.Conn
	unacked chan struct{}
}

// NewStream takes a connection on which the request has already been sent or read.
func NewStream(conn net.Conn) *Stream {
	return &Stream{conn, make(chan struct{}, InputWindow)}
}

// Send writes one frame, and blocks while the other end is not reading.
func (s *Stream) Send(kind FrameType, payload []byte) error {
	if len(payload) > MaxFrame {
		return frameTooLarge(len(payload))
	}
	frame := append(make([]byte, 0, frameHeader+len(payload)), byte(kind))
	_, err := s.conn.Write(append(binary.BigEndian.AppendUint16(frame, uint16(len(payload))), payload...))
	return err
}

func frameTooLarge(size int) error {
	return fmt.Errorf("a frame of %d bytes is over the limit of %d", size, MaxFrame)
}

// SendJSON sends a Size or an End.
func (s *Stream) SendJSON(kind FrameType, value any) error {
	payload, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return s.Send(kind, payload)
}

// SendInput waits for room in the window, which Receive makes.
func (s *Stream) SendInput(ctx context.Context, data []byte) error {
	select {
	case s.unacked <- struct{}{}:
		return s.Send(FrameInput, data)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Receive returns the next frame. Callers ignore the types that they do not know.
func (s *Stream) Receive() (FrameType, []byte, error) {
	var header [frameHeader]byte
	if _, err := io.ReadFull(s.conn, header[:]); err != nil {
		return 0, nil, err
	}
	kind, size := FrameType(header[0]), int(binary.BigEndian.Uint16(header[1:]))
	if size > MaxFrame {
		return 0, nil, frameTooLarge(size)
	}
	if kind == FrameCredit {
		select {
		case <-s.unacked:
		default:
		}
	}
	payload := make([]byte, size)
	_, err := io.ReadFull(s.conn, payload)
	return kind, payload, err
}

// SendAll sends what it reads, until either side ends. It returns nil at the end of from.
func (s *Stream) SendAll(kind FrameType, from io.Reader) error {
	for buffer := make([]byte, MaxFrame); ; {
		n, err := from.Read(buffer)
		if n > 0 {
			if err := s.Send(kind, buffer[:n]); err != nil {
				return err
			}
		}
		if err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// Sink is where the task puts what the node sends.
type Sink struct {
	// Input that cannot be written is dropped. A write may outlast Serve, and the caller must bound that.
	Input    io.Writer
	EndInput func()
	Resize   func(Size)
}

// Serve is the task's receiving side. It returns when the node closes, or oversteps its window.
// The input that has arrived by then is still written, after which drained closes.
func (s *Stream) Serve(sink Sink) (drained <-chan struct{}) {
	queue, done := make(chan []byte, InputWindow), make(chan struct{})
	defer close(queue)
	go func() {
		defer close(done)
		for data := range queue {
			if len(data) == 0 {
				sink.EndInput()
			} else {
				_, _ = sink.Input.Write(data)
			}
			_ = s.Send(FrameCredit, nil)
		}
	}()
	for {
		kind, payload, err := s.Receive()
		var size Size
		switch {
		case err != nil, kind == FrameInput && len(queue) == cap(queue):
			return done
		case kind == FrameInput:
			queue <- payload
		case kind == FrameResize && sink.Resize != nil && json.Unmarshal(payload, &size) == nil:
			sink.Resize(size)
		}
	}
}
