package main

import (
	"fmt"
	"net/netip"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

const (
	serviceCount      = 1000
	serviceNamespaces = 50
	endpointsEach     = 5
	servicesUsed      = 3
	endpointChanges   = 100
	endpointChangeGap = 50 * time.Millisecond
)

// nthService spreads the Services over namespaces, of which the pods' own is the first.
func nthService(i int) channel.ServiceName {
	name := channel.ServiceName{Namespace: namespace, Name: fmt.Sprint("service-", i%serviceCount)}
	if n := i % serviceNamespaces; n > 0 {
		name.Namespace = fmt.Sprint("team-", n)
	}
	return name
}

// sliceOf has a Service's endpoints, with a port that tells each version from the others. Nothing calls them.
func sliceOf(i int, port int32) *discoveryv1.EndpointSlice {
	name := nthService(i)
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta: metav1.ObjectMeta{Namespace: name.Namespace, Name: name.Name, Labels: map[string]string{
			discoveryv1.LabelServiceName: name.Name, discoveryv1.LabelManagedBy: "endpointslice-controller.k8s.io",
		}},
		AddressType: discoveryv1.AddressTypeIPv4, Ports: []discoveryv1.EndpointPort{{Name: new("http"), Port: &port}},
	}
	for n := range endpointsEach {
		address := netip.AddrFrom4([4]byte{10, byte(100 + n), byte(i / 250), byte(1 + i%250)})
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{Addresses: []string{address.String()}})
	}
	return slice
}

func (r *rig) createServices() {
	for i := 1; i < serviceNamespaces; i++ {
		_, err := r.kube.CoreV1().Namespaces().Create(r.ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: nthService(i).Namespace}}, metav1.CreateOptions{})
		must(err)
	}
	concurrently(serviceCount, func(i int) error {
		name := nthService(i)
		service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: name.Name}, Spec: corev1.ServiceSpec{
			Selector: map[string]string{"app": name.Name}, Ports: []corev1.ServicePort{{Name: "http", Port: 80, TargetPort: intstr.FromString("http")}},
		}}
		if _, err := r.kube.CoreV1().Services(name.Namespace).Create(r.ctx, service, metav1.CreateOptions{}); err != nil {
			return err
		}
		_, err := r.kube.DiscoveryV1().EndpointSlices(name.Namespace).Create(r.ctx, sliceOf(i, 8080), metav1.CreateOptions{})
		return err
	})
}

// useServices has each pod subscribe to its share. The first hundred all use the first Service.
func (r *rig) useServices() {
	for i, p := range r.pods {
		names := make([]channel.ServiceName, servicesUsed)
		for n := range names {
			names[n] = nthService(servicesUsed*i + n)
		}
		if i < 100 {
			names[0] = nthService(0)
		}
		r.runtime.Subscribe(r.watcher.sight(p).address, names...)
	}
	r.await("the subscriptions", func() bool {
		r.sleep(200 * time.Millisecond)
		return int(r.metric("service_subscriptions")) >= servicesUsed*len(r.pods)
	})
}

// arrivals times the versions of the first Service. A listener that skips a version hears of it with the next.
type arrivals struct {
	mu    sync.Mutex
	sent  []time.Time
	heard map[string]int
	lags  sample
}

const firstVersionPort = 10_000

func (a *arrivals) send() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.sent = append(a.sent, time.Now())
}

func (a *arrivals) hear(listener string, version int) {
	now := time.Now()
	a.mu.Lock()
	defer a.mu.Unlock()
	for ; a.heard[listener] <= version; a.heard[listener]++ {
		a.lags = append(a.lags, now.Sub(a.sent[a.heard[listener]]))
	}
}

func (a *arrivals) count() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return len(a.lags)
}

// endpointLag times a change of an EndpointSlice, from before its write to each subscribed pod, and to a watch of our own.
func (r *rig) endpointLag() {
	f := medianOfRuns(r.changeEndpoints)
	report(fmt.Sprintf("endpoint change, %d subscribers", len(r.pods)), "%s, a direct watch %s", f.comparison(), target("p99 250 ms", f["p99"] <= 250))
}

func (r *rig) changeEndpoints(run int) figures {
	firstPort := firstVersionPort + run*endpointChanges
	pods, direct := &arrivals{heard: map[string]int{}}, &arrivals{heard: map[string]int{}}
	changing, slices := nthService(0), r.kube.DiscoveryV1().EndpointSlices(namespace)
	r.runtime.OnService(func(address string, s channel.Service) {
		if s.ServiceName == changing && len(s.Endpoints) > 0 {
			pods.hear(address, int(s.Endpoints[0].Targets[0])-firstPort)
		}
	})
	defer r.runtime.OnService(nil)
	watch, err := slices.Watch(r.ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + changing.Name, ResourceVersion: "0"})
	must(err)
	defer watch.Stop()
	go func() {
		for event := range watch.ResultChan() {
			if slice, ok := event.Object.(*discoveryv1.EndpointSlice); ok {
				direct.hear("watch", int(*slice.Ports[0].Port)-firstPort)
			}
		}
	}()
	for version := range endpointChanges {
		r.sleep(endpointChangeGap)
		pods.send()
		direct.send()
		_, err := slices.Update(r.ctx, sliceOf(0, int32(firstPort+version)), metav1.UpdateOptions{})
		must(err)
	}
	r.await("the endpoints' changes", func() bool { return pods.count() == endpointChanges*len(r.pods) && direct.count() == endpointChanges })
	return pods.lags.against(direct.lags)
}
