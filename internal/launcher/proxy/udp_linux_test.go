package proxy

import (
	"net"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"time"
)

func listenUDP(t testing.TB) (*net.UDPConn, netip.AddrPort) {
	socket, err := net.ListenUDP("udp4", net.UDPAddrFromAddrPort(loopback))
	must(t, err)
	t.Cleanup(func() { _ = socket.Close() })
	return socket, netip.MustParseAddrPort(socket.LocalAddr().String())
}

// udpBackend echoes, with its name in front.
func udpBackend(t testing.TB, name string) netip.AddrPort {
	socket, address := listenUDP(t)
	go func() {
		buffer := make([]byte, 1<<16)
		for {
			n, from, err := socket.ReadFrom(buffer)
			if err != nil {
				return
			}
			_, _ = socket.WriteTo(append([]byte(name), buffer[:n]...), from)
		}
	}()
	return address
}

// ask has a connected socket, which hears only from the address that it wrote to.
func ask(t testing.TB, conn net.Conn, text string) string {
	t.Helper()
	say(t, conn, text)
	buffer := make([]byte, 1<<16)
	n, err := conn.Read(buffer)
	must(t, err)
	return string(buffer[:n])
}

func TestFlowKeepsItsEndpointUntilThatGoes(t *testing.T) {
	t.Parallel()
	p, a, b := newProxy(t), udpBackend(t, "a"), udpBackend(t, "b")
	conn := connect(t, "udp", serve(t, p, serviceOf(udpPort, a)))
	large := strings.Repeat("x", 60000)
	equal(t, "a large datagram is whole", ask(t, conn, large) == "a"+large, true)
	serve(t, p, serviceOf(udpPort, a, b))
	for range 30 {
		equal(t, "the answer", ask(t, conn, "x"), "ax")
	}
	serve(t, p, serviceOf(udpPort, b))
	equal(t, "the answer after the removal", ask(t, conn, "x"), "bx")
	equal(t, "in use", p.InUse(api), true)
	p.Drop(api)
	equal(t, "in use after the drop", p.InUse(api), false)
}

func TestFlowLeavesAnEndpointThatRefuses(t *testing.T) {
	t.Parallel()
	p := newProxy(t)
	socket, gone := listenUDP(t)
	conn := connect(t, "udp", serve(t, p, serviceOf(udpPort, gone)))
	say(t, conn, "x")
	hear(t, socket, 1)
	must(t, control(socket, func(fd int) error { return admitUDP(fd, false) }))
	serve(t, p, serviceOf(udpPort, gone, udpBackend(t, "a")))
	eventually(t, "an answer", func() bool {
		must(t, conn.SetDeadline(time.Time{}))
		say(t, conn, "x")
		must(t, conn.SetReadDeadline(time.Now().Add(50*time.Millisecond)))
		n, _ := conn.Read(make([]byte, 2))
		return n == 2
	})
}

func TestUDPWithNoEndpointIsRefused(t *testing.T) {
	t.Parallel()
	p, a := newProxy(t), udpBackend(t, "a")
	conn := connect(t, "udp", serve(t, p, serviceOf(udpPort)))
	for range 3 {
		say(t, conn, "x")
		_, err := conn.Read(make([]byte, 1))
		failsWith(t, err, syscall.ECONNREFUSED)
		serve(t, p, serviceOf(udpPort, a))
		equal(t, "the answer", ask(t, conn, "x"), "ax")
		serve(t, p, serviceOf(udpPort))
	}
}

func TestIdleFlowExpires(t *testing.T) {
	t.Parallel()
	p := newProxy(t)
	p.flows.idle = 20 * time.Millisecond
	socket, target := listenUDP(t)
	conn := connect(t, "udp", serve(t, p, serviceOf(udpPort, target)))
	for range 2 {
		say(t, conn, "x")
		hear(t, socket, 1)
		eventually(t, "no use", func() bool { return !p.InUse(api) })
	}
}

func TestFullTableEndsTheIdlestFlow(t *testing.T) {
	t.Parallel()
	p := newProxy(t)
	p.flows.limit = 2
	a := udpBackend(t, "a")
	address := serve(t, p, serviceOf(udpPort, a))
	busy := connect(t, "udp", address)
	ask(t, busy, "")
	serve(t, p, serviceOf(udpPort, a, udpBackend(t, "b")))
	for range 30 {
		ask(t, connect(t, "udp", address), "")
		equal(t, "the busy flow's endpoint", ask(t, busy, ""), "a")
	}
	equal(t, "the count of flows", p.services[api].users.Load(), 2)
}
