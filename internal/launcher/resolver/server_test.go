package resolver

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

func TestAnswersFollowTheSpecification(t *testing.T) {
	t.Parallel()
	w := newWorld(t,
		clusterIP("api.shop", 80, 8080, 443, 8443),
		channel.Service{ServiceName: named("db.shop"), Headless: true, Ports: []channel.ServicePort{port("sql", 5432)}, Endpoints: []channel.ServiceEndpoint{
			endpoint("10.0.0.1", "db-0", 5433), endpoint("fd00::1", "db-0", 5433), endpoint("10.0.0.2", "", 5433),
		}},
		channel.Service{ServiceName: named("peers.other"), Headless: true, Endpoints: []channel.ServiceEndpoint{endpoint("10.0.0.3", "a")}},
		channel.Service{ServiceName: named("empty.shop"), Headless: true},
		alias("out.shop", "www.example.com"), alias("in.shop", "api.shop.svc.cluster.local."), alias("chain.shop", "out.shop.svc.cluster.local"),
		alias("loop.shop", "loop.shop.svc.cluster.local"), alias("dangling.shop", "gone.example.com"), alias("bad.shop", strings.Repeat("x", 70)+".com"),
	)
	v6, _ := dns.ReverseAddr("fd00::1")
	for _, c := range []struct {
		name       string
		recordType uint16
		want       string
	}{
		{"api.shop.svc" + domain, dns.TypeA, "127.1.0.1"},
		{"API.Shop.SVC.Cluster.LOCAL.", dns.TypeA, "127.1.0.1"},
		{"api.shop.svc" + domain, dns.TypeAAAA, "NOERROR"},
		{"api.shop.svc" + domain, dns.TypeMX, "NOERROR"},
		{"api.other.svc" + domain, dns.TypeA, "NXDOMAIN"},
		{"_p443._tcp.api.shop.svc" + domain, dns.TypeSRV, "0 100 443 api.shop.svc.cluster.local."},
		{"_p443._tcp.api.shop.svc" + domain, dns.TypeA, "NOERROR"},
		{"_p443._udp.api.shop.svc" + domain, dns.TypeSRV, "NXDOMAIN"},
		{"_none._tcp.api.shop.svc" + domain, dns.TypeSRV, "NXDOMAIN"},
		{"10-0-0-5.api.shop.svc" + domain, dns.TypeA, "10.0.0.5"},
		{"db.shop.svc" + domain, dns.TypeA, "10.0.0.1, 10.0.0.2"},
		{"db.shop.svc" + domain, dns.TypeAAAA, "fd00::1"},
		{"db-0.db.shop.svc" + domain, dns.TypeA, "10.0.0.1"},
		{"10-0-0-2.db.shop.svc" + domain, dns.TypeA, "10.0.0.2"},
		{"fd00--1.db.shop.svc" + domain, dns.TypeAAAA, "fd00::1"},
		{"db-1.db.shop.svc" + domain, dns.TypeA, "NXDOMAIN"},
		{"_sql._tcp.db.shop.svc" + domain, dns.TypeSRV, "0 100 5433 10-0-0-2.db.shop.svc.cluster.local., 0 100 5433 db-0.db.shop.svc.cluster.local."},
		{"peers.other.svc" + domain, dns.TypeSRV, "0 100 0 a.peers.other.svc.cluster.local."},
		{"empty.shop.svc" + domain, dns.TypeA, "NXDOMAIN"},
		{"out.shop.svc" + domain, dns.TypeA, "192.0.2.1, www.example.com."},
		{"out.shop.svc" + domain, dns.TypeCNAME, "www.example.com."},
		{"x.out.shop.svc" + domain, dns.TypeA, "NXDOMAIN"},
		{"in.shop.svc" + domain, dns.TypeA, "127.1.0.1, api.shop.svc.cluster.local."},
		{"chain.shop.svc" + domain, dns.TypeA, "192.0.2.1, out.shop.svc.cluster.local., www.example.com."},
		{"dangling.shop.svc" + domain, dns.TypeA, "gone.example.com., NXDOMAIN"},
		{"loop.shop.svc" + domain, dns.TypeA, "SERVFAIL"},
		{"bad.shop.svc" + domain, dns.TypeCNAME, "SERVFAIL"},
		{"1-2-3-4.other.pod" + domain, dns.TypeA, "1.2.3.4"},
		{"1-2-3-4.nowhere.pod" + domain, dns.TypeA, "NXDOMAIN"},
		{"1-2-3-400.other.pod" + domain, dns.TypeA, "NXDOMAIN"},
		{"dns-version" + domain, dns.TypeTXT, `"1.1.0"`},
		{"shop.svc" + domain, dns.TypeA, "NOERROR"},
		{"cluster.local.", dns.TypeSOA, "ns.dns.cluster.local. hostmaster.cluster.local. 1 7200 1800 86400 5"},
		{"1.0.1.127.in-addr.arpa.", dns.TypePTR, "api.shop.svc.cluster.local."},
		{"1.0.0.10.in-addr.arpa.", dns.TypePTR, "db-0.db.shop.svc.cluster.local."},
		{v6, dns.TypePTR, "db-0.db.shop.svc.cluster.local."},
		{"9.0.0.10.in-addr.arpa.", dns.TypePTR, "ip-10-0-0-9.ec2.internal."},
		{"www.example.com.", dns.TypeA, "192.0.2.1"},
		{"gone.example.com.", dns.TypeA, "NXDOMAIN"},
	} {
		for _, network := range []string{"udp", "tcp"} {
			reply := w.exchange(network, question(c.name, c.recordType))
			if got := summary(reply); got != c.want {
				t.Errorf("%s %s over %s gives %q, want %q", dns.TypeToString[c.recordType], c.name, network, got, c.want)
			}
			if len(reply.Answer) > 0 && reply.Answer[0].Header().Name != c.name {
				t.Errorf("the answer for %s begins with %v", c.name, reply.Answer[0])
			}
			negative := c.want == "NXDOMAIN" || c.want == "NOERROR"
			if negative && strings.HasSuffix(c.name, domain) && (len(reply.Ns) != 1 || reply.Ns[0].Header().Rrtype != dns.TypeSOA) {
				t.Errorf("the negative answer for %s has no SOA: %v", c.name, reply)
			}
		}
	}
	w.expectWarnings()
}

func TestLargeAnswersNeedEDNSOrTCP(t *testing.T) {
	t.Parallel()
	w := newWorld(t, channel.Service{ServiceName: named("big.shop"), Headless: true, Endpoints: manyEndpoints()}, alias("out.shop", "big.example.com"))
	for name, records := range map[string]int{"big.shop.svc" + domain: 100, "big.example.com.": 100, "out.shop.svc" + domain: 101} {
		if reply := w.exchange("udp", question(name, dns.TypeA)); !reply.Truncated {
			t.Errorf("%s over UDP has %d records, and is not truncated", name, len(reply.Answer))
		}
		if reply := w.exchange("tcp", question(name, dns.TypeA)); reply.Truncated || len(reply.Answer) != records {
			t.Errorf("%s over TCP has %d records, want %d", name, len(reply.Answer), records)
		}
	}
	reply := w.exchange("udp", question("big.shop.svc"+domain, dns.TypeA).SetEdns0(4096, false))
	if reply.Truncated || len(reply.Answer) != 100 || reply.IsEdns0() == nil {
		t.Errorf("with EDNS the reply is %v", reply)
	}
}

func TestOutsideNamesKeepTheirTransport(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	for _, network := range []string{"udp", "tcp"} {
		if got := summary(w.exchange(network, question("www.example.com.", dns.TypeTXT))); got != `"`+network+`"` {
			t.Errorf("a question over %s went on over %s", network, got)
		}
	}
}

func TestAFailingUpstreamIsPassedOver(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	failing := startUpstream(t, func(w dns.ResponseWriter, request *dns.Msg) { _ = w.WriteMsg(replyWith(request, tryAgain)) })
	for want, outside := range map[string][]netip.AddrPort{"192.0.2.1": {failing, w.upstream}, "SERVFAIL": nil} {
		must(t, w.server.Close())
		var err error
		w.server, err = Listen(anyPort, "cluster.local", w.view, outside)
		must(t, err)
		w.expect("www.example.com.", dns.TypeA, want)
	}
}

// BenchmarkLookUp has a direct query of the upstream resolver beside look-ups through the server.
func BenchmarkLookUp(b *testing.B) {
	w := newWorld(b, clusterIP("api.shop", 80, 8080))
	const outside = "www.example.com"
	for _, c := range []struct {
		title  string
		server netip.AddrPort
		names  []string
	}{
		{"direct", w.upstream, []string{outside + "."}},
		{"used name", w.server.Address(), []string{"api.shop.svc" + domain}},
		{"outside name with ndots 5", w.server.Address(), []string{outside + ".shop.svc" + domain, outside + ".svc" + domain, outside + domain, outside + "."}},
	} {
		b.Run(c.title, func(b *testing.B) {
			for b.Loop() {
				for i, name := range c.names {
					reply, err := dns.Exchange(question(name, dns.TypeA), c.server.String())
					if must(b, err); (len(reply.Answer) == 1) != (i == len(c.names)-1) {
						b.Fatal(reply)
					}
				}
			}
		})
	}
}
