package resolver

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

// aroundClash decides the answer for a Service that has some of the pod's own ports. A loopback address would lead
// a call on such a port back to the pod, so the answer is the endpoints that listen on those very ports.
// The problem is for an Event. It is empty if every port works.
func aroundClash(s channel.Service, owned func(channel.Port) bool) (addresses []netip.Addr, problem string) {
	var usable []channel.ServiceEndpoint
	var blocking, lost []channel.Port
	for _, e := range s.Endpoints {
		var mapped []channel.Port
		fit := e.Address.Is4()
		for i, port := range s.Ports {
			to := target(e, i)
			switch {
			case to == port.Number:
			case owned(port.Port):
				if fit = false; to != 0 {
					blocking = append(blocking, port.Port)
				}
			case to != 0:
				mapped = append(mapped, port.Port)
			}
		}
		if fit {
			usable, lost = append(usable, e), append(lost, mapped...)
		}
	}
	switch {
	case len(s.Endpoints) == 0:
		problem = "its name does not resolve until it has a ready endpoint, because this pod uses one of its ports itself and so calls the endpoints directly. " +
			"If those pods need the name in order to become ready, set the Service's publishNotReadyAddresses"
	case len(usable) == 0 && len(blocking) > 0:
		problem = fmt.Sprintf("its name does not resolve, because this pod uses %s itself and the Service's targetPort differs. "+
			"Make port and targetPort equal, or change the Service's port or the pod's", portList(blocking))
	case len(lost) > 0:
		problem = fmt.Sprintf("%s cannot be called, because this pod uses another of the Service's ports itself and so calls the endpoints directly. "+
			"Make port and targetPort equal, or move the shared port to a Service of its own", portList(lost))
	}
	return addressesOf(usable), problem
}

func portList(ports []channel.Port) string {
	var texts []string
	for _, port := range ports {
		protocol := "TCP"
		if port.UDP {
			protocol = "UDP"
		}
		texts = append(texts, fmt.Sprintf("port %d/%s", port.Number, protocol))
	}
	slices.Sort(texts)
	return strings.Join(slices.Compact(texts), " and ")
}

// withoutPorts returns a copy of the Service that lacks the ports to skip.
func withoutPorts(s channel.Service, skip func(channel.Port) bool) channel.Service {
	rest := s
	rest.Ports, rest.Endpoints = nil, slices.Clone(s.Endpoints)
	for j := range rest.Endpoints {
		rest.Endpoints[j].Targets = nil
	}
	for i, port := range s.Ports {
		if skip(port.Port) {
			continue
		}
		rest.Ports = append(rest.Ports, port)
		for j, e := range s.Endpoints {
			rest.Endpoints[j].Targets = append(rest.Endpoints[j].Targets, target(e, i))
		}
	}
	return rest
}
