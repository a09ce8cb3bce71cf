// Package proxy stands in for kube-proxy inside a task. It gives each Service a loopback address,
// and forwards what arrives there to the Service's endpoints.
package proxy

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

// Proxy is safe for concurrent use.
type Proxy struct {
	// OnLimit, if set before the first Serve, is told at most once a minute that connections are being refused.
	OnLimit func(message string)

	limits      limits
	connections atomic.Int64
	lastWarning atomic.Int64
	flows       flowTable

	mu sync.Mutex
	// services keeps those that were dropped, since a client may remember an address for ever.
	services  map[channel.ServiceName]*service
	addresses map[netip.Addr]bool
	listeners int
}

type service struct {
	address netip.Addr
	ports   map[channel.Port]*port
	// users counts open connections and flows.
	users atomic.Int64
	// updating guards the balancers of all its ports.
	updating sync.Mutex
}

// port is one of a Service's.
type port struct {
	listener
	balancer *balancer
}

type listener interface {
	// admit with false has the kernel refuse callers. The port stays bound, or else
	// a server in the pod could take it on every address and be mistaken for the Service.
	admit(bool) error
	close()
}

// PortInUseError says that something in the pod listens on a port of the Service.
type PortInUseError struct{ Port channel.Port }

func (e *PortInUseError) Error() string { return describe(e.Port) + " is in use in this pod" }

func describe(port channel.Port) string {
	if port.UDP {
		return fmt.Sprintf("UDP port %d", port.Number)
	}
	return fmt.Sprintf("TCP port %d", port.Number)
}

// New returns a Proxy with no Services.
func New() *Proxy {
	limits := limitsFor(descriptorLimit())
	return &Proxy{
		limits: limits, flows: flowTable{limit: limits.flows, idle: flowIdle, byKey: map[flowKey]*flow{}},
		services: map[channel.ServiceName]*service{}, addresses: map[netip.Addr]bool{},
	}
}

// Serve binds a Service's ports, or brings them and its endpoints up to date. On an error nothing has changed.
// A name keeps its address for the life of the Proxy.
func (p *Proxy) Serve(spec channel.Service) (netip.Addr, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.services[spec.ServiceName]
	if s == nil {
		if len(p.services) >= p.limits.names {
			return netip.Addr{}, fmt.Errorf("this pod has used %d different Services, which is the most that it can: replace the pod", p.limits.names)
		}
		s = &service{address: p.freeAddress()}
	}
	targets := targetsByPort(spec)
	if p.listeners-len(s.ports)+len(targets) > p.limits.listeners {
		return netip.Addr{}, fmt.Errorf("the Services that this pod uses would have more than %d ports in all: use fewer", p.limits.listeners)
	}
	// Connections wait here, so that a port never admits one before it has its endpoints.
	s.updating.Lock()
	defer s.updating.Unlock()
	ports, err := p.bind(s, targets)
	if err != nil {
		return netip.Addr{}, err
	}
	for key, port := range ports {
		port.balancer.update(targets[key], time.Duration(spec.AffinitySeconds)*time.Second)
		if len(targets[key]) == 0 {
			// If this fails, each connection is still reset.
			_ = port.admit(false)
		}
	}
	p.setPorts(s, ports)
	p.services[spec.ServiceName], p.addresses[s.address] = s, true
	return s.address, nil
}

// Drop stops serving a Service. Its open TCP connections go on.
func (p *Proxy) Drop(name channel.ServiceName) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if s := p.services[name]; s != nil {
		p.setPorts(s, nil)
	}
}

// InUse reports whether a Service has an open connection or a UDP flow.
func (p *Proxy) InUse(name channel.ServiceName) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.services[name]
	return s != nil && s.users.Load() > 0
}

// freeAddress picks from 127.128.0.0/9, far from the loopback addresses that programs choose for themselves.
func (p *Proxy) freeAddress() netip.Addr {
	for {
		address := netip.AddrFrom4([4]byte{127, 128 + rand.N[byte](128), rand.N[byte](255), 1 + rand.N[byte](254)})
		if !p.addresses[address] {
			return address
		}
	}
}

func targetsByPort(spec channel.Service) map[channel.Port][]netip.AddrPort {
	byPort := map[channel.Port][]netip.AddrPort{}
	for i, port := range spec.Ports {
		var targets []netip.AddrPort
		for _, endpoint := range spec.Endpoints {
			if endpoint.Address.IsValid() && i < len(endpoint.Targets) && endpoint.Targets[i] != 0 {
				targets = append(targets, netip.AddrPortFrom(endpoint.Address, endpoint.Targets[i]))
			}
		}
		byPort[port.Port] = targets
	}
	return byPort
}

// bind does all of an update that can fail, and undoes it if any does.
func (p *Proxy) bind(s *service, targets map[channel.Port][]netip.AddrPort) (map[channel.Port]*port, error) {
	ports := map[channel.Port]*port{}
	for key := range targets {
		var err error
		if ports[key] = s.ports[key]; ports[key] == nil {
			ports[key], err = p.listen(s, key)
		} else if len(targets[key]) > 0 {
			err = ports[key].admit(true)
		}
		if err == nil {
			continue
		}
		for key, port := range ports {
			if port != nil && s.ports[key] == nil {
				port.close()
			} else if port != nil && port.balancer.empty() {
				_ = port.admit(false)
			}
		}
		if errors.Is(err, syscall.EADDRINUSE) {
			return nil, &PortInUseError{key}
		}
		return nil, fmt.Errorf("bind %s: %w", describe(key), err)
	}
	return ports, nil
}

func (p *Proxy) listen(s *service, key channel.Port) (*port, error) {
	if key.Number == 0 {
		return nil, errors.New("a port's number must be at least 1")
	}
	made, listen := &port{balancer: &balancer{mu: &s.updating}}, p.listenTCP
	if key.UDP {
		listen = p.listenUDP
	}
	var err error
	if made.listener, err = listen(netip.AddrPortFrom(s.address, key.Number), made.balancer, &s.users); err != nil {
		return nil, err
	}
	return made, nil
}

func (p *Proxy) setPorts(s *service, ports map[channel.Port]*port) {
	for key, port := range s.ports {
		if ports[key] == nil {
			port.close()
		}
	}
	p.listeners += len(ports) - len(s.ports)
	s.ports = ports
}
