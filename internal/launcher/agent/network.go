package agent

import (
	"errors"
	"log"
	"net"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/etc"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/local"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/proxy"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/resolver"
)

const dnsPort = 53

// The node reads 50 messages a second from a task. More would queue, until look-ups ran out of time and reports were late.
const (
	interestsPerSecond = 40
	interestBurst      = 40
)

// network gives the pod its names: the DNS server, the proxy behind it, resolv.conf and hosts.
type network struct {
	root local.Root
	view *resolver.View
	// dns is where to answer look-ups.
	dns  netip.AddrPort
	warn func(reason, message string)

	once sync.Once
	// files are for each shim to check. They are set before the agent has the pod.
	files []etc.File
}

func newNetwork(root local.Root, warn func(reason, message string)) *network {
	unreachable := func(message string) { warn("ServiceUnreachable", message) }
	services := proxy.New()
	services.OnLimit = unreachable
	dns := netip.AddrPortFrom(netip.MustParseAddr(channel.DNSHost), dnsPort)
	if root != "" {
		dns = netip.MustParseAddrPort("127.0.0.1:0")
	}
	return &network{root: root, view: resolver.NewView(services, unreachable), dns: dns, warn: warn}
}

// setUp acts on the first pod that it is given. No failure keeps that pod from starting.
func (n *network) setUp(pod *channel.Pod, agentPort int) {
	n.once.Do(func() {
		original := etc.Read(string(n.root))
		var server netip.Addr
		if hasCluster(pod) {
			var err error
			if server, err = n.serveDNS(pod.Network, original, agentPort); err != nil {
				n.warn("ServicesUnavailable", "The names of Services will not resolve in this pod: "+err.Error())
			}
		}
		files, warnings := etc.Wanted(pod, original, server)
		for _, warning := range warnings {
			n.warn("DNSConfigForming", warning)
		}
		var err error
		if n.files, err = etc.Install(string(n.root), files); err != nil {
			// Each shim mends its own view, or raises the Event.
			log.Printf("write the pod's files in /etc: %v", err)
		}
	})
}

func hasCluster(pod *channel.Pod) bool { return pod.Network != nil && pod.Network.Cluster != nil }

func (n *network) serveDNS(spec *channel.Network, original etc.Original, agentPort int) (netip.Addr, error) {
	n.view.SetPod(spec.Cluster.Namespace, append([]channel.Port{{Number: uint16(agentPort)}}, spec.Cluster.OwnedPorts...), spec.Cluster.OnlyExposed)
	if n.view.Owns(channel.Port{Number: dnsPort}) || n.view.Owns(channel.Port{Number: dnsPort, UDP: true}) {
		return netip.Addr{}, errors.New("it uses port 53 itself, which its DNS server needs. Move that listener to another port, and map it with a Service's targetPort")
	}
	n.view.SetSearches(original.Searches(spec))
	var outside []netip.AddrPort
	if n.root == "" {
		for _, address := range original.Upstreams(spec) {
			outside = append(outside, netip.AddrPortFrom(address, dnsPort))
		}
	}
	server, err := resolver.Listen(n.dns, spec.Cluster.Domain, n.view, outside)
	if err != nil {
		return netip.Addr{}, err
	}
	log.Printf("answering DNS on %s", server.Address())
	return server.Address().Addr(), nil
}

// sendInterests has a goroutine of its own, so that a look-up wakes nothing else in the agent.
func sendInterests(conn net.Conn, link *resolver.Link) {
	defer conn.Close()
	pace := rate.NewLimiter(interestsPerSecond, interestBurst)
	_ = link.SendInterests(func(interest *channel.Interest) error {
		// Look-ups that come during the pause share the next message.
		defer func() { time.Sleep(pace.Reserve().Delay()) }()
		return sendToNode(conn, channel.ToNode{Interest: interest})
	})
}
