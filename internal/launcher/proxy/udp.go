package proxy

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"sync/atomic"
	"syscall"
	"time"
)

var datagramBuffers = newBuffers(1 << 16)

type udpListener struct {
	socket   *net.UDPConn
	refusing bool
	balancer *balancer
	flows    *flowTable
	users    *atomic.Int64
	// closed is guarded by the flowTable's lock.
	closed bool
}

func (p *Proxy) listenUDP(address netip.AddrPort, b *balancer, users *atomic.Int64) (listener, error) {
	socket, err := net.ListenUDP("udp4", net.UDPAddrFromAddrPort(address))
	if err != nil {
		return nil, err
	}
	l := &udpListener{socket: socket, balancer: b, flows: &p.flows, users: users}
	go l.receive()
	return l, nil
}

func (l *udpListener) admit(admit bool) error {
	if l.refusing != admit {
		return nil
	}
	if err := control(l.socket, func(fd int) error { return admitUDP(fd, admit) }); err != nil {
		return err
	}
	l.refusing = !admit
	return nil
}

func (l *udpListener) close() {
	_ = l.socket.Close()
	l.flows.closeListener(l)
}

func (l *udpListener) receive() {
	raw, _ := l.socket.SyscallConn()
	for {
		var from syscall.Sockaddr
		buffer, n, err := datagramBuffers.read(raw, func(fd int, buffer []byte) (n int, err error) {
			n, from, err = syscall.Recvfrom(fd, buffer, 0)
			return n, err
		})
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(errorPause)
			continue
		}
		if client, ok := from.(*syscall.SockaddrInet4); ok {
			l.forward(netip.AddrPortFrom(netip.AddrFrom4(client.Addr), uint16(client.Port)), (*buffer)[:n])
		}
		datagramBuffers.Put(buffer)
	}
}

// forward sends a datagram on its client's flow, and begins a new flow if that one's endpoint has gone or refused.
func (l *udpListener) forward(client netip.AddrPort, datagram []byte) {
	key := flowKey{l, client}
	var tried []netip.AddrPort
	if f := l.flows.find(key); f != nil {
		if !f.refused.Load() && l.balancer.has(f.target) && f.send(datagram) {
			return
		}
		tried = append(tried, f.target)
		l.flows.remove(f)
	}
	target, _ := l.balancer.pick(time.Now(), tried)
	if !target.IsValid() {
		target, _ = l.balancer.pick(time.Now(), nil)
	}
	if !target.IsValid() {
		return
	}
	socket, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(target))
	if err != nil {
		return
	}
	if f := (&flow{flowKey: key, target: target, socket: socket}); l.flows.add(f) {
		f.send(datagram)
		go l.reply(f)
	}
}

// reply passes on what the endpoint sends, from the Service's address, until the flow ends.
func (l *udpListener) reply(f *flow) {
	defer l.flows.remove(f)
	raw, _ := f.socket.SyscallConn()
	for {
		buffer, n, err := datagramBuffers.read(raw, syscall.Read)
		switch {
		case err == nil:
			l.flows.touch(f)
			_, _ = l.socket.WriteToUDPAddrPort((*buffer)[:n], f.client)
			datagramBuffers.Put(buffer)
		case errors.Is(err, net.ErrClosed), errors.Is(err, os.ErrDeadlineExceeded):
			return
		case !errors.Is(err, syscall.EMSGSIZE):
			f.refused.Store(true)
		}
	}
}
