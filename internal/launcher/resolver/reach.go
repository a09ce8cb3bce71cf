package resolver

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/proxy"
)

// Proxy is as in package proxy.
type Proxy interface {
	Serve(channel.Service) (netip.Addr, error)
	Drop(channel.ServiceName)
	InUse(channel.ServiceName) bool
}

// Owns reports whether the port is the pod's, and so not for the agent to bind.
func (v *View) Owns(port channel.Port) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.owns(port)
}

func (v *View) owns(port channel.Port) bool { return v.uses(port) || slices.Contains(v.exposed, port) }

// uses is surer than owns: an image exposes the ports of all that it can run, and of the image that it was built on.
func (v *View) uses(port channel.Port) bool {
	return slices.Contains(v.declared, port) || slices.Contains(v.targeted, port) || slices.Contains(v.taken, port)
}

// among returns those of the Service's ports that pass a test.
func among(s channel.Service, test func(channel.Port) bool) (ports []channel.Port) {
	for _, p := range s.Ports {
		if test(p.Port) {
			ports = append(ports, p.Port)
		}
	}
	return ports
}

// reach returns the addresses that stand for a Service's ClusterIP, or none if nothing can.
func (v *View) reach(name channel.ServiceName) []netip.Addr {
	v.mu.Lock()
	defer v.mu.Unlock()
	sub := v.subscriptions[name]
	if sub == nil || !hasClusterIP(sub.service) {
		return nil
	}
	addresses := v.addressesFor(sub)
	sub.unreachable = len(addresses) == 0
	return addresses
}

func (v *View) addressesFor(sub *subscription) []netip.Addr {
	if len(sub.service.Ports) == 0 {
		v.complain(sub, "its name does not resolve, because it has no TCP or UDP port")
		return nil
	}
	if !sub.bound && among(sub.service, v.owns) == nil {
		v.bind(sub)
	}
	if sub.bound {
		return []netip.Addr{sub.address}
	}
	if among(sub.service, v.owns) == nil {
		return nil
	}
	addresses, problem := aroundClash(sub.service, v.owns)
	if len(addresses) == 0 && len(sub.service.Endpoints) > 0 && v.borrow(sub) {
		return []netip.Addr{sub.address}
	}
	v.complain(sub, problem)
	return addresses
}

// borrow is the last resort for a Service. It succeeds if the pod only exposes the ports in the way, and has not bound them.
func (v *View) borrow(sub *subscription) bool {
	if among(sub.service, v.uses) != nil {
		return false
	}
	sub.borrows = true
	if v.bind(sub); sub.bound {
		v.complain(sub, fmt.Sprintf("the launcher has taken %s in order to forward it, so this pod cannot listen there, though its image exposes it. "+
			"If the pod needs to, declare it in the container's ports, and make the Service's port and targetPort equal", portList(among(sub.service, v.owns))))
	}
	return sub.bound
}

// refresh brings the proxy up to date, if a client may hold its address for the Service.
func (v *View) refresh(sub *subscription) {
	if sub.address.IsValid() {
		v.bind(sub)
	}
}

// bind has the proxy serve the ports that it can. With fewer than all, that is only for clients that hold the address.
func (v *View) bind(sub *subscription) {
	sub.bound = false
	var failed bool
	// After a failure, the ports that are bound already must still follow their endpoints.
	skip := func(port channel.Port) bool {
		return v.uses(port) || v.owns(port) && !sub.borrows ||
			failed && !slices.ContainsFunc(sub.ports, func(p channel.ServicePort) bool { return p.Port == port })
	}
	for {
		rest := withoutPorts(sub.service, skip)
		whole := len(rest.Ports) == len(sub.service.Ports)
		if !hasClusterIP(rest) || len(rest.Ports) == 0 || !whole && !sub.address.IsValid() {
			v.proxy.Drop(rest.ServiceName)
			sub.ports = nil
			return
		}
		address, err := v.proxy.Serve(rest)
		switch inUse, taken := errors.AsType[*proxy.PortInUseError](err); {
		case err == nil:
			sub.address, sub.ports, sub.bound = address, rest.Ports, whole
			return
		case taken && !v.uses(inUse.Port):
			// The port stays the pod's for good. Taking it while its server restarts would break that server.
			v.taken = append(v.taken, inUse.Port)
		case failed:
			return
		default:
			failed = true
			v.complain(sub, "its name does not resolve: "+err.Error())
		}
	}
}

// complain raises an Event, unless it would repeat the last.
func (v *View) complain(sub *subscription, problem string) {
	if problem != "" && problem != sub.warned {
		sub.warned = problem
		v.warnOf(sub.service.ServiceName, problem)
	}
}

func (v *View) warnOf(name channel.ServiceName, problem string) {
	v.warn(fmt.Sprintf("Service %s/%s: %s", name.Namespace, name.Name, problem))
}
