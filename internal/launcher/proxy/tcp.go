package proxy

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync/atomic"
	"syscall"
	"time"
)

// errorPause keeps a lasting fault, such as a lack of memory, from spinning a loop.
const errorPause = 50 * time.Millisecond

type tcpListener struct {
	socket   *net.TCPListener
	refusing bool
	// changed wakes the loop that accepts.
	changed chan struct{}
}

func (p *Proxy) listenTCP(address netip.AddrPort, b *balancer, users *atomic.Int64) (listener, error) {
	// Go's default is Multipath TCP, which not every kernel lets listen twice.
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	socket, err := config.Listen(context.Background(), "tcp4", address.String())
	if err != nil {
		return nil, err
	}
	l := &tcpListener{socket: socket.(*net.TCPListener), changed: make(chan struct{}, 1)}
	go l.accept(func(client *net.TCPConn) { p.forward(client, b, users) })
	return l, nil
}

func (l *tcpListener) accept(forward func(*net.TCPConn)) {
	for {
		client, err := l.socket.AcceptTCP()
		switch {
		case err == nil:
			forward(client)
		case errors.Is(err, net.ErrClosed):
			return
		case errors.Is(err, syscall.EINVAL): // It is refusing.
			<-l.changed
		default:
			time.Sleep(errorPause)
		}
	}
}

func (l *tcpListener) admit(admit bool) error {
	if l.refusing != admit {
		return nil
	}
	if err := control(l.socket, func(fd int) error { return admitTCP(fd, admit) }); err != nil {
		return err
	}
	l.refusing = !admit
	l.wake()
	return nil
}

func (l *tcpListener) close() {
	_ = l.socket.Close()
	l.wake()
}

func (l *tcpListener) wake() {
	select {
	case l.changed <- struct{}{}:
	default:
	}
}

// forward returns at once.
func (p *Proxy) forward(client *net.TCPConn, b *balancer, users *atomic.Int64) {
	if p.connections.Add(1) > int64(p.limits.connections) {
		p.connections.Add(-1)
		reset(client)
		p.warnOfLimit(time.Now())
		return
	}
	users.Add(1)
	done := func() {
		p.connections.Add(-1)
		users.Add(-1)
	}
	go func() {
		if server := dial(b); server != nil {
			relay(client, server, done)
		} else {
			reset(client)
			done()
		}
	}()
}

func reset(conn *net.TCPConn) {
	_ = conn.SetLinger(0)
	_ = conn.Close()
}

func control(conn syscall.Conn, do func(fd int) error) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	closed := raw.Control(func(fd uintptr) { err = do(int(fd)) })
	return errors.Join(closed, err)
}
