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
	maxHandshakes = 32
	maxOpen       = 64 << 10
)

type handler func(net.Conn, channel.Open)

// nodeServer authenticates the node's connections, and hands each to the handler of its kind.
type nodeServer struct {
	acceptor *channel.Acceptor
	handlers map[string]handler

	mu sync.Mutex
	// pending are the connections still in their handshake, oldest first.
	pending []net.Conn
}

func newNodeServer(nodeKey, launchValue string, handlers map[string]handler) (*nodeServer, error) {
	acceptor, err := channel.NewAcceptor(nodeKey, launchValue, slices.Sorted(maps.Keys(handlers))...)
	return &nodeServer{acceptor: acceptor, handlers: handlers}, err
}

// admit starts a handshake. It makes room by dropping the oldest one, so that idle callers cannot lock the node out.
func (s *nodeServer) admit(raw net.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.pending) == maxHandshakes {
		_ = s.pending[0].Close()
		s.pending = slices.Delete(s.pending, 0, 1)
	}
	s.pending = append(s.pending, raw)
	go s.serve(raw)
}

func (s *nodeServer) serve(raw net.Conn) {
	defer raw.Close()
	conn, err := s.acceptor.Handshake(raw)
	s.mu.Lock()
	s.pending = slices.DeleteFunc(s.pending, func(c net.Conn) bool { return c == raw })
	s.mu.Unlock()
	var open channel.Open
	if err != nil || channel.Read(conn, maxOpen, &open) != nil || conn.SetDeadline(time.Time{}) != nil {
		return
	}
	if handle := s.handlers[open.Kind]; handle != nil {
		handle(conn, open)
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
			// The process is out of descriptors or memory, which does not last.
			time.Sleep(100 * time.Millisecond)
		}
	}
}

// readWithin reads one message, and leaves the connection with no deadline.
func readWithin(conn net.Conn, timeout time.Duration, limit int, message any) error {
	return errors.Join(conn.SetDeadline(time.Now().Add(timeout)), channel.Read(conn, limit, message), conn.SetDeadline(time.Time{}))
}
