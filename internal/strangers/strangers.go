// Package strangers bounds what a server holds for callers that it does not know yet.
//
// Their connections share one budget of bytes read, TLS handshakes included. Past it the
// oldest is closed. So no request is too large for being a stranger's, and callers that
// stall cannot keep out one that is prompt.
package strangers

import (
	"container/list"
	"context"
	"crypto/tls"
	"net"
	"sync"
	"sync/atomic"
)

// ConnectionCost is charged for a connection itself, in bytes.
const ConnectionCost = 2 << 10

type listener struct {
	net.Listener
	budget int

	mu   sync.Mutex
	used int
	// waiting holds each stranger's *conn, oldest first.
	waiting list.List
}

// Limit gives the connections of inner one budget, in bytes. TLS goes on top of it.
func Limit(inner net.Listener, budget int) net.Listener {
	return &listener{Listener: inner, budget: budget}
}

func (l *listener) Accept() (net.Conn, error) {
	inner, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &conn{Conn: inner, listener: l}
	c.dropped, c.drop = context.WithCancel(context.Background())
	l.mu.Lock()
	c.place = l.waiting.PushBack(c)
	l.mu.Unlock()
	c.charge(ConnectionCost)
	return c, nil
}

type conn struct {
	net.Conn
	listener *listener
	// dropped ends if the connection is closed to make room.
	dropped context.Context
	drop    context.CancelFunc
	// released is set under the listener's lock, which guards place and charged too.
	released atomic.Bool
	place    *list.Element
	charged  int
}

func (c *conn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if !c.released.Load() {
		c.charge(n)
	}
	return n, err
}

func (c *conn) Close() error {
	c.release()
	return c.Conn.Close()
}

func (c *conn) charge(bytes int) {
	l := c.listener
	var closing []*conn
	l.mu.Lock()
	if !c.released.Load() {
		c.charged += bytes
		l.used += bytes
	}
	for l.used > l.budget {
		oldest := l.waiting.Front().Value.(*conn)
		oldest.releaseLocked()
		closing = append(closing, oldest)
	}
	l.mu.Unlock()
	for _, oldest := range closing {
		_ = oldest.Conn.Close()
		oldest.drop()
	}
}

func (c *conn) release() {
	c.listener.mu.Lock()
	defer c.listener.mu.Unlock()
	c.releaseLocked()
}

func (c *conn) releaseLocked() {
	if !c.released.Swap(true) {
		c.listener.waiting.Remove(c.place)
		c.listener.used -= c.charged
	}
}

type connKey struct{}

// ConnContext is for an http.Server's field of that name, and lets its handlers call Admit.
// It also ends the request of a connection that makes room, whose headers would otherwise stay in memory.
func ConnContext(ctx context.Context, c net.Conn) context.Context {
	if secured, ok := c.(*tls.Conn); ok {
		c = secured.NetConn()
	}
	limited, ok := c.(*conn)
	if !ok {
		return ctx
	}
	ctx, cancel := context.WithCancel(ctx)
	context.AfterFunc(limited.dropped, cancel)
	return context.WithValue(ctx, connKey{}, limited)
}

// Admit takes a request's connection out of the budget for good.
func Admit(ctx context.Context) {
	if c, ok := ctx.Value(connKey{}).(*conn); ok {
		c.release()
	}
}

// Renew counts a connection as new, for a server that never comes to know its callers.
// Call it between requests, when nothing that was read is still held.
func Renew(connection net.Conn) {
	c, ok := connection.(*conn)
	if !ok {
		return
	}
	l := c.listener
	l.mu.Lock()
	defer l.mu.Unlock()
	if !c.released.Load() {
		l.used -= c.charged - ConnectionCost
		c.charged = ConnectionCost
		l.waiting.MoveToBack(c.place)
	}
}
