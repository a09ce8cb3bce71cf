package streams

import (
	"bufio"
	"encoding/binary"
	"io"
	"net"
	"sync"
	"sync/atomic"
)

// A SPDY frame's header ends with the length of what follows, in 24 bits.
const (
	frameHeaderSize = 8
	frameLengthMask = 1<<24 - 1
	controlFrameBit = 0x80
	synStreamType   = 1
)

// streamGate keeps from virtual-kubelet's exec handler the frames that it would never take, each of
// which would hold a goroutine for good: a stream too many, data while a stream is still to be
// opened, and whatever comes after the command. From the first such frame on, it drops them all.
type streamGate struct {
	*client
	dropping atomic.Bool

	reading sync.Mutex
	from    *bufio.Reader
	// unopened counts the streams that the call asked for and has yet to open.
	unopened int
	// left is the unread part of the current frame.
	left int
}

// Hijack implements http.Hijacker.
func (g *streamGate) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := g.client.Hijack()
	if err != nil {
		return nil, nil, err
	}
	g.from = buffered.Reader
	return lingeringConn{conn}, bufio.NewReadWriter(bufio.NewReader(g), buffered.Writer), nil
}

func (g *streamGate) Read(p []byte) (int, error) {
	g.reading.Lock()
	defer g.reading.Unlock()
	if g.left == 0 {
		header, err := g.from.Peek(frameHeaderSize)
		if err != nil {
			return 0, err
		}
		if !g.admit(header) || g.dropping.Load() {
			discard(g.from)
			return 0, io.EOF
		}
		g.left = frameHeaderSize + int(binary.BigEndian.Uint32(header[4:])&frameLengthMask)
	}
	n, err := g.from.Read(p[:min(len(p), g.left)])
	g.left -= n
	return n, err
}

func (g *streamGate) admit(header []byte) bool {
	switch {
	case header[0]&controlFrameBit == 0:
		return g.unopened == 0
	case binary.BigEndian.Uint16(header[2:]) == synStreamType:
		g.unopened--
		return g.unopened >= 0
	}
	return true
}

func (g *streamGate) shut() { g.dropping.Store(true) }

// awaitClose reads in the library's place, which may have stopped.
func (g *streamGate) awaitClose() {
	discard(g)
	g.client.awaitClose()
}

// lingeringConn leaves closing to the client: virtual-kubelet would close as soon as it has written the status.
type lingeringConn struct{ net.Conn }

func (lingeringConn) Close() error { return nil }
