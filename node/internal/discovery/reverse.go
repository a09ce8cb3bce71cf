package discovery

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

// maxPointerNames bounds the work of one reverse look-up.
const maxPointerNames = 16

func clusterIPs(s *corev1.Service) []string {
	if isHeadless(s) {
		return nil
	}
	return s.Spec.ClusterIPs
}

func namedAddresses(s *slice) (addresses []string) {
	if s.mayBeHeadless {
		for _, e := range s.endpoints {
			addresses = append(addresses, e.address.String())
		}
	}
	return addresses
}

// ServiceAt returns the Service with this ClusterIP, or nil. It must not be changed.
func (d *Directory) ServiceAt(address netip.Addr) *corev1.Service {
	if found := d.services.find(byAddress, address.Unmap().String()); len(found) > 0 {
		return found[0]
	}
	return nil
}

// pointer names an address as the Kubernetes DNS specification does: a ClusterIP, or a ready endpoint of a headless Service.
func (d *Directory) pointer(address netip.Addr) channel.Pointer {
	var names []string
	plain := address.Unmap()
	if s := d.ServiceAt(address); s != nil {
		names = append(names, s.Name+"."+s.Namespace+".svc")
	}
	for _, one := range d.slices.find(byAddress, plain.String()) {
		s := d.services.get(one.service.Namespace, one.service.Name)
		if s == nil || !isHeadless(s) || len(names) >= maxPointerNames {
			continue
		}
		if i := slices.IndexFunc(one.endpoints, func(e endpoint) bool { return e.address == plain && tierOf(s, e) != unusable }); i >= 0 {
			names = append(names, one.endpoints[i].label()+"."+s.Name+"."+s.Namespace+".svc")
		}
	}
	slices.Sort(names)
	return channel.Pointer{Address: address, Names: slices.Compact(names)}
}
