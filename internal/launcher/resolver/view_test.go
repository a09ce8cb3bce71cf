package resolver

import (
	"fmt"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

var searchMisses = []string{
	"www.example.com.shop.svc", "www.example.com.svc", "www.example.com", "example.com.shop.svc", "example.com.svc", "com.svc",
	"api.other.shop.svc", "api.other.svc.shop.svc", "api.other.svc.svc", "localhost.shop.svc",
}

func TestSearchMissesDoNotAskTheNode(t *testing.T) {
	t.Parallel()
	w := newWorld(t, clusterIP("api.other", 80, 80))
	for _, name := range searchMisses {
		w.expect(name+domain, dns.TypeA, "NXDOMAIN")
	}
	w.expect("api.other.svc"+domain, dns.TypeA, "127.1.0.1")
	w.locked(func() {
		if len(w.subscribed) != 1 {
			t.Errorf("the subscriptions are %v", w.subscribed)
		}
	})
}

func TestAServiceMadeAfterItsClientWorks(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	for i, name := range []string{"late.shop", "late.other"} {
		w.expect(name+".svc"+domain, dns.TypeA, "NXDOMAIN")
		w.put(clusterIP(name, 80, 80))
		w.expect(name+".svc"+domain, dns.TypeA, fmt.Sprint("127.1.0.", i+1))
	}
}

func TestTheProxyFollowsAServiceWithNoLookUp(t *testing.T) {
	t.Parallel()
	w := newWorld(t, clusterIP("api.other", 80, 1))
	w.expect("x.api.other.svc"+domain, dns.TypeA, "NXDOMAIN")
	if s := w.proxied("api.other"); s.Ports != nil {
		t.Errorf("ports are bound for an address that nobody has: %v", s)
	}
	w.expect("api.other.svc"+domain, dns.TypeA, "127.1.0.1")
	w.put(channel.Service{ServiceName: named("api.other"), Missing: true})
	if s := w.proxied("api.other"); s.Ports != nil {
		t.Errorf("a deleted Service is served: %v", s)
	}
	w.expect("api.other.svc"+domain, dns.TypeA, "NXDOMAIN")
	w.put(clusterIP("api.other", 80, 2))
	if s := w.proxied("api.other"); s.Ports == nil || s.Endpoints[0].Targets[0] != 2 {
		t.Errorf("the proxy has %v", s)
	}
}

// A look-up that waited for the node here would outlast the client's patience.
func TestWithoutANodeThatAnswers(t *testing.T) {
	t.Parallel()
	for title, older := range map[string]bool{"down": false, "older": true} {
		t.Run(title, func(t *testing.T) {
			w := newWorld(t, clusterIP("api.shop", 80, 1), clusterIP("unused.shop", 80, 80))
			w.view.mu.Lock()
			w.view.nodeWait = time.Hour
			w.view.mu.Unlock()
			w.expect("api.shop.svc"+domain, dns.TypeA, "127.1.0.1")
			if w.disconnect(); older {
				w.link = w.view.Connect()
			}
			w.expect("api.shop.svc"+domain, dns.TypeA, "127.1.0.1")
			w.expect("www.example.com.", dns.TypeA, "192.0.2.1")
			w.expect("gone.example.com.", dns.TypeA, "NXDOMAIN")
			w.expect("9.0.0.10.in-addr.arpa.", dns.TypePTR, "ip-10-0-0-9.ec2.internal.")
			for _, name := range searchMisses {
				w.expect(name+domain, dns.TypeA, "NXDOMAIN")
			}
			for _, name := range []string{"unused.shop.svc" + domain, "x.unused.shop.svc" + domain, "any.other.svc" + domain, "unused.", "unused.shop.", "unused.shop.svc."} {
				w.expect(name, dns.TypeA, "SERVFAIL")
			}

			w.disconnect()
			w.locked(func() { w.services[named("api.shop")] = clusterIP("api.shop", 80, 2) })
			w.connect()
			w.eventually("the change that was missed", func() bool { return w.served[named("api.shop")].Endpoints[0].Targets[0] == 2 })
			w.expect("unused.shop.svc"+domain, dns.TypeA, "127.1.0.2")
			w.expect("unused.", dns.TypeA, "NXDOMAIN")
		})
	}
}

func TestTheReserveStandsInOnlyForANodeThatDoesNotAnswer(t *testing.T) {
	t.Parallel()
	for title, down := range map[string]bool{"down": true, "silent": false} {
		t.Run(title, func(t *testing.T) {
			w := newWorld(t, clusterIP("api.shop", 80, 2), clusterIP("db.shop", 81, 2), clusterIP("large.shop", 82, 2))
			w.link.Receive(&channel.Discovery{Reserve: &[]channel.Service{clusterIP("api.shop", 80, 1), clusterIP("db.shop", 81, 1)}})
			expect := func(name, address string, target uint16) {
				t.Helper()
				w.expect(name+".svc"+domain, dns.TypeA, address)
				if s := w.proxied(name); len(s.Endpoints) != 1 || s.Endpoints[0].Targets[0] != target {
					t.Errorf("the proxy has %v, want the target %d", s, target)
				}
			}
			expect("api.shop", "127.1.0.1", 2)

			w.view.mu.Lock()
			w.view.nodeWait = time.Millisecond
			w.view.mu.Unlock()
			if w.locked(func() { w.silent = true }); down {
				w.disconnect()
			}
			w.expect("db.", dns.TypeA, "NXDOMAIN")
			expect("db.shop", "127.1.0.2", 1)
			expect("api.shop", "127.1.0.1", 2)
			w.expect("large.shop.svc"+domain, dns.TypeA, "SERVFAIL")

			w.disconnect()
			w.locked(func() { w.silent = false })
			w.connect()
			w.eventually("the node's own word", func() bool { return w.served[named("db.shop")].Endpoints[0].Targets[0] == 2 })
		})
	}
}

func TestASilentNodeCostsOneWait(t *testing.T) {
	t.Parallel()
	w := newWorld(t, clusterIP("api.shop", 80, 80))
	w.locked(func() { w.silent = true })
	for i, wait := range []time.Duration{time.Millisecond, time.Hour} {
		w.view.mu.Lock()
		w.view.nodeWait = wait
		w.view.mu.Unlock()
		w.expect(fmt.Sprint("s", i, ".other.svc", domain), dns.TypeA, "SERVFAIL")
	}
	w.locked(func() { w.silent = false })
	w.link.Receive(&channel.Discovery{})
	w.expect("api.shop.svc"+domain, dns.TypeA, "127.1.0.1")
}

func TestALookUpEndsWithTheConnection(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.view.mu.Lock()
	w.view.nodeWait = time.Hour
	w.view.mu.Unlock()
	w.locked(func() { w.silent = true })
	known := make(chan bool)
	go func() {
		_, ok := w.view.service(named("api.other"))
		known <- ok
	}()
	w.eventually("the subscription", func() bool { return len(w.subscribed) == 1 })
	if w.disconnect(); <-known {
		t.Error("the Service is known")
	}
}

func TestSubscriptionsAreBounded(t *testing.T) {
	t.Parallel()
	var services []channel.Service
	for i := range channel.MaxSubscriptions + 1 {
		services = append(services, clusterIP(fmt.Sprint("s", i, ".other"), 80, 80))
	}
	w := newWorld(t, services...)
	use := func(s channel.Service) {
		t.Helper()
		if _, known := w.view.service(s.ServiceName); !known || len(w.view.reach(s.ServiceName)) != 1 {
			t.Fatalf("%v has no address", s.ServiceName)
		}
	}
	use(services[0])
	use(services[1])
	for i := range channel.MaxSubscriptions + 10 {
		if s, _ := w.view.service(named(fmt.Sprint("miss", i, ".other"))); !s.Missing {
			t.Fatalf("miss %d gives %v", i, s)
		}
	}
	if w.proxied("s0.other").Ports == nil || w.proxied("s1.other").Ports == nil {
		t.Fatal("misses pushed out a Service whose address a client holds")
	}
	w.locked(func() { w.inUse[named("s0.other")] = true })
	for _, s := range services[2:] {
		use(s)
	}
	if w.proxied("s0.other").Ports == nil || w.proxied("s1.other").Ports != nil {
		t.Error("the one to go was not the oldest with no connection")
	}
	use(services[1])
}

func TestSCTPPortsAreToldOfOnce(t *testing.T) {
	t.Parallel()
	s := clusterIP("api.shop", 80, 80)
	s.SCTPPorts = []int32{3868}
	w := newWorld(t, s)
	w.expect("api.shop.svc"+domain, dns.TypeA, "127.1.0.1")
	s.Endpoints = nil
	w.put(s)
	w.expectWarnings("shop/api: its SCTP ports [3868] cannot be called")
}
