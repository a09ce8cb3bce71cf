package payload

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
)

func network(m *podmodel.Model, s Sources) *channel.Network {
	config := m.DNS.Config
	out := &channel.Network{Hostnames: m.Hostnames(), Nameservers: config.Nameservers, Searches: config.Searches, OnlyOwn: m.DNS.Policy == corev1.DNSNone}
	for _, option := range config.Options {
		text := option.Name
		if option.Value != nil && *option.Value != "" {
			text += ":" + *option.Value
		}
		out.Options = append(out.Options, text)
	}
	if owned := m.OwnedPorts(s.Images); s.HasServices(m) && !podmodel.HasDNSPort(owned) {
		out.Cluster = &channel.Cluster{Domain: m.DNS.ClusterDomain, Namespace: m.Namespace, OwnedPorts: owned, OnlyExposed: m.OnlyExposed(owned)}
		out.Nameservers = nil
		for _, server := range config.Nameservers {
			if s.IsClusterDNS(server) {
				server = channel.DNSHost
			}
			// Under ClusterFirst the agent is the first server already.
			if out.OnlyOwn || server != channel.DNSHost {
				out.Nameservers = append(out.Nameservers, server)
			}
		}
	}
	return out
}
