package proxy

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

const patience = time.Minute

var (
	api      = channel.ServiceName{Namespace: "shop", Name: "api"}
	loopback = netip.MustParseAddrPort("127.0.0.1:0")
	// These are below the range that the kernel hands out.
	tcpPort, udpPort = channel.Port{Number: 18431}, channel.Port{Number: 18431, UDP: true}
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s is %v, want %v", what, got, want)
	}
}

func failsWith(t testing.TB, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("the error is %v, want %v", got, want)
	}
}

func eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("never saw", what)
		}
	}
}

func newProxy(t testing.TB) *Proxy {
	p := New()
	t.Cleanup(func() {
		for name := range p.services {
			p.Drop(name)
		}
	})
	return p
}

func serviceOf(port channel.Port, targets ...netip.AddrPort) channel.Service {
	s := channel.Service{ServiceName: api, Ports: []channel.ServicePort{{Port: port}}}
	for _, target := range targets {
		s.Endpoints = append(s.Endpoints, channel.ServiceEndpoint{Address: target.Addr(), Targets: []uint16{target.Port()}})
	}
	return s
}

// serve returns the Service's first port.
func serve(t testing.TB, p *Proxy, s channel.Service) netip.AddrPort {
	t.Helper()
	address, err := p.Serve(s)
	must(t, err)
	return netip.AddrPortFrom(address, s.Ports[0].Number)
}

func listen(t testing.TB, address netip.AddrPort) (*net.TCPListener, netip.AddrPort) {
	l, err := net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(address))
	must(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l, netip.MustParseAddrPort(l.Addr().String())
}

func backend(t testing.TB, handle func(*net.TCPConn)) netip.AddrPort {
	l, address := listen(t, loopback)
	go func() {
		for {
			conn, err := l.AcceptTCP()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				handle(conn)
			}()
		}
	}()
	return address
}

func echo(conn *net.TCPConn) {
	_, _ = io.CopyBuffer(struct{ io.Writer }{conn}, struct{ io.Reader }{conn}, make([]byte, 4096))
}

// greeter speaks first, with its name of one letter, and then echoes.
func greeter(t testing.TB, name string) netip.AddrPort {
	return backend(t, func(conn *net.TCPConn) {
		_, _ = io.WriteString(conn, name)
		echo(conn)
	})
}

// bound returns a TCP socket that does not listen, and so refuses.
func bound(t testing.TB) (int, netip.AddrPort) {
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	must(t, err)
	t.Cleanup(func() { _ = syscall.Close(fd) })
	must(t, syscall.Bind(fd, &syscall.SockaddrInet4{Addr: loopback.Addr().As4()}))
	name, err := syscall.Getsockname(fd)
	must(t, err)
	return fd, netip.AddrPortFrom(loopback.Addr(), uint16(name.(*syscall.SockaddrInet4).Port))
}

func refuser(t testing.TB) netip.AddrPort {
	_, address := bound(t)
	return address
}

// silent has a full backlog, and so ignores a SYN as a task that has gone does.
func silent(t testing.TB) netip.AddrPort {
	fd, address := bound(t)
	must(t, syscall.Listen(fd, 0))
	connect(t, "tcp", address)
	return address
}

func connect(t testing.TB, network string, address netip.AddrPort) net.Conn {
	t.Helper()
	conn, err := net.Dial(network, address.String())
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	must(t, conn.SetDeadline(time.Now().Add(patience)))
	return conn
}

// pair connects through a Service, and returns both sides.
func pair(t testing.TB, p *Proxy) (client, server *net.TCPConn) {
	l, target := listen(t, loopback)
	client = connect(t, "tcp", serve(t, p, serviceOf(tcpPort, target))).(*net.TCPConn)
	server, err := l.AcceptTCP()
	must(t, err)
	t.Cleanup(func() { _ = server.Close() })
	must(t, server.SetDeadline(time.Now().Add(patience)))
	return client, server
}

func say(t testing.TB, conn net.Conn, text string) {
	t.Helper()
	_, err := io.WriteString(conn, text)
	must(t, err)
}

func hear(t testing.TB, conn net.Conn, size int) string {
	t.Helper()
	text := make([]byte, size)
	_, err := io.ReadFull(conn, text)
	must(t, err)
	return string(text)
}

// greeting makes one call, and returns the greeter's name.
func greeting(t testing.TB, address netip.AddrPort) string {
	t.Helper()
	conn := connect(t, "tcp", address)
	defer conn.Close()
	return hear(t, conn, 1)
}

// outcome is the error of a connection that should fail, which may come before connect returns.
func outcome(address netip.AddrPort) error {
	conn, err := net.Dial("tcp", address.String())
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(patience))
	_, err = conn.Read(make([]byte, 1))
	return err
}
