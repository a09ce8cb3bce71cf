package discovery

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

// A Service is cut to these sizes, since each of its subscribers is sent all of it at each change.
const (
	maxEndpoints = 5000
	// maxTargets bounds endpoints times ports.
	maxTargets = 100_000
)

// families are the kinds of address that a task can call.
type families struct{ v4, v6 bool }

func familiesOf(addresses []string) (f families) {
	for _, address := range addresses {
		is6 := strings.Contains(address, ":")
		f.v4, f.v6 = f.v4 || !is6, f.v6 || is6
	}
	return f
}

func (f families) has(address netip.Addr) bool {
	return f.v4 && address.Is4() || f.v6 && address.Is6()
}

func isHeadless(s *corev1.Service) bool { return s.Spec.ClusterIP == corev1.ClusterIPNone }

// describe returns a Service as a task sees it, and whether it was cut to size. The Service is nil if it does not exist.
func describe(name channel.ServiceName, s *corev1.Service, from []*slice, reach families) (_ channel.Service, cut bool) {
	out := channel.Service{ServiceName: name, Missing: s == nil}
	if s == nil {
		return out, false
	}
	if s.Spec.Type == corev1.ServiceTypeExternalName {
		out.ExternalName = s.Spec.ExternalName
		return out, false
	}
	if out.Headless = isHeadless(s); !out.Headless {
		out.AffinitySeconds = affinitySeconds(s)
	}
	for _, p := range s.Spec.Ports {
		if port, ok := portOf(p.Port, p.Protocol); ok {
			out.Ports = append(out.Ports, channel.ServicePort{Port: port, Name: p.Name})
		} else if p.Protocol == corev1.ProtocolSCTP && !out.Headless {
			out.SCTPPorts = append(out.SCTPPorts, p.Port)
		}
	}
	out.Endpoints, cut = merge(candidates(s, out.Ports, from, reach), out.Headless, min(maxEndpoints, maxTargets/max(len(out.Ports), 1)))
	return out, cut
}

func affinitySeconds(s *corev1.Service) int32 {
	if s.Spec.SessionAffinity != corev1.ServiceAffinityClientIP {
		return 0
	}
	if c := s.Spec.SessionAffinityConfig; c != nil && c.ClientIP != nil && c.ClientIP.TimeoutSeconds != nil {
		return *c.ClientIP.TimeoutSeconds
	}
	return corev1.DefaultClientIPServiceAffinitySeconds
}

// tier orders the endpoints behind a ClusterIP. Each port uses only the best tier that it has, so that a
// draining endpoint is the last resort, and a pod with an address of each family does not count twice.
type tier int

const (
	readyV4 tier = iota
	readyV6
	drainingV4
	drainingV6
	unusable
)

func tierOf(s *corev1.Service, e endpoint) tier {
	ready := e.ready || s.Spec.PublishNotReadyAddresses
	switch {
	case ready && (e.address.Is4() || isHeadless(s)):
		return readyV4
	case ready:
		return readyV6
	case !e.draining || isHeadless(s):
		return unusable
	case e.address.Is4():
		return drainingV4
	}
	return drainingV6
}

// candidate is an endpoint to use. Those of one slice and tier share their targets.
type candidate struct {
	*endpoint
	targets []uint16
}

func candidates(s *corev1.Service, ports []channel.ServicePort, from []*slice, reach families) (found []candidate) {
	// group is the endpoints of one slice and tier, with the slice's number for each of the Service's ports that it has.
	type group struct {
		members []*endpoint
		numbers map[int]uint16
	}
	// A slice's port belongs to the Service's port of the same name and protocol.
	positions := map[string]int{}
	for i, port := range ports {
		positions[port.Name] = i
	}
	var tiers [unusable][]group
	for _, one := range from {
		numbers := map[int]uint16{}
		for _, port := range one.ports {
			if i, named := positions[port.Name]; named && ports[i].UDP == port.UDP {
				numbers[i] = port.Number
			}
		}
		var members [unusable][]*endpoint
		for i, e := range one.endpoints {
			if t := tierOf(s, e); t != unusable && reach.has(e.address) {
				members[t] = append(members[t], &one.endpoints[i])
			}
		}
		for t := range members {
			if len(members[t]) > 0 {
				tiers[t] = append(tiers[t], group{members[t], numbers})
			}
		}
	}
	servedBy := map[int]int{}
	for t, groups := range tiers {
		for _, g := range groups {
			targets, useful := make([]uint16, len(ports)), isHeadless(s)
			for i, number := range g.numbers {
				if best, served := servedBy[i]; !served || best == t {
					servedBy[i], targets[i], useful = t, number, true
				}
			}
			if useful {
				for _, e := range g.members {
					found = append(found, candidate{e, targets})
				}
			}
		}
	}
	return found
}

// merge puts endpoints in a fixed order, and joins the entries that one has in several slices, unless their targets differ.
func merge(found []candidate, headless bool, limit int) (merged []channel.ServiceEndpoint, cut bool) {
	slices.SortFunc(found, func(a, b candidate) int {
		if order := a.address.Compare(b.address); order != 0 {
			return order
		}
		return cmp.Or(cmp.Compare(a.hostname, b.hostname), slices.Compare(a.targets, b.targets))
	})
	for _, c := range found {
		next := channel.ServiceEndpoint{Address: c.address, Targets: c.targets}
		if headless {
			next.Hostname = c.label()
		}
		if n := len(merged) - 1; n >= 0 && merged[n].Address == next.Address && merged[n].Hostname == next.Hostname {
			if joined, agree := join(merged[n].Targets, next.Targets); agree {
				merged[n].Targets = joined
				continue
			}
		}
		if len(merged) == limit {
			return merged, true
		}
		merged = append(merged, next)
	}
	return merged, false
}

func join(a, b []uint16) (joined []uint16, agree bool) {
	joined = make([]uint16, len(a))
	for i := range a {
		if a[i] != 0 && b[i] != 0 && a[i] != b[i] {
			return nil, false
		}
		joined[i] = max(a[i], b[i])
	}
	return joined, true
}

var dashes = strings.NewReplacer(".", "-", ":", "-")

// label names an endpoint below a headless Service. As in CoreDNS, one without a hostname is named after its address.
func (e endpoint) label() string {
	if e.hostname != "" {
		return e.hostname
	}
	label := dashes.Replace(e.address.String())
	if strings.HasSuffix(label, "-") {
		label += "0"
	}
	return label
}
