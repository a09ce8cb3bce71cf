package streams

import (
	"bytes"
	"encoding/binary"
	"net"
	"sync"

	frames "github.com/moby/spdystream/spdy"
)

const (
	// A frame's header ends with the length of the rest, in 24 bits.
	frameHeaderSize = 8
	frameLengthMask = 1<<24 - 1
	// answerStart begins a SYN_REPLY, whose stream's ID follows the header.
	answerStart = 1<<31 | frames.Version<<16 | uint32(frames.TypeSynReply)
)

// frameSink takes whole frames for a client, so that the gate's never land inside the handler's.
type frameSink struct {
	writing sync.Mutex
	conn    net.Conn

	mu sync.Mutex
	// unanswered has the streams whose opening the handler has yet to answer, and whether each is to be reset.
	unanswered map[frames.StreamId]bool
}

// write hides a failure, which ends the call anyway: a stream whose
// opening could not be answered would block whoever next writes to it.
func (s *frameSink) write(frame []byte) {
	s.writing.Lock()
	defer s.writing.Unlock()
	if binary.BigEndian.Uint32(frame) == answerStart {
		if id := frames.StreamId(binary.BigEndian.Uint32(frame[frameHeaderSize:])); s.answered(id) {
			frame = append(frame, encodeFrame(resetFrame(id))...)
		}
	}
	_, _ = s.conn.Write(frame)
}

func (s *frameSink) send(frame frames.Frame) {
	if encoded := encodeFrame(frame); len(encoded) > 0 {
		s.write(encoded)
	}
}

func (s *frameSink) opened(id frames.StreamId) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unanswered[id] = false
}

func (s *frameSink) answered(id frames.StreamId) (reset bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer delete(s.unanswered, id)
	return s.unanswered[id]
}

// reset never goes ahead of the stream's answer: kubectl would hang, if it had stopped waiting for one.
func (s *frameSink) reset(id frames.StreamId) {
	s.mu.Lock()
	_, early := s.unanswered[id]
	if early {
		s.unanswered[id] = true
	}
	s.mu.Unlock()
	if !early {
		s.send(resetFrame(id))
	}
}

func resetFrame(id frames.StreamId) frames.Frame {
	return &frames.RstStreamFrame{StreamId: id, Status: frames.Cancel}
}

// encodeFrame is for a frame with no headers, whose compression is the handler's alone.
func encodeFrame(frame frames.Frame) []byte {
	var encoded bytes.Buffer
	if framer, err := frames.NewFramer(&encoded, nil); err != nil || framer.WriteFrame(frame) != nil {
		return nil
	}
	return encoded.Bytes()
}

// handlerConn gathers the pieces in which the handler writes each frame.
type handlerConn struct {
	net.Conn
	out   *frameSink
	frame []byte
}

func (h *handlerConn) Write(p []byte) (int, error) {
	h.frame = append(h.frame, p...)
	if rest := len(h.frame) - frameHeaderSize; rest >= 0 && rest >= int(binary.BigEndian.Uint32(h.frame[4:])&frameLengthMask) {
		h.out.write(h.frame)
		h.frame = h.frame[:0]
	}
	return len(p), nil
}

// Close leaves closing to the client. The handler would close as soon as it has written a status.
func (*handlerConn) Close() error { return nil }
