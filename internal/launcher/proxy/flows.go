package proxy

import (
	"container/list"
	"errors"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// flowIdle is how long Linux's connection tracking, and so kube-proxy, keeps a UDP stream.
const flowIdle = 2 * time.Minute

type flowKey struct {
	listener *udpListener
	client   netip.AddrPort
}

// flow ties one client's socket to one endpoint.
type flow struct {
	flowKey
	target  netip.AddrPort
	socket  *net.UDPConn
	refused atomic.Bool
	place   *list.Element
}

// send reports whether the flow is still of use.
func (f *flow) send(datagram []byte) bool {
	// One flow's full queue drops its datagram, and does not hold up the others.
	err := control(f.socket, func(fd int) error {
		_, err := syscall.Write(fd, datagram)
		return err
	})
	return err == nil || errors.Is(err, syscall.EAGAIN) || errors.Is(err, syscall.EMSGSIZE)
}

// flowTable has the flows of all Services. When it is full, the one that has been idle longest makes room.
type flowTable struct {
	limit int
	idle  time.Duration

	mu     sync.Mutex
	byKey  map[flowKey]*flow
	recent list.List
}

// find counts as a use of the flow.
func (t *flowTable) find(key flowKey) *flow {
	t.mu.Lock()
	f := t.byKey[key]
	t.mu.Unlock()
	if f != nil {
		t.touch(f)
	}
	return f
}

func (t *flowTable) touch(f *flow) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.recent.MoveToFront(f.place)
	_ = f.socket.SetReadDeadline(time.Now().Add(t.idle))
}

// add closes the flow instead, if its listener is closed.
func (t *flowTable) add(f *flow) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if f.listener.closed {
		_ = f.socket.Close()
		return false
	}
	f.listener.users.Add(1)
	if len(t.byKey) >= t.limit {
		t.end(t.recent.Back().Value.(*flow))
	}
	t.byKey[f.flowKey], f.place = f, t.recent.PushFront(f)
	_ = f.socket.SetReadDeadline(time.Now().Add(t.idle))
	return true
}

func (t *flowTable) remove(f *flow) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byKey[f.flowKey] == f {
		t.end(f)
	}
}

func (t *flowTable) closeListener(l *udpListener) {
	t.mu.Lock()
	defer t.mu.Unlock()
	l.closed = true
	for key, f := range t.byKey {
		if key.listener == l {
			t.end(f)
		}
	}
}

func (t *flowTable) end(f *flow) {
	delete(t.byKey, f.flowKey)
	t.recent.Remove(f.place)
	_ = f.socket.Close()
	f.listener.users.Add(-1)
}
