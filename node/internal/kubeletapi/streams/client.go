package streams

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/pause"
)

// explainTimeout is how long a call that is cut short has to tell its client why.
const explainTimeout = 2 * time.Second

var (
	errClientGone = errors.New("the client has gone")
	errTermEnded  = errors.New("the node is stopping, or another replica now leads it: try again")
)

// client is one call's connection. The protocol libraries hijack it through this, so that the
// call learns when it fails, and can close it under a library that is blocked.
type client struct {
	http.ResponseWriter
	limits
	// ctx ends with the reason why the call cannot go on.
	ctx    context.Context
	cancel context.CancelCauseFunc
	// disconnected ends when the connection has failed or is of no more use. Its end closes the connection.
	disconnected context.Context
	disconnect   context.CancelFunc
	conn         net.Conn

	halfClosed halfClosedRelays
	idleTimer  *time.Timer
}

// newClient starts the call's idle timer. The caller must call disconnect.
func newClient(w http.ResponseWriter, req *http.Request, l limits) *client {
	c := &client{ResponseWriter: w, limits: l, idleTimer: time.NewTimer(l.idle)}
	c.disconnected, c.disconnect = context.WithCancel(context.Background())
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	go func() {
		select {
		case <-req.Context().Done():
			c.cancel(errTermEnded)
		case <-c.disconnected.Done():
			c.cancel(errClientGone)
		case <-c.idleTimer.C:
			c.cancel(fmt.Errorf("the stream carried no data for %s, and was closed", l.idle))
		case <-c.ctx.Done():
		}
		if pause.For(c.disconnected, explainTimeout) == nil {
			c.disconnect()
		}
	}()
	return c
}

// resetIdle notes that data has passed.
func (c *client) resetIdle() { c.idleTimer.Reset(c.idle) }

// Hijack implements http.Hijacker.
func (c *client) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(c.ResponseWriter).Hijack()
	if err != nil {
		return nil, nil, err
	}
	context.AfterFunc(c.disconnected, func() { _ = conn.Close() })
	c.conn = watchedConn{conn, buffered.Reader, c.disconnect}
	return c.conn, bufio.NewReadWriter(bufio.NewReader(c.conn), bufio.NewWriter(c.conn)), nil
}

// awaitClose lets the client close first. If the node closed first, the client's next
// ping would reset the connection, and lose the output that is still on its way.
func (c *client) awaitClose() { <-c.disconnected.Done() }

// endWebSocket sends a normal closure. The library's own Close would not wait for the answer.
func (c *client) endWebSocket() { _, _ = c.conn.Write([]byte{0x88, 2, 0x03, 0xe8}) }

// watchedConn disconnects at its first failure.
type watchedConn struct {
	net.Conn
	reader     io.Reader
	disconnect func()
}

func (w watchedConn) Read(p []byte) (int, error) {
	n, err := w.reader.Read(p)
	if err != nil {
		w.disconnect()
		// The libraries log any other error, and a client that leaves is no fault of the node's.
		return n, io.EOF
	}
	return n, nil
}

func (w watchedConn) Write(p []byte) (int, error) {
	n, err := w.Conn.Write(p)
	if err != nil {
		w.disconnect()
	}
	return n, err
}

func (w watchedConn) Close() error {
	w.disconnect()
	return nil
}
