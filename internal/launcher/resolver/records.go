package resolver

import (
	"cmp"
	"math/rand/v2"
	"net/netip"
	"slices"

	"github.com/miekg/dns"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

const (
	// ttl is in seconds, for negative answers too. It is short because asking again costs nothing.
	ttl = 5
	// specVersion is that of the Kubernetes DNS specification.
	specVersion = "1.1.0"
)

// answer is a reply's code and sections.
type answer struct {
	code                      int
	records, authority, extra []dns.RR
	// truncated says that an upstream resolver has more to say over TCP.
	truncated bool
}

// tryAgain is for a name that may exist. musl ignores it until its timeout. Truncating the answer would
// hurry musl 1.2.4 on to TCP and a quick failure, but earlier ones would read that as "no such name".
var tryAgain = answer{code: dns.RcodeServerFailure}

// zone is the cluster's domain, with a final dot. Its methods make answers, and do no I/O.
type zone string

func header(owner string, recordType uint16) dns.RR_Header {
	return dns.RR_Header{Name: owner, Rrtype: recordType, Class: dns.ClassINET, Ttl: ttl}
}

func (z zone) soa() dns.RR {
	return &dns.SOA{
		Hdr: header(string(z), dns.TypeSOA), Ns: "ns.dns." + string(z), Mbox: "hostmaster." + string(z),
		Serial: 1, Refresh: 7200, Retry: 1800, Expire: 86400, Minttl: ttl,
	}
}

func (z zone) noSuchName() answer {
	return answer{code: dns.RcodeNameError, authority: []dns.RR{z.soa()}}
}

// found answers for a name that exists, with those of its records that are of the question's type.
func (z zone) found(q dns.Question, records ...dns.RR) answer {
	records = slices.DeleteFunc(records, func(r dns.RR) bool { return q.Qtype != dns.TypeANY && q.Qtype != r.Header().Rrtype })
	if len(records) == 0 {
		return answer{authority: []dns.RR{z.soa()}}
	}
	return answer{records: records}
}

func (z zone) serviceName(s channel.ServiceName) string {
	return s.Name + "." + s.Namespace + ".svc." + string(z)
}

func addressRecords(owner string, addresses ...netip.Addr) (records []dns.RR) {
	for _, address := range addresses {
		if address.Is4() {
			records = append(records, &dns.A{Hdr: header(owner, dns.TypeA), A: address.AsSlice()})
		} else {
			records = append(records, &dns.AAAA{Hdr: header(owner, dns.TypeAAAA), AAAA: address.AsSlice()})
		}
	}
	return records
}

func addressesOf(endpoints []channel.ServiceEndpoint) (addresses []netip.Addr) {
	for _, e := range endpoints {
		addresses = append(addresses, e.Address)
	}
	slices.SortFunc(addresses, netip.Addr.Compare)
	return slices.Compact(addresses)
}

// target returns the endpoint's port for the Service's port at index, or zero.
func target(e channel.ServiceEndpoint, index int) uint16 {
	if index >= len(e.Targets) {
		return 0
	}
	return e.Targets[index]
}

// asksFor reports whether an SRV question for the name covers the port. The Service's own name covers them all.
func (n name) asksFor(port channel.ServicePort) bool {
	return n.kind != kindPort || n.port == port.Name && n.udp == port.UDP
}

func srv(owner, host string, port uint16) dns.RR {
	return &dns.SRV{Hdr: header(owner, dns.TypeSRV), Weight: 100, Port: port, Target: host}
}

// needsAddress reports whether the question is for the address of a Service with a ClusterIP. That has no AAAA
// record, but the two questions must fail together: some clients take a lone empty answer for "no such name".
func needsAddress(q dns.Question, n name, s channel.Service) bool {
	return hasClusterIP(s) && n.kind == kindService && (q.Qtype == dns.TypeA || q.Qtype == dns.TypeAAAA || q.Qtype == dns.TypeANY)
}

func hasClusterIP(s channel.Service) bool { return !s.Missing && !s.Headless && s.ExternalName == "" }

// service answers for a name at or below a Service. The addresses stand for its ClusterIP.
func (z zone) service(q dns.Question, n name, s channel.Service, addresses []netip.Addr) answer {
	switch {
	case s.Missing, s.ExternalName != "" && n.kind != kindService:
		return z.noSuchName()
	case s.ExternalName != "":
		return answer{records: []dns.RR{&dns.CNAME{Hdr: header(q.Name, dns.TypeCNAME), Target: dns.Fqdn(s.ExternalName)}}}
	case n.kind == kindPort && !slices.ContainsFunc(s.Ports, n.asksFor):
		return z.noSuchName()
	case n.kind == kindMember:
		address := undashed(n.member)
		s.Endpoints = slices.DeleteFunc(slices.Clone(s.Endpoints), func(e channel.ServiceEndpoint) bool {
			return e.Hostname != n.member && e.Address != address
		})
		return z.endpoints(q, n, s)
	case s.Headless:
		return z.endpoints(q, n, s)
	case q.Qtype != dns.TypeSRV:
		return z.found(q, addressRecords(q.Name, addresses...)...)
	}
	var records []dns.RR
	for _, port := range s.Ports {
		if n.asksFor(port) {
			records = append(records, srv(q.Name, z.serviceName(s.ServiceName), port.Number))
		}
	}
	return z.found(q, dns.Dedup(records, nil)...)
}

// endpoints answers with the Service's endpoints themselves.
func (z zone) endpoints(q dns.Question, n name, s channel.Service) answer {
	switch {
	case len(s.Endpoints) == 0:
		return z.noSuchName()
	case q.Qtype != dns.TypeSRV && n.kind == kindPort:
		return z.found(q)
	case q.Qtype != dns.TypeSRV:
		return z.found(q, addressRecords(q.Name, addressesOf(s.Endpoints)...)...)
	}
	var records, extra []dns.RR
	for _, e := range s.Endpoints {
		host, before := cmp.Or(e.Hostname, dashed(e.Address))+"."+z.serviceName(s.ServiceName), len(records)
		for i, port := range s.Ports {
			if n.asksFor(port) && target(e, i) != 0 {
				records = append(records, srv(q.Name, host, target(e, i)))
			}
		}
		// As in CoreDNS, so that members can find each other through a Service with no ports.
		if len(s.Ports) == 0 {
			records = append(records, srv(q.Name, host, 0))
		}
		if len(records) > before {
			extra = append(extra, addressRecords(host, e.Address)...)
		}
	}
	a := z.found(q, dns.Dedup(records, nil)...)
	a.extra = extra
	return a
}

// pointers takes names without the domain.
func (z zone) pointers(q dns.Question, names []string) (a answer) {
	for _, name := range names {
		a.records = append(a.records, &dns.PTR{Hdr: header(q.Name, dns.TypePTR), Ptr: name + "." + string(z)})
	}
	return a
}

// shuffled spreads the clients that take the first record.
func (a answer) shuffled() answer {
	rand.Shuffle(len(a.records), func(i, j int) { a.records[i], a.records[j] = a.records[j], a.records[i] })
	return a
}
