package agent

import (
	"errors"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

const (
	maxPending = 32
	maxOpen    = 64 << 10
)

// door admits the node's connections and hands each to the handler of its kind.
type door struct {
	acceptor *channel.Acceptor
	handlers map[string]func(net.Conn)

	mu sync.Mutex
	// pending are in their handshake, oldest first.
	pending []net.Conn
}

func newDoor(nodeKey, launchValue string, handlers map[string]func(net.Conn)) (*door, error) {
	acceptor, err := channel.NewAcceptor(nodeKey, launchValue, slices.Sorted(maps.Keys(handlers))...)
	return &door{acceptor: acceptor, handlers: handlers}, err
}

// enter makes room by dropping the oldest handshake, so that idle callers cannot lock the node out.
func (d *door) enter(raw net.Conn) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.pending) == maxPending {
		_ = d.pending[0].Close()
		d.pending = slices.Delete(d.pending, 0, 1)
	}
	d.pending = append(d.pending, raw)
	go d.serve(raw)
}

func (d *door) serve(raw net.Conn) {
	defer raw.Close()
	conn, err := d.acceptor.Handshake(raw)
	d.mu.Lock()
	d.pending = slices.DeleteFunc(d.pending, func(c net.Conn) bool { return c == raw })
	d.mu.Unlock()
	var open channel.Open
	if err != nil || channel.Read(conn, maxOpen, &open) != nil || conn.SetDeadline(time.Time{}) != nil {
		return
	}
	if handle := d.handlers[open.Kind]; handle != nil {
		handle(conn)
	}
}

func accept(listener net.Listener, handle func(net.Conn)) {
	for {
		conn, err := listener.Accept()
		switch {
		case err == nil:
			handle(conn)
		case errors.Is(err, net.ErrClosed):
			return
		default:
			// Out of descriptors or memory, which passes.
			time.Sleep(100 * time.Millisecond)
		}
	}
}
