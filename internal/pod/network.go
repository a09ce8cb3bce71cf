package pod

import (
	"cmp"
	"math"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// ServicesAnnotation, when false, runs a pod without Services.
const ServicesAnnotation = "fargate-kubelet.io/services"

// DefaultClusterDomain is the domain of nearly every cluster.
const DefaultClusterDomain = "cluster.local"

// dnsPort is where the agent answers names. A resolv.conf can name no other.
const dnsPort = 53

// DNS says how a pod resolves names, and what its own are.
type DNS struct {
	// Policy is ClusterFirst, Default or None. ClusterFirstWithHostNet is ClusterFirst for a pod with no host network.
	Policy corev1.DNSPolicy
	// Config is never nil.
	Config *corev1.PodDNSConfig
	// Subdomain is empty under hostnameOverride, which replaces the whole name.
	Subdomain      string
	HostnameAsFQDN bool

	// The fields below are set by Parse, and not by Read.

	// ClusterDomain is the node's.
	ClusterDomain string
	// OptedOut says that ServicesAnnotation is false.
	OptedOut bool
}

var noDNSConfig corev1.PodDNSConfig

func readDNS(spec *corev1.PodSpec) DNS {
	d := DNS{Policy: corev1.DNSClusterFirst, Config: cmp.Or(spec.DNSConfig, &noDNSConfig), HostnameAsFQDN: ptr.Deref(spec.SetHostnameAsFQDN, false)}
	if spec.DNSPolicy == corev1.DNSDefault || spec.DNSPolicy == corev1.DNSNone {
		d.Policy = spec.DNSPolicy
	}
	if ptr.Deref(spec.HostnameOverride, "") == "" {
		d.Subdomain = spec.Subdomain
	}
	return d
}

// WantsServices reports whether the node, the annotation and the policy all allow a wrapped task of this pod to have Services.
func (m *Model) WantsServices() bool {
	return m.DNS.ClusterDomain != "" && !m.DNS.OptedOut && m.DNS.Policy != corev1.DNSDefault
}

// InCluster reports whether a name is the cluster's domain, or lies below it.
func (d DNS) InCluster(name string) bool {
	return d.ClusterDomain != "" && strings.HasSuffix("."+strings.ToLower(strings.TrimSuffix(name, ".")), "."+d.ClusterDomain)
}

// Hostnames returns the names on the pod's own line of /etc/hosts, the full one first.
func (m *Model) Hostnames() []string {
	if m.DNS.Subdomain == "" || m.DNS.ClusterDomain == "" {
		return []string{m.Hostname}
	}
	return []string{m.Hostname + "." + m.DNS.Subdomain + "." + m.Namespace + ".svc." + m.DNS.ClusterDomain, m.Hostname}
}

// OwnedPorts returns, sorted, the ports that the pod declares, probes or hooks, and those that its images expose, of the images that were read.
func (m *Model) OwnedPorts(images map[string]task.Image) []channel.Port {
	var ports []channel.Port
	add := func(number int32, udp bool) {
		if number > 0 && number <= math.MaxUint16 {
			ports = append(ports, channel.Port{Number: uint16(number), UDP: udp})
		}
	}
	for _, c := range m.Containers {
		for _, p := range c.Ports {
			add(p.ContainerPort, p.Protocol == corev1.ProtocolUDP)
		}
		// A named port is a declared one, and reads as 0 here.
		for _, call := range c.Calls() {
			if slices.Contains([]string{"", "localhost", "127.0.0.1", "::1"}, call.Host) {
				add(int32(call.Port.IntValue()), false)
			}
		}
		for _, number := range images[c.Image].TCPPorts {
			add(int32(number), false)
		}
		for _, number := range images[c.Image].UDPPorts {
			add(int32(number), true)
		}
	}
	slices.SortFunc(ports, func(a, b channel.Port) int { return cmp.Compare(portRank(a), portRank(b)) })
	return slices.Compact(ports)
}

// OnlyExposed returns those of the owned ports that the pod's own spec does not name.
func (m *Model) OnlyExposed(owned []channel.Port) []channel.Port {
	declared := m.OwnedPorts(nil)
	return slices.DeleteFunc(slices.Clone(owned), func(p channel.Port) bool { return slices.Contains(declared, p) })
}

func portRank(p channel.Port) int {
	if p.UDP {
		return 2*int(p.Number) + 1
	}
	return 2 * int(p.Number)
}

// HasDNSPort reports whether a pod that owns these ports leaves the agent none on which to answer names.
func HasDNSPort(owned []channel.Port) bool {
	return slices.ContainsFunc(owned, func(p channel.Port) bool { return p.Number == dnsPort })
}

// Call is what a probe or a hook does: it runs Command, or else connects to Port on Host, which is empty for the pod itself.
type Call struct {
	// Field is the probe's or the hook's path in its container.
	Field   string
	Command []string
	Host    string
	Port    intstr.IntOrString
}

// Calls lists the container's probes and hooks.
func (c Container) Calls() (calls []Call) {
	add := func(field string, h corev1.ProbeHandler) {
		switch {
		case h.Exec != nil:
			calls = append(calls, Call{Field: field, Command: h.Exec.Command})
		case h.HTTPGet != nil:
			calls = append(calls, Call{Field: field, Host: h.HTTPGet.Host, Port: h.HTTPGet.Port})
		case h.TCPSocket != nil:
			calls = append(calls, Call{Field: field, Host: h.TCPSocket.Host, Port: h.TCPSocket.Port})
		case h.GRPC != nil:
			calls = append(calls, Call{Field: field, Port: intstr.FromInt32(h.GRPC.Port)})
		}
	}
	probe := func(field string, p *corev1.Probe) {
		if p != nil {
			add(field, p.ProbeHandler)
		}
	}
	hook := func(field string, h *corev1.LifecycleHandler) {
		if h != nil {
			add(field, corev1.ProbeHandler{Exec: h.Exec, HTTPGet: h.HTTPGet, TCPSocket: h.TCPSocket})
		}
	}
	probe("startupProbe", c.StartupProbe)
	probe("readinessProbe", c.ReadinessProbe)
	probe("livenessProbe", c.LivenessProbe)
	if c.Lifecycle != nil {
		hook("lifecycle.postStart", c.Lifecycle.PostStart)
		hook("lifecycle.preStop", c.Lifecycle.PreStop)
	}
	return calls
}
