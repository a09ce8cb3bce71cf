package streams

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math"
	"net"
	"net/http"
	"strings"

	"github.com/moby/spdystream"
	frames "github.com/moby/spdystream/spdy"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"
)

// A stream has three short headers. The library's defaults let one compressed frame expand to 2 GiB.
const (
	maxStreamHeaders     = 32
	maxStreamHeaderBytes = 1 << 10
	maxControlFrameBytes = 64 << 10
)

// maxInvalidStreams is how many streams with an ID out of order a client may open before its call is ended.
const maxInvalidStreams = 16

// upgradeToSPDY agrees on one of the protocols, and takes over the connection. If it fails, it has written the response.
//
// k8s.io/streaming's UpgradeResponse would hide two things that spdyStream
// needs: whether a stream's opening was answered, and whether it was reset.
func upgradeToSPDY(c *client, req *http.Request, protocols ...string) (conn net.Conn, protocol string, err error) {
	if protocol, err = httpstream.Handshake(req, c, protocols); err != nil {
		return nil, "", err
	}
	if !httpstream.IsUpgradeRequest(req) || !strings.Contains(strings.ToUpper(req.Header.Get(httpstream.HeaderUpgrade)), spdy.HeaderSpdy31) {
		err = errors.New("unable to upgrade: missing upgrade headers in request")
		http.Error(c, err.Error(), http.StatusBadRequest)
		return nil, "", err
	}
	c.Header().Set(httpstream.HeaderConnection, httpstream.HeaderUpgrade)
	c.Header().Set(httpstream.HeaderUpgrade, spdy.HeaderSpdy31)
	c.WriteHeader(http.StatusSwitchingProtocols)
	conn, _, err = c.Hijack()
	return conn, protocol, err
}

// serveSPDY passes each stream that the client opens to handle, which must accept or reset it.
// The library calls handle from several goroutines, so streams may arrive out of order.
func serveSPDY(c *client, conn net.Conn, handle func(*spdyStream)) (session *spdystream.Connection, err error) {
	options := []frames.FramerOption{
		frames.WithMaxHeaderCount(maxStreamHeaders), frames.WithMaxHeaderFieldSize(maxStreamHeaderBytes), frames.WithMaxControlFramePayloadSize(maxControlFrameBytes),
	}
	checked := &spdyConn{Conn: conn}
	if checked.framer, err = frames.NewFramerWithOptions(nil, io.TeeReader(conn, &checked.frame), options...); err != nil {
		return nil, err
	}
	session, err = spdystream.NewConnectionWithOptions(checked, true, options...)
	if err != nil {
		return nil, err
	}
	go session.Serve(func(stream *spdystream.Stream) {
		// The library's goroutines block on unread data until its stream is reset, even once the connection has closed.
		stop := context.AfterFunc(c.disconnected, func() { _ = stream.Reset() })
		handle(&spdyStream{stream, session, stop})
	})
	go func() {
		<-session.CloseChan()
		c.hangUp()
	}()
	return session, nil
}

// spdyConn passes a client's bytes to the library unchanged, and counts the streams whose ID is out of order.
// The library refuses each of those in a new goroutine, which stays for as long as the client reads nothing.
type spdyConn struct {
	net.Conn
	// framer leaves the bytes of each frame that it reads in frame.
	framer  *frames.Framer
	frame   bytes.Buffer
	nextID  frames.StreamId
	invalid int
}

func (c *spdyConn) Read(p []byte) (int, error) {
	if c.frame.Len() == 0 {
		frame, err := c.framer.ReadFrame()
		if err != nil {
			return 0, err
		}
		if opening, ok := frame.(*frames.SynStreamFrame); ok {
			if id := opening.StreamId; id >= c.nextID && id <= math.MaxInt32 {
				c.nextID = id + 2
			} else if c.invalid++; c.invalid > maxInvalidStreams {
				return 0, spdystream.ErrInvalidStreamId
			}
		}
	}
	return c.frame.Read(p)
}

// Close stops the library from closing the connection after its last stream. See client.awaitClose.
func (*spdyConn) Close() error { return nil }

// spdyStream is a stream that a client has opened. Once accepted it must be read or reset,
// since its unread data holds up other streams, and can hide that the client has gone.
type spdyStream struct {
	*spdystream.Stream
	session     *spdystream.Connection
	stopCleanup func() bool
}

func (s *spdyStream) kind() string { return s.Headers().Get(corev1.StreamType) }

// accept answers the stream's opening. If that fails, the stream must not be used: a write would block for ever.
func (s *spdyStream) accept() bool {
	if s.SendReply(http.Header{}, false) != nil {
		s.reset()
		return false
	}
	go func() {
		// Later headers mean nothing, but would block as unread data does.
		for err := error(nil); err == nil; {
			_, err = s.ReceiveHeader()
		}
	}()
	return true
}

// reset refuses or ends the stream. After Close it sends nothing, and only frees the stream.
func (s *spdyStream) reset() {
	s.stopCleanup()
	_ = s.Reset()
}

// wasReset tells apart the two causes of io.EOF. The library forgets a stream
// that was reset before it wakes the reader, but keeps one that is half closed.
func (s *spdyStream) wasReset() bool { return s.session.FindStream(s.Identifier()) == nil }
