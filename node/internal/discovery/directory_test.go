package discovery

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/metrics"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/controlplane/controlplanetest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	if err := wait.PollUntilContextTimeout(t.Context(), 5*time.Millisecond, 2*time.Minute, true, func(context.Context) (bool, error) { return done(), nil }); err != nil {
		t.Fatalf("waiting until %s: %v", what, err)
	}
}

func run(t *testing.T, kube kubernetes.Interface, forAgents bool) *Directory {
	d := New(Config{Kube: kube, ForAgents: forAgents, Metrics: metrics.New(), Log: slog.New(slog.DiscardHandler)})
	var running sync.WaitGroup
	running.Go(func() { d.Run(t.Context()) })
	t.Cleanup(running.Wait)
	return d
}

func gauge(d *Directory, name string) float64 {
	for _, family := range must(d.cfg.Metrics.Registry.Gather()) {
		if family.GetName() == "fargate_kubelet_"+name {
			return family.Metric[0].GetGauge().GetValue()
		}
	}
	panic("no metric " + name)
}

// listener keeps what an agent would. It is told only once it has been woken.
type listener struct {
	*Subscriber
	t     *testing.T
	pod   *corev1.Pod
	woken atomic.Bool

	namespaces, neighbours map[string]bool
	ports                  []channel.Port
	services               map[string]channel.Service
	reserve                []channel.Service
	pointers               map[string]string
	// frames are those of Services.
	frames [][]byte
}

func listen(t *testing.T, d *Directory, namespace string) *listener {
	l := &listener{
		t: t, pod: &corev1.Pod{}, namespaces: map[string]bool{}, neighbours: map[string]bool{},
		services: map[string]channel.Service{}, pointers: map[string]string{},
	}
	l.Subscriber = d.NewSubscriber(namespace, []string{"10.1.1.1"}, func() { l.woken.Store(true) })
	t.Cleanup(l.Close)
	l.Begin()
	return l
}

func (l *listener) tell() bool {
	return l.Tell(func() *corev1.Pod { return l.pod }, func(news News) error {
		var message channel.ToAgent
		if err := channel.Read(bytes.NewReader(news.Frame), channel.MaxToAgent, &message); err != nil {
			l.t.Fatal(err)
		}
		d := message.Discovery
		apply(l.namespaces, d.Namespaces)
		apply(l.neighbours, d.Neighbours)
		if d.TargetedPorts != nil {
			l.ports = *d.TargetedPorts
		}
		for _, s := range d.Services {
			l.services[s.Name], l.frames = s, append(l.frames, news.Frame)
		}
		if d.Reserve != nil {
			l.reserve = *d.Reserve
		}
		for _, p := range d.Pointers {
			l.pointers[p.Address.String()] = strings.Join(p.Names, " ")
		}
		return nil
	})
}

func apply(set map[string]bool, changes *channel.NameChanges) {
	if changes == nil {
		return
	}
	if changes.Reset {
		clear(set)
	}
	for _, name := range changes.Added {
		set[name] = true
	}
	for _, name := range changes.Removed {
		delete(set, name)
	}
}

func (l *listener) until(what string, done func() bool) {
	l.t.Helper()
	eventually(l.t, what, func() bool {
		if l.woken.Swap(false) {
			l.tell()
		}
		return done()
	})
}

func (l *listener) follow(name string) {
	l.Take(&channel.Interest{Subscribe: []channel.ServiceName{{Namespace: l.namespace, Name: name}}})
}

func (l *listener) untilEndpoint(name, address string) {
	l.t.Helper()
	l.until(name+" is at "+address, func() bool {
		endpoints := l.services[name].Endpoints
		return len(endpoints) == 1 && endpoints[0].Address.String() == address
	})
}

// place is a namespace of a test's own.
type place struct {
	t    *testing.T
	kube kubernetes.Interface
	name string
}

func newPlace(t *testing.T, kube kubernetes.Interface, name string) place {
	t.Parallel()
	must(kube.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{}))
	return place{t, kube, name}
}

func (p place) addService(name, spec string) *corev1.Service {
	s := parse[corev1.Service](p.t, "metadata: {name: "+name+"}, spec: {ports: [{port: 80}], "+spec+"}")
	return must(p.kube.CoreV1().Services(p.name).Create(p.t.Context(), s, metav1.CreateOptions{}))
}

func (p place) putSlice(name, service, endpoints string) {
	s := parse[discoveryv1.EndpointSlice](p.t, fmt.Sprintf(
		"metadata: {name: %s, labels: {%s: %s}}, addressType: IPv4, ports: [{port: 8080}], endpoints: [%s]", name, discoveryv1.LabelServiceName, service, endpoints))
	client := p.kube.DiscoveryV1().EndpointSlices(p.name)
	if _, err := client.Create(p.t.Context(), s, metav1.CreateOptions{}); err != nil {
		must(client.Update(p.t.Context(), s, metav1.UpdateOptions{}))
	}
}

func manyEndpoints(n int) (text string) {
	for i := range n {
		text += fmt.Sprintf("{addresses: [10.9.0.%d]}, ", i+1)
	}
	return text
}

func TestDirectory(t *testing.T) {
	plane := controlplanetest.APIServer(t)
	kube := plane.Client()
	d := run(t, kube, true)
	as := func(user string) kubernetes.Interface {
		config := plane.RESTConfig()
		config.Impersonate.UserName = user
		return kubernetes.NewForConfigOrDie(config)
	}
	grant := func(t *testing.T, user, role, verbs, resources string) {
		meta := metav1.ObjectMeta{Name: user + "-" + role}
		must(kube.RbacV1().ClusterRoles().Create(t.Context(), &rbacv1.ClusterRole{ObjectMeta: meta, Rules: []rbacv1.PolicyRule{
			{APIGroups: []string{"", discoveryv1.GroupName}, Verbs: strings.Fields(verbs), Resources: strings.Fields(resources)},
		}}, metav1.CreateOptions{}))
		must(kube.RbacV1().ClusterRoleBindings().Create(t.Context(), &rbacv1.ClusterRoleBinding{
			ObjectMeta: meta, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: meta.Name}, Subjects: []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: user}},
		}, metav1.CreateOptions{}))
	}

	t.Run("a Service is followed from before it exists until it goes", func(t *testing.T) {
		p := newPlace(t, kube, "life")
		l := listen(t, d, p.name)
		l.pod = parse[corev1.Pod](t, "metadata: {labels: {app: web}}")
		l.follow("web")
		l.until("it is missing", func() bool { return l.services["web"].Missing && l.namespaces[p.name] && l.ports != nil })
		p.addService("web", "selector: {app: web}")
		p.putSlice("a", "web", "{addresses: [10.0.0.1]}")
		l.untilEndpoint("web", "10.0.0.1")
		l.until("it is a neighbour that targets the pod", func() bool { return l.neighbours["web"] && len(l.ports) == 1 })
		l.pod = &corev1.Pod{}
		if l.tell(); len(l.ports) != 0 {
			t.Errorf("without its label, the pod is targeted at %v", l.ports)
		}
		p.putSlice("a", "another", "{addresses: [10.0.0.1]}")
		l.until("it has lost its slice", func() bool { return len(l.services["web"].Endpoints) == 0 })
		must(0, kube.CoreV1().Services(p.name).Delete(t.Context(), "web", metav1.DeleteOptions{}))
		l.until("it is gone", func() bool { return l.services["web"].Missing && len(l.neighbours) == 0 })
		must(kube.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "later"}}, metav1.CreateOptions{}))
		l.until("a new namespace is known", func() bool { return l.namespaces["later"] && l.namespaces["default"] })
	})

	t.Run("a slow agent gets only the newest state, in the bytes that the others got", func(t *testing.T) {
		p := newPlace(t, kube, "slow")
		p.addService("web", "")
		quick, slow := listen(t, d, p.name), listen(t, d, p.name)
		quick.follow("web")
		slow.follow("web")
		slow.until("it knows the first neighbour", func() bool { return slow.neighbours["web"] })
		slow.frames = nil
		for _, n := range []string{"1", "2", "3"} {
			p.putSlice("a", "web", "{addresses: [10.0.0."+n+"]}")
			p.addService("other"+n, "")
			quick.untilEndpoint("web", "10.0.0."+n)
			quick.until("it knows the neighbour", func() bool { return quick.neighbours["other"+n] })
		}
		slow.untilEndpoint("web", "10.0.0.3")
		if len(slow.frames) != 1 || &slow.frames[0][0] != &quick.frames[len(quick.frames)-1][0] || len(slow.neighbours) != 4 {
			t.Errorf("got %q, and the neighbours %v", slow.frames, slow.neighbours)
		}
		slow.follow("web")
		slow.until("a repeated subscription is answered", func() bool { return len(slow.frames) == 2 })
	})

	t.Run("an agent is sent its small neighbours unasked", func(t *testing.T) {
		p := newPlace(t, kube, "reserve")
		l := listen(t, d, p.name)
		holds := func(want string) {
			t.Helper()
			l.until("the reserve is "+want, func() bool {
				var got []string
				for _, s := range l.reserve {
					got = append(got, s.Name)
					for _, e := range s.Endpoints {
						got = append(got, e.Address.String())
					}
				}
				return strings.Join(got, " ") == want
			})
		}
		p.addService("db", "")
		p.addService("crowd", "")
		p.putSlice("a", "db", "{addresses: [10.0.0.1]}")
		holds("crowd db 10.0.0.1")
		p.putSlice("a", "db", "{addresses: [10.0.0.2]}")
		p.putSlice("b", "crowd", manyEndpoints(maxReserveEndpoints+1))
		holds("db 10.0.0.2")
		must(0, kube.CoreV1().Services(p.name).Delete(t.Context(), "db", metav1.DeleteOptions{}))
		holds("")
	})

	t.Run("the reserve is bounded", func(t *testing.T) {
		p := newPlace(t, kube, "full")
		l := listen(t, d, p.name)
		for i := range 20 {
			p.addService(fmt.Sprint("s", i), "")
			p.putSlice(fmt.Sprint("s", i), fmt.Sprint("s", i), manyEndpoints(maxReserveEndpoints))
		}
		l.until("some are left out", func() bool {
			return len(l.neighbours) == 20 && len(l.reserve) > 1 && len(l.reserve) < 20 &&
				!slices.ContainsFunc(l.reserve, func(s channel.Service) bool { return len(s.Endpoints) != maxReserveEndpoints })
		})
		if size := len(must(json.Marshal(l.reserve))); size > maxReserveBytes+1 {
			t.Errorf("it has %d bytes", size)
		}
		const pods = 5000
		news, cost := d.buildReserve(reserveView{p.name, l.reach}, nil)
		if rate := float64(pods*len(news.Frame)) / restAfter(pods, cost).Seconds(); rate > 5e6 {
			t.Errorf("constant changes would send %.0f bytes a second", rate)
		}
	})

	t.Run("addresses have names", func(t *testing.T) {
		p := newPlace(t, kube, "reverse")
		virtual := p.addService("api", "").Spec.ClusterIP
		p.addService("db", "clusterIP: None")
		p.putSlice("a", "api", "{addresses: [10.7.0.4]}")
		p.putSlice("b", "db", "{addresses: [10.7.0.1], hostname: db-0}, {addresses: [10.7.0.2]}, {addresses: [10.7.0.3], conditions: {ready: false}}")
		l := listen(t, d, p.name)
		l.follow("db")
		l.until("the endpoints are known", func() bool { return len(l.services["db"].Endpoints) == 2 })
		for address, want := range map[string]string{
			virtual: "api.reverse.svc", "10.7.0.1": "db-0.db.reverse.svc", "10.7.0.2": "10-7-0-2.db.reverse.svc", "10.7.0.3": "", "10.7.0.4": "",
		} {
			l.Take(&channel.Interest{Reverse: []netip.Addr{netip.MustParseAddr(address)}})
			l.tell()
			if got, answered := l.pointers[address]; !answered || got != want {
				t.Errorf("%s: got %q, want %q", address, got, want)
			}
		}
	})

	t.Run("subscriptions are bounded, and leave nothing behind", func(t *testing.T) {
		t.Parallel()
		d := run(t, kube, true)
		l := listen(t, d, "default")
		l.follow(strings.Repeat("x", 64))
		for i := range channel.MaxSubscriptions + 1 {
			l.follow(fmt.Sprint("s", i))
		}
		l.until("they are answered", func() bool { return len(l.services) > 0 })
		if n := gauge(d, "service_subscriptions"); n != channel.MaxSubscriptions || len(l.services) != channel.MaxSubscriptions || !l.services["s999"].Missing {
			t.Errorf("%v subscriptions, and %d answers", n, len(l.services))
		}
		l.Take(&channel.Interest{Unsubscribe: []channel.ServiceName{{Namespace: "default", Name: "s0"}}})
		l.follow("kubernetes")
		l.until("there is room for another", func() bool { return len(l.services["kubernetes"].Ports) == 1 })
		l.Close()
		l.follow("late")
		if n := len(d.serviceFeeds.open) + len(d.namespaceFeeds.open) + len(d.neighbourhoodFeeds.open) + len(d.reserveFeeds.open); n != 0 || gauge(d, "service_subscriptions") != 0 {
			t.Errorf("%d feeds and %v subscriptions are left", n, gauge(d, "service_subscriptions"))
		}
	})

	for user, verbs := range map[string]string{"old": "get", "listing": "list"} {
		t.Run("with "+user+" RBAC agents are told nothing until the rest arrives", func(t *testing.T) {
			t.Parallel()
			grant(t, user, "services", "list watch", "services")
			grant(t, user, "some", verbs, "endpointslices namespaces")
			d := run(t, as(user), true)
			l := listen(t, d, "default")
			l.follow("kubernetes")
			if err := d.Await(t.Context()); !errors.Is(err, ErrDenied) {
				t.Fatalf("got %v", err)
			}
			eventually(t, "the gauge says so", func() bool { return gauge(d, "services_unavailable") == 1 })
			if l.woken.Store(false); l.tell() || len(l.services)+len(l.namespaces) > 0 {
				t.Errorf("the agent was told of %v and %v", l.services, l.namespaces)
			}
			grant(t, user, "all", "list watch", "endpointslices namespaces")
			l.until("the agent is told", func() bool { return len(l.services["kubernetes"].Ports) == 1 })
			if err := d.Await(t.Context()); err != nil || gauge(d, "services_unavailable") != 0 {
				t.Errorf("got %v, and the gauge is %v", err, gauge(d, "services_unavailable"))
			}
		})
	}

	t.Run("a denied read is an error, not an absence", func(t *testing.T) {
		t.Parallel()
		if _, err := run(t, as("nobody"), false).Visible(t.Context(), "default"); !apierrors.IsForbidden(err) {
			t.Errorf("got %v", err)
		}
	})

	t.Run("a namespace sees its Services and the API server's", func(t *testing.T) {
		p := newPlace(t, kube, "visible")
		p.addService("db", "")
		place{t, kube, "default"}.addService("db", "")
		d := run(t, kube, false)
		eventually(t, "both are listed", func() bool {
			var names []string
			for _, s := range must(d.Visible(t.Context(), p.name)) {
				names = append(names, s.Namespace+"/"+s.Name)
			}
			slices.Sort(names)
			return strings.Join(names, " ") == "default/kubernetes visible/db"
		})
	})
}
