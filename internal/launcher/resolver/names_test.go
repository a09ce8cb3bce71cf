package resolver

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/miekg/dns"
)

// FuzzParseName holds each name that parses to its one spelling, so that no stray text reaches the node.
func FuzzParseName(f *testing.F) {
	const domain = "cluster.local."
	for _, seed := range []string{
		".", domain, "dns-version." + domain, "API.shop.svc." + domain, "web-0.web.shop.svc." + domain, "_http._tcp.api.shop.svc." + domain,
		"10-0-0-1.shop.pod." + domain, "fd00--1.shop.pod." + domain, `a\.b.shop.svc.` + domain, `svc\.` + domain, "_._udp.a.b.svc." + domain,
		"1.0.0.10.in-addr.arpa.", strings.Repeat("f.", 32) + "ip6.arpa.", "www.example.com.",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		// A server sees only names that have come off the wire.
		wire := make([]byte, 256)
		size, err := dns.PackDomainName(text, wire, 0, nil, false)
		if err != nil {
			return
		}
		if text, _, err = dns.UnpackDomainName(wire[:size], 0); err != nil {
			return
		}
		n := parseName(text, domain)
		text = strings.ToLower(text)
		service, want := zone(domain).serviceName(n.service), text
		switch n.kind {
		case kindService:
			want = service
		case kindMember:
			want = n.member + "." + service
		case kindPort:
			want = "_" + n.port + map[bool]string{false: "._tcp.", true: "._udp."}[n.udp] + service
		case kindPod:
			if n.address.Is4() {
				want = dashed(n.address) + "." + n.service.Namespace + ".pod." + domain
			}
		case kindReverse:
			if !n.address.Is4In6() {
				want, _ = dns.ReverseAddr(n.address.String())
			}
		}
		if want != text {
			t.Errorf("%q was read as %q: %+v", text, want, n)
		}
		if inside := n.kind != kindOutside && n.kind != kindReverse; inside && !strings.HasSuffix("."+text, "."+domain) {
			t.Errorf("%q was taken for a name in the cluster", text)
		}
		if n.address != (netip.Addr{}) && n.address.Zone() != "" {
			t.Errorf("%q has an address with a zone", text)
		}
	})
}
