package controlplane

import (
	"context"
	"net/netip"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/network"
)

// exposeToTasks gives the kubernetes Service an endpoint that tasks can reach, if there can be tasks with a network.
func (c *ControlPlane) exposeToTasks(ctx context.Context) (err error) {
	if !network.Inside() {
		return nil
	}
	if c.forTasks, err = network.ExposeToTasks(c.apiAddress); err != nil {
		return err
	}
	address, err := netip.ParseAddrPort(c.TaskAddress())
	if err != nil {
		return err
	}
	_, err = c.client.DiscoveryV1().EndpointSlices(metav1.NamespaceDefault).Create(ctx, &discoveryv1.EndpointSlice{
		ObjectMeta:  metav1.ObjectMeta{Name: "kubernetes", Labels: map[string]string{discoveryv1.LabelServiceName: "kubernetes"}},
		AddressType: discoveryv1.AddressTypeIPv4,
		Endpoints:   []discoveryv1.Endpoint{{Addresses: []string{address.Addr().String()}, Conditions: discoveryv1.EndpointConditions{Ready: ptr.To(true)}}},
		Ports:       []discoveryv1.EndpointPort{{Name: ptr.To("https"), Port: ptr.To(int32(address.Port()))}},
	}, metav1.CreateOptions{})
	return err
}

// TaskAddress is the API server's host:port as tasks see it. It needs network.Enter.
func (c *ControlPlane) TaskAddress() string { return c.forTasks.Address() }
