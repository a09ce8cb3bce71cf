package resolver

import (
	"testing"

	"github.com/miekg/dns"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

// The pod declares port 9080, and listens on 7000 without saying so. Its image exposes 5000, and 5001, on which it listens.
func TestAServiceOnThePodsOwnPort(t *testing.T) {
	t.Parallel()
	with := func(s channel.Service, endpoints ...channel.ServiceEndpoint) channel.Service {
		s.Endpoints = endpoints
		return s
	}
	overUDP := clusterIP("api.shop", 9080, 1)
	overUDP.Ports[0].UDP = true
	for title, c := range map[string]struct {
		service  channel.Service
		want     string
		warnings []string
	}{
		"same target":              {clusterIP("api.shop", 9080, 9080), "10.0.0.5", nil},
		"other target":             {clusterIP("api.shop", 9080, 8080), "SERVFAIL", []string{"Service shop/api: its name does not resolve, because this pod uses port 9080/TCP"}},
		"no endpoints":             {with(clusterIP("api.shop", 9080, 9080)), "SERVFAIL", []string{"until it has a ready endpoint"}},
		"other protocol":           {overUDP, "127.1.0.1", nil},
		"beside an unmapped port":  {clusterIP("api.shop", 9080, 9080, 80, 80), "10.0.0.5", nil},
		"beside a mapped port":     {clusterIP("api.shop", 9080, 9080, 80, 8080), "10.0.0.5", []string{"port 80/TCP cannot be called"}},
		"mapped, beside another":   {clusterIP("api.shop", 80, 80, 9080, 8080), "SERVFAIL", []string{"port 9080/TCP"}},
		"targets that differ":      {with(clusterIP("api.shop", 9080, 0), endpoint("10.0.0.1", "", 8080), endpoint("10.0.0.2", "", 9080), endpoint("10.0.0.3", "", 0)), "10.0.0.2", nil},
		"undeclared":               {clusterIP("api.shop", 80, 80, 7000, 7000), "10.0.0.5", nil},
		"undeclared, other target": {clusterIP("api.shop", 7000, 8080), "SERVFAIL", []string{"port 7000/TCP"}},
		"exposed":                  {clusterIP("api.shop", 5000, 5000), "10.0.0.5", nil},
		"exposed, other target":    {clusterIP("api.shop", 5000, 8080), "127.1.0.1", []string{"has taken port 5000/TCP"}},
		"exposed, no endpoints":    {with(clusterIP("api.shop", 5000, 5000)), "SERVFAIL", []string{"until it has a ready endpoint"}},
		"exposed and in use":       {clusterIP("api.shop", 5001, 8080), "SERVFAIL", []string{"uses port 5001/TCP"}},
		"exposed, and declared":    {clusterIP("api.shop", 5000, 8080, 9080, 9080), "SERVFAIL", []string{"uses port 5000/TCP"}},
		"no port to forward":       {clusterIP("api.shop"), "SERVFAIL", []string{"no TCP or UDP port"}},
	} {
		t.Run(title, func(t *testing.T) {
			w := newWorld(t, c.service)
			w.locked(func() { w.busy = []channel.Port{{Number: 7000}, {Number: 5001}} })
			w.expect("api.shop.svc"+domain, dns.TypeA, c.want)
			// The pod's server restarts, and must find its port free.
			w.locked(func() { w.busy = nil })
			w.expect("api.shop.svc"+domain, dns.TypeA, c.want)
			w.expectWarnings(c.warnings...)
			if s := w.proxied("api.shop"); (s.Ports != nil) != (c.want == "127.1.0.1") {
				t.Errorf("the proxy has %v", s)
			}
			if c.want == "SERVFAIL" {
				w.expect("api.shop.svc"+domain, dns.TypeAAAA, "SERVFAIL")
				w.expect("api.", dns.TypeA, "SERVFAIL")
			}
		})
	}
}

func TestAPortThatBecomesThePodsIsGivenUp(t *testing.T) {
	t.Parallel()
	w := newWorld(t, clusterIP("api.shop", 81, 81, 80, 80))
	w.expect("api.shop.svc"+domain, dns.TypeA, "127.1.0.1")
	w.link.Receive(&channel.Discovery{TargetedPorts: &[]channel.Port{{Number: 81}}})
	if s := w.proxied("api.shop"); len(s.Ports) != 1 || s.Ports[0].Number != 80 || s.Endpoints[0].Targets[0] != 80 {
		t.Errorf("the proxy has %v, want only port 80 for the clients that hold the address", s)
	}
	w.expect("api.shop.svc"+domain, dns.TypeA, "10.0.0.5")
	w.link.Receive(&channel.Discovery{TargetedPorts: &[]channel.Port{}})
	w.expect("api.shop.svc"+domain, dns.TypeA, "127.1.0.1")
}

func TestABorrowedPortFollowsItsEndpointsUntilAServiceTargetsIt(t *testing.T) {
	t.Parallel()
	w := newWorld(t, clusterIP("api.shop", 5000, 1))
	w.expect("api.shop.svc"+domain, dns.TypeA, "127.1.0.1")
	w.put(clusterIP("api.shop", 5000, 2))
	if s := w.proxied("api.shop"); len(s.Ports) != 1 || s.Endpoints[0].Targets[0] != 2 {
		t.Errorf("the proxy has %v, want port 5000 with its new target", s)
	}
	w.link.Receive(&channel.Discovery{TargetedPorts: &[]channel.Port{{Number: 5000}}})
	if s := w.proxied("api.shop"); s.Ports != nil {
		t.Errorf("the proxy still has %v", s)
	}
	w.expect("api.shop.svc"+domain, dns.TypeA, "SERVFAIL")
}

func TestAPortThatCannotBeBoundLeavesTheOthersUpToDate(t *testing.T) {
	t.Parallel()
	w := newWorld(t, clusterIP("api.shop", 80, 1))
	w.locked(func() { w.maxPorts = 1 })
	w.expect("api.shop.svc"+domain, dns.TypeA, "127.1.0.1")
	w.put(clusterIP("api.shop", 81, 3, 80, 2))
	if s := w.proxied("api.shop"); len(s.Ports) != 1 || s.Endpoints[0].Targets[0] != 2 {
		t.Errorf("the proxy has %v, want port 80 with its new target", s)
	}
	w.expect("api.shop.svc"+domain, dns.TypeA, "SERVFAIL")
	w.expectWarnings("too many ports")
	w.locked(func() { w.maxPorts = 0 })
	w.expect("api.shop.svc"+domain, dns.TypeA, "127.1.0.1")
}
