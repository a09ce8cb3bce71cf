package streams

import (
	"bufio"
	"bytes"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	frames "github.com/moby/spdystream/spdy"
)

// frameRules say which of a client's SPDY frames a handler will take.
type frameRules interface {
	// open may change the stream's headers.
	open(*frames.SynStreamFrame) bool
	// data is asked only about a frame that carries some.
	data(*frames.DataFrame) bool
	// full reports that open will pass no more.
	full() bool
	// vital reports that a client resets this stream only as it leaves.
	vital(frames.StreamId) bool
}

// gate stands between a client and one of virtual-kubelet's handlers. Those hold a goroutine for
// good over any stream or data that they did not expect, so it gives them only what its rules pass.
type gate struct {
	// ResponseWriter is the client's own, or a tunnel through it.
	http.ResponseWriter
	client *client
	rules  frameRules
	// endDelay is how long after the client's end the handler learns of it.
	endDelay time.Duration

	out frameSink

	reading sync.Mutex
	decoder *frames.Framer
	// encoder writes the frames that pass into passed. The client's bytes
	// would not do: each header's compression builds on all before it.
	encoder *frames.Framer
	passed  bytes.Buffer
	nextID  frames.StreamId

	resetting sync.Mutex
	// resets are for the handler, ahead of the client's next frame.
	resets []frames.Frame
}

// Hijack implements http.Hijacker.
func (g *gate) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(g.ResponseWriter).Hijack()
	if err != nil {
		return nil, nil, err
	}
	if g.decoder, err = frames.NewFramer(nil, buffered); err != nil {
		return nil, nil, err
	}
	if g.encoder, err = frames.NewFramer(&g.passed, nil); err != nil {
		return nil, nil, err
	}
	g.out.conn, g.out.unanswered = conn, map[frames.StreamId]bool{}
	conn = &handlerConn{Conn: conn, out: &g.out}
	return conn, bufio.NewReadWriter(bufio.NewReader(g), bufio.NewWriter(conn)), nil
}

func (g *gate) Read(p []byte) (int, error) {
	g.reading.Lock()
	defer g.reading.Unlock()
	for g.passed.Len() == 0 {
		if !g.passNext() {
			g.passed.Reset()
			g.client.hangUp()
			time.Sleep(g.endDelay)
			return 0, io.EOF
		}
	}
	return g.passed.Read(p)
}

// passNext takes one frame from the client, and reports whether the connection goes on.
func (g *gate) passNext() bool {
	frame, err := g.decoder.ReadFrame()
	if err != nil || g.leaving(frame) {
		return false
	}
	admitted := g.admit(frame)
	g.resetting.Lock()
	pass := g.resets
	g.resets = nil
	g.resetting.Unlock()
	if admitted {
		pass = append(pass, frame)
	}
	for _, frame := range pass {
		if g.encoder.WriteFrame(frame) != nil {
			return false
		}
	}
	if _, opening := frame.(*frames.SynStreamFrame); opening && g.rules.full() {
		// A new encoder frees the compressor, which is half of a call's memory.
		g.encoder, err = frames.NewFramer(&g.passed, nil)
	}
	return err == nil
}

func (g *gate) leaving(frame frames.Frame) bool {
	if reset, ok := frame.(*frames.RstStreamFrame); ok {
		return g.rules.vital(reset.StreamId)
	}
	_, goAway := frame.(*frames.GoAwayFrame)
	return goAway
}

func (g *gate) admit(frame frames.Frame) bool {
	switch frame := frame.(type) {
	case *frames.SynStreamFrame:
		// The handler would ignore a stream out of order, which the rules then must not count.
		if frame.StreamId >= g.nextID && g.rules.open(frame) {
			g.nextID = frame.StreamId + 2
			g.out.opened(frame.StreamId)
			return true
		}
		g.out.send(&frames.RstStreamFrame{StreamId: frame.StreamId, Status: frames.RefusedStream})
	case *frames.DataFrame:
		return len(frame.Data) == 0 || g.rules.data(frame)
	case *frames.RstStreamFrame, *frames.PingFrame:
		return true
	}
	return false
}

// reset ends a stream that was admitted, for both client and handler.
func (g *gate) reset(id frames.StreamId) {
	g.resetting.Lock()
	g.resets = append(g.resets, resetFrame(id))
	g.resetting.Unlock()
	g.out.reset(id)
}

// awaitClose reads in the handler's place until the client has gone. See client.awaitClose.
func (g *gate) awaitClose() { discard(g) }
