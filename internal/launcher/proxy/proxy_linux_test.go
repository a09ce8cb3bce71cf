package proxy

import (
	"errors"
	"net"
	"net/netip"
	"syscall"
	"testing"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

func TestEachPortHasItsOwnTargets(t *testing.T) {
	t.Parallel()
	a, b, c := greeter(t, "a"), greeter(t, "b"), udpBackend(t, "c")
	second := channel.Port{Number: tcpPort.Number + 1}
	address := serve(t, newProxy(t), channel.Service{
		ServiceName: api, Ports: []channel.ServicePort{{Port: tcpPort}, {Port: second}, {Port: udpPort}},
		Endpoints: []channel.ServiceEndpoint{
			{Address: a.Addr(), Targets: []uint16{a.Port()}},
			{Address: b.Addr(), Targets: []uint16{0, b.Port(), c.Port()}},
			{Targets: []uint16{1, 1, 1, 1}},
		},
	})
	for range 10 {
		equal(t, "the first port's endpoint", greeting(t, address), "a")
		equal(t, "the second port's endpoint", greeting(t, netip.AddrPortFrom(address.Addr(), second.Number)), "b")
		equal(t, "the UDP port's endpoint", ask(t, connect(t, "udp", address), ""), "c")
	}
}

func TestAddressOutlivesItsService(t *testing.T) {
	t.Parallel()
	p, s := newProxy(t), serviceOf(tcpPort, greeter(t, "a"))
	address := serve(t, p, s)
	open := connect(t, "tcp", address)
	hear(t, open, 1)
	p.Drop(api)
	failsWith(t, outcome(address), syscall.ECONNREFUSED)
	say(t, open, "x")
	equal(t, "the echo after the drop", hear(t, open, 1), "x")
	equal(t, "in use", p.InUse(api), true)

	other := s
	other.Name = "other"
	equal(t, "another Service has the address", serve(t, p, other) == address, false)
	equal(t, "the address", serve(t, p, s), address)
	equal(t, "the endpoint", greeting(t, address), "a")
	must(t, open.Close())
	eventually(t, "no use", func() bool { return !p.InUse(api) })
}

func TestUpdateIsAllOrNothing(t *testing.T) {
	t.Parallel()
	p := newProxy(t)
	address := serve(t, p, serviceOf(tcpPort, greeter(t, "a")))
	free, taken := channel.Port{Number: tcpPort.Number + 1}, channel.Port{Number: tcpPort.Number + 2}
	owner, _ := listen(t, netip.AddrPortFrom(address.Addr(), taken.Number))
	b := greeter(t, "b")
	update := channel.Service{
		ServiceName: api, Ports: []channel.ServicePort{{Port: free}, {Port: taken}},
		Endpoints: []channel.ServiceEndpoint{{Address: b.Addr(), Targets: []uint16{b.Port(), b.Port()}}},
	}
	// The ports are bound in any order.
	for range 20 {
		_, err := p.Serve(update)
		if inUse, ok := errors.AsType[*PortInUseError](err); !ok || inUse.Port != taken {
			t.Fatalf("the error is %v", err)
		}
		equal(t, "the endpoint", greeting(t, address), "a")
		failsWith(t, outcome(netip.AddrPortFrom(address.Addr(), free.Number)), syscall.ECONNREFUSED)
	}
	must(t, owner.Close())
	equal(t, "the new endpoint", greeting(t, serve(t, p, update)), "b")
	failsWith(t, outcome(address), syscall.ECONNREFUSED)
}

func TestNoEndpointRefusesAndKeepsThePort(t *testing.T) {
	t.Parallel()
	p, a := newProxy(t), greeter(t, "a")
	for range 3 {
		address := serve(t, p, serviceOf(tcpPort))
		_, err := net.Dial("tcp", address.String())
		failsWith(t, err, syscall.ECONNREFUSED)
		_, err = net.Listen("tcp", address.String())
		failsWith(t, err, syscall.EADDRINUSE)
		serve(t, p, serviceOf(tcpPort, a))
		// It stays open through the later rounds.
		equal(t, "the endpoint", hear(t, connect(t, "tcp", address), 1), "a")
	}
}

func TestServicesAndPortsAreBounded(t *testing.T) {
	t.Parallel()
	p := newProxy(t)
	p.limits.names, p.limits.listeners = 2, 1
	refused := func(name string, port channel.Port) bool {
		s := serviceOf(port)
		s.Name = name
		_, err := p.Serve(s)
		_, inUse := errors.AsType[*PortInUseError](err)
		equal(t, "a port in use", inUse, false)
		return err != nil
	}
	equal(t, "port 0 refused", refused("zero", channel.Port{}), true)
	equal(t, "the first refused", refused("api", tcpPort), false)
	equal(t, "a second port refused", refused("b", tcpPort), true)
	p.Drop(api)
	equal(t, "a freed port refused", refused("b", tcpPort), false)
	p.Drop(channel.ServiceName{Namespace: api.Namespace, Name: "b"})
	equal(t, "a third name refused", refused("c", tcpPort), true)
}

func TestLimitsFitTheDescriptors(t *testing.T) {
	for _, descriptors := range []int{1024, 4096, 65535, 1 << 20} {
		l := limitsFor(descriptors)
		most := l.listeners + l.flows + l.connections*(1+maxDialsAtOnce) + 2*maxPipes
		if l.connections == 0 || most > descriptors-512 {
			t.Errorf("%+v could take %d of %d descriptors", l, most, descriptors)
		}
	}
}
