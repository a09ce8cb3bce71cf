package discovery

import (
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

func trimMeta(m metav1.ObjectMeta) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: m.Namespace, Name: m.Name, ResourceVersion: m.ResourceVersion}
}

func trimNamespace(n *corev1.Namespace) *corev1.Namespace {
	return &corev1.Namespace{ObjectMeta: trimMeta(n.ObjectMeta)}
}

func trimService(s *corev1.Service) *corev1.Service {
	return &corev1.Service{ObjectMeta: trimMeta(s.ObjectMeta), Spec: corev1.ServiceSpec{
		Type: s.Spec.Type, ClusterIP: s.Spec.ClusterIP, ClusterIPs: s.Spec.ClusterIPs, ExternalName: s.Spec.ExternalName,
		Ports: s.Spec.Ports, Selector: s.Spec.Selector, PublishNotReadyAddresses: s.Spec.PublishNotReadyAddresses,
		SessionAffinity: s.Spec.SessionAffinity, SessionAffinityConfig: s.Spec.SessionAffinityConfig,
	}}
}

// slice is an EndpointSlice in a fraction of its size, since the node holds one entry for each pod in the cluster.
type slice struct {
	metav1.ObjectMeta
	service channel.ServiceName
	// mayBeHeadless is false only if Kubernetes' own controller says that the Service has a ClusterIP.
	mayBeHeadless bool
	ports         []channel.ServicePort
	endpoints     []endpoint
}

type endpoint struct {
	address  netip.Addr
	hostname string
	// draining means that it still serves while it terminates.
	ready, draining bool
}

func trimSlice(whole *discoveryv1.EndpointSlice) *slice {
	_, headless := whole.Labels[corev1.IsHeadlessService]
	s := &slice{
		ObjectMeta:    trimMeta(whole.ObjectMeta),
		service:       channel.ServiceName{Namespace: whole.Namespace, Name: whole.Labels[discoveryv1.LabelServiceName]},
		mayBeHeadless: headless || whole.Labels[discoveryv1.LabelManagedBy] != "endpointslice-controller.k8s.io",
	}
	if whole.AddressType == discoveryv1.AddressTypeFQDN {
		return s
	}
	for _, p := range whole.Ports {
		if port, ok := portOf(ptr.Deref(p.Port, 0), ptr.Deref(p.Protocol, "")); ok {
			s.ports = append(s.ports, channel.ServicePort{Port: port, Name: ptr.Deref(p.Name, "")})
		}
	}
	s.endpoints = make([]endpoint, 0, len(whole.Endpoints))
	for _, e := range whole.Endpoints {
		if len(e.Addresses) == 0 {
			continue
		}
		// Kubernetes gives no meaning to any address but the first.
		if address, err := netip.ParseAddr(e.Addresses[0]); err == nil {
			s.endpoints = append(s.endpoints, endpoint{
				address: address.Unmap(), hostname: ptr.Deref(e.Hostname, ""), ready: ptr.Deref(e.Conditions.Ready, true),
				draining: ptr.Deref(e.Conditions.Serving, true) && ptr.Deref(e.Conditions.Terminating, false),
			})
		}
	}
	return s
}

// portOf refuses SCTP, which the agent does not forward, and a number that is no port.
func portOf(number int32, protocol corev1.Protocol) (channel.Port, bool) {
	return channel.Port{Number: uint16(number), UDP: protocol == corev1.ProtocolUDP}, protocol != corev1.ProtocolSCTP && number > 0 && number < 1<<16
}
