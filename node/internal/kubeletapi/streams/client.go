package streams

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/pause"
)

// farewell is how long a call that is cut short has to tell its client why.
const farewell = 2 * time.Second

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
	// gone ends when the connection is of no more use, and closes it.
	gone   context.Context
	hangUp context.CancelFunc
	conn   net.Conn

	lingering lingering

	mu        sync.Mutex
	idleTimer *time.Timer
}

// newClient's caller must call hangUp.
func newClient(w http.ResponseWriter, req *http.Request, l limits) *client {
	c := &client{ResponseWriter: w, limits: l}
	c.gone, c.hangUp = context.WithCancel(context.Background())
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	c.idleTimer = time.AfterFunc(l.idle, func() { c.cancel(fmt.Errorf("the stream carried no data for %s, and was closed", l.idle)) })
	go func() {
		select {
		case <-req.Context().Done():
			c.cancel(errTermEnded)
		case <-c.gone.Done():
			c.cancel(errClientGone)
		case <-c.ctx.Done():
		}
		c.mu.Lock()
		c.idleTimer.Stop()
		c.mu.Unlock()
		if pause.For(c.gone, farewell) == nil {
			c.hangUp()
		}
	}()
	return c
}

// touch notes that data has passed.
func (c *client) touch() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() == nil {
		c.idleTimer.Reset(c.idle)
	}
}

// libraryIdle is for virtual-kubelet's own timer, which must not end a call before this one has said why.
func (c *client) libraryIdle() time.Duration { return c.idle + 2*farewell }

// Hijack implements http.Hijacker.
func (c *client) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(c.ResponseWriter).Hijack()
	if err != nil {
		return nil, nil, err
	}
	context.AfterFunc(c.gone, func() { _ = conn.Close() })
	c.conn = watchedConn{conn, buffered.Reader, c.hangUp}
	return c.conn, bufio.NewReadWriter(bufio.NewReader(c.conn), bufio.NewWriter(c.conn)), nil
}

// awaitClose lets the client close first. Were the node to, the client's next ping
// would reset the connection, and lose the output that is still on its way.
func (c *client) awaitClose() { <-c.gone.Done() }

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
