package podenv

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
)

// nodeLocalDNS is the usual address of NodeLocal DNSCache, which is on an ordinary node's own interface.
const nodeLocalDNS = "169.254.20.10"

// HasServices reports whether the pod's agent is to answer the cluster's names.
func (s Sources) HasServices(m *podmodel.Model) bool {
	return m.WantsServices() && !s.WithoutServices && s.AsksClusterDNS(m)
}

// AsksClusterDNS reports whether the cluster's names would resolve for the pod on a kubelet. Under dnsPolicy None,
// that shows in a server that is the cluster's, or in a search domain that only the cluster's can answer.
func (s Sources) AsksClusterDNS(m *podmodel.Model) bool {
	if m.DNS.Policy == corev1.DNSNone {
		return slices.ContainsFunc(m.DNS.Config.Nameservers, s.IsClusterDNS) || slices.ContainsFunc(m.DNS.Config.Searches, m.DNS.InCluster)
	}
	return m.DNS.Policy == corev1.DNSClusterFirst
}

// IsClusterDNS reports whether a name server is the cluster's own, which a task cannot reach and the agent stands in for.
func (s Sources) IsClusterDNS(server string) bool {
	service := s.ServiceWithIP(server)
	return server == nodeLocalDNS || (service != nil && service.Namespace == metav1.NamespaceSystem)
}

// ServiceWithIP returns the Service whose ClusterIP the text is, or nil.
func (s Sources) ServiceWithIP(text string) *corev1.Service {
	if s.ServiceAt == nil {
		return nil
	}
	address, err := netip.ParseAddr(text)
	if err != nil {
		return nil
	}
	return s.ServiceAt(address)
}

// hostname is the HOSTNAME variable. It is the full name only where the launcher is sure to put that in /etc/hosts.
func (s Sources) hostname(m *podmodel.Model) string {
	if m.DNS.HostnameAsFQDN && !s.WithoutServices {
		return m.Hostnames()[0]
	}
	return m.Hostname
}
