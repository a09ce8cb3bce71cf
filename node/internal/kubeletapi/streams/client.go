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
	// hungUp ends when the connection has failed. Unless the call keeps its input, that disconnects at once.
	hungUp     context.Context
	endHungUp  context.CancelFunc
	keepsInput bool
	// disconnected ends when the connection is of no more use. Its end closes the connection.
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
	c.hungUp, c.endHungUp = context.WithCancel(c.disconnected)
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

// keepInput lets the call go on for a while after its client has hung up, so
// that what the client sent before is still read. Call it before the upgrade.
func (c *client) keepInput() {
	c.keepsInput = true
	context.AfterFunc(c.hungUp, func() {
		_ = pause.For(c.disconnected, c.linger)
		c.disconnect()
	})
}

func (c *client) hangUp() {
	if !c.keepsInput {
		c.disconnect()
	}
	c.endHungUp()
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
	// A read that failed inside the server's own reader would end the request's context, as the end of a term does.
	c.conn = watchedConn{conn, io.MultiReader(io.LimitReader(buffered, int64(buffered.Reader.Buffered())), bufio.NewReader(conn)), c.hangUp}
	return c.conn, bufio.NewReadWriter(bufio.NewReader(c.conn), bufio.NewWriter(c.conn)), nil
}

// awaitClose lets the client close first. If the node closed first, the client's next
// ping would reset the connection, and lose the output that is still on its way.
func (c *client) awaitClose() { <-c.hungUp.Done() }

// endWebSocket sends a normal closure. The library's own Close would not wait for the answer.
func (c *client) endWebSocket() { _, _ = c.conn.Write([]byte{0x88, 2, 0x03, 0xe8}) }

// watchedConn hangs up at its first failure.
type watchedConn struct {
	net.Conn
	reader io.Reader
	hangUp func()
}

func (w watchedConn) Read(p []byte) (int, error) {
	n, err := w.reader.Read(p)
	if err != nil {
		w.hangUp()
		// The libraries log any other error, and a client that leaves is no fault of the node's.
		return n, io.EOF
	}
	return n, nil
}

func (w watchedConn) Write(p []byte) (int, error) {
	n, err := w.Conn.Write(p)
	if err != nil {
		w.hangUp()
	}
	return n, err
}

func (w watchedConn) Close() error {
	w.hangUp()
	return nil
}
