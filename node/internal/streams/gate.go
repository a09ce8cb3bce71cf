package streams

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	frames "github.com/moby/spdystream/spdy"
)

// frameRules say which of a client's SPDY frames a handler will take. An error ends the call.
type frameRules interface {
	open(*frames.SynStreamFrame) error
	// data is asked only about a frame that carries some.
	data(*frames.DataFrame) (pass bool, err error)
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

	reading sync.Mutex
	framer  *frames.Framer
	// frame holds the bytes of the latest frame that the handler has yet to read.
	frame   bytes.Buffer
	refused bool
}

// Hijack implements http.Hijacker.
func (g *gate) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(g.ResponseWriter).Hijack()
	if err != nil {
		return nil, nil, err
	}
	conn = &handlerConn{Conn: conn}
	if g.framer, err = frames.NewFramer(conn, io.TeeReader(buffered, &g.frame)); err != nil {
		return nil, nil, err
	}
	return conn, bufio.NewReadWriter(bufio.NewReader(g), bufio.NewWriter(conn)), nil
}

func (g *gate) Read(p []byte) (int, error) {
	g.reading.Lock()
	defer g.reading.Unlock()
	for g.frame.Len() == 0 {
		frame, err := g.framer.ReadFrame()
		if _, leaving := frame.(*frames.GoAwayFrame); err != nil || leaving {
			g.frame.Reset()
			g.client.hangUp()
			time.Sleep(g.endDelay)
			return 0, io.EOF
		}
		if g.refused || !g.admit(frame) {
			g.frame.Reset()
		}
	}
	return g.frame.Read(p)
}

// admit refuses every later frame too after an error, since a dropped header spoils the compression of the rest.
func (g *gate) admit(frame frames.Frame) bool {
	pass, err := true, error(nil)
	switch frame := frame.(type) {
	case *frames.SynStreamFrame:
		if err = g.rules.open(frame); err != nil {
			defer g.write(&frames.RstStreamFrame{StreamId: frame.StreamId, Status: frames.RefusedStream})
		}
	case *frames.DataFrame:
		if len(frame.Data) > 0 {
			pass, err = g.rules.data(frame)
		}
	case *frames.HeadersFrame:
		err = errors.New("the client sent headers in the middle of a stream")
	}
	if g.refused = err != nil; g.refused {
		g.client.cancel(err)
	}
	return pass && !g.refused
}

// write is for when the handler has nothing to say, or the call is lost anyway: frames of both could mix.
func (g *gate) write(frame frames.Frame) { _ = g.framer.WriteFrame(frame) }

// awaitClose reads in the handler's place until the client has gone. See client.awaitClose.
func (g *gate) awaitClose() { discard(g) }

// handlerConn hides failures to write, which end the call anyway: a stream whose
// opening could not be answered would block whoever next writes to it.
type handlerConn struct {
	net.Conn
	writing sync.Mutex
}

func (h *handlerConn) Write(p []byte) (int, error) {
	h.writing.Lock()
	defer h.writing.Unlock()
	_, _ = h.Conn.Write(p)
	return len(p), nil
}

// Close leaves closing to the client. The handler would close as soon as it has written a status.
func (*handlerConn) Close() error { return nil }
