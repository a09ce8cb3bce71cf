package agents

import (
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/metrics"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/controlplane/controlplanetest"
	"github.com/fargate-kubelet/fargate-kubelet/node/internal/discovery"
)

// newServicesBench has pods that want Services. Its Directory stays empty until run is called.
func newServicesBench(t *testing.T, kube kubernetes.Interface) (b *bench, run func()) {
	t.Parallel()
	b = newBench(t)
	b.clusterDomain = "cluster.local"
	b.sources.pod.Store(&channel.Pod{Network: &channel.Network{Cluster: &channel.Cluster{}}})
	b.sources.secret.Store(new(""))
	b.pool.cfg.Directory = discovery.New(discovery.Config{Kube: kube, ForAgents: true, Metrics: metrics.New(), Log: slog.New(slog.DiscardHandler)})
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	return b, func() { running.Go(func() { b.pool.cfg.Directory.Run(t.Context()) }) }
}

func (a *fakeAgent) subscribe(name string) {
	a.send(channel.ToNode{Interest: &channel.Interest{Subscribe: []channel.ServiceName{{Namespace: metav1.NamespaceDefault, Name: name}}}})
}

func (a *fakeAgent) receiveDiscovery(is func(*channel.Discovery) bool) *channel.Discovery {
	a.Helper()
	return a.receive(func(m channel.ToAgent) bool { return m.Discovery != nil && is(m.Discovery) }).Discovery
}

func hasService(d *channel.Discovery) bool { return len(d.Services) > 0 }

func (a *fakeAgent) renewsWithServices() bool {
	a.send(channel.ToNode{Renew: []string{"app"}})
	a.receive(func(m channel.ToAgent) bool { return m.Renewal != nil })
	return a.sources.renewedWithServices.Load()
}

func TestServices(t *testing.T) {
	t.Parallel()
	plane := controlplanetest.APIServer(t)
	kube := plane.Client()
	addService := func(t *testing.T, name string) {
		_, err := kube.CoreV1().Services(metav1.NamespaceDefault).Create(t.Context(), &corev1.Service{
			ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.ServiceSpec{Selector: map[string]string{"app": name}, Ports: []corev1.ServicePort{{Port: 80}}},
		}, metav1.CreateOptions{})
		must(t, err)
	}
	addService(t, "web")
	fresh := channel.ToNode{Report: &channel.Report{Seq: 1, Revision: channel.Revision}}
	withCluster := channel.ToNode{Report: &channel.Report{Seq: 2, Revision: channel.Revision, HasPod: true, HasCluster: true}}

	t.Run("the names come before the pod, and targeted ports follow its labels", func(t *testing.T) {
		b, run := newServicesBench(t, kube)
		a := b.follow("pod")
		a.send(fresh)
		run()
		var namespaces, neighbours, ports bool
		pod := a.receive(func(m channel.ToAgent) bool {
			if d := m.Discovery; d != nil {
				namespaces = namespaces || d.Namespaces != nil && d.Namespaces.Reset && slices.Contains(d.Namespaces.Added, "default")
				neighbours = neighbours || d.Neighbours != nil && d.Neighbours.Reset && slices.Contains(d.Neighbours.Added, "web")
				ports = ports || d.TargetedPorts != nil
			}
			return isPod(m)
		}).Pod
		if !namespaces || !neighbours || !ports || pod.Network.Cluster == nil || !a.renewsWithServices() {
			t.Errorf("namespaces %v, neighbours %v, ports %v, and then %+v", namespaces, neighbours, ports, pod.Network)
		}
		a.change(func(link *intent.Link) {
			link.Pod = link.Pod.DeepCopy()
			link.Pod.Labels = map[string]string{"app": "web"}
		})
		a.receiveDiscovery(func(d *channel.Discovery) bool { return d.TargetedPorts != nil && len(*d.TargetedPorts) == 1 })
	})

	t.Run("a new leader waits for its caches, and each connection starts afresh", func(t *testing.T) {
		b, run := newServicesBench(t, kube)
		a := b.follow("pod")
		a.subscribe("web")
		a.send(withCluster)
		a.awaitReport(hasSeq(2))
		run()
		if got := a.receiveDiscovery(hasService).Services[0]; got.Missing {
			t.Errorf("got %+v", got)
		}
		must(t, a.conn.Close())
		a.accept()
		a.send(withCluster)
		a.receiveDiscovery(func(d *channel.Discovery) bool { return d.Neighbours != nil && d.Neighbours.Reset })
		a.subscribe("absent")
		if got := a.receiveDiscovery(hasService).Services[0]; got.Name != "absent" || !got.Missing {
			t.Errorf("got %+v", got)
		}
	})

	t.Run("a change does not wait for the volumes of other pods", func(t *testing.T) {
		b, run := newServicesBench(t, kube)
		for _, slots := range []semaphore{b.pool.senders.urgent, b.pool.senders.large, b.pool.senders.updates} {
			for range cap(slots) {
				slots <- struct{}{}
			}
		}
		run()
		a := b.follow("pod")
		a.send(withCluster)
		a.subscribe("later")
		a.receiveDiscovery(hasService)
		addService(t, "later")
		a.receiveDiscovery(func(d *channel.Discovery) bool { return hasService(d) && !d.Services[0].Missing })
	})

	nobody := plane.RESTConfig()
	nobody.Impersonate.UserName = "nobody"
	for cause, cfg := range map[string]discovery.Config{"RBAC": {Kube: kubernetes.NewForConfigOrDie(nobody), ForAgents: true}, "--services=false": {Kube: kube}} {
		t.Run("a running pod's Services go stale, and it is told to look at "+cause, func(t *testing.T) {
			b, run := newServicesBench(t, kube)
			cfg.Metrics, cfg.Log = metrics.New(), slog.New(slog.DiscardHandler)
			b.pool.cfg.Directory = discovery.New(cfg)
			a := b.follow("pod")
			a.send(withCluster)
			a.awaitReport(hasSeq(2))
			run()
			b.awaitEvent(func(e channel.Event) bool {
				return e.Warning && e.Reason == reasonStaleServices && strings.Contains(e.Message, cause)
			})
		})
	}
	for cause, c := range map[string]struct {
		kube     kubernetes.Interface
		revision int
	}{"RBAC": {kubernetes.NewForConfigOrDie(nobody), channel.Revision}, "--launcher-image": {kube, channel.RevisionInPlace}} {
		t.Run("a pod runs without Services, and is told to look at "+cause, func(t *testing.T) {
			b, run := newServicesBench(t, c.kube)
			run()
			a := b.follow("pod")
			a.send(channel.ToNode{Report: &channel.Report{Seq: 1, Revision: c.revision}})
			if first := a.receive(func(m channel.ToAgent) bool { return isPod(m) || m.Discovery != nil }); first.Pod == nil || first.Pod.Network.Cluster != nil {
				t.Errorf("got %+v", first)
			}
			b.awaitEvent(func(e channel.Event) bool {
				return e.Warning && e.Reason == reasonNoServices && strings.Contains(e.Message, cause)
			})
			if a.renewsWithServices() {
				t.Error("its next environment would have Services")
			}
		})
	}
}
