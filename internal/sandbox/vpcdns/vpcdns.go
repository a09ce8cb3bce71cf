// Package vpcdns stands in for the VPC's resolver. It knows only the names that it is given, and never forwards.
package vpcdns

import (
	"net"
	"net/netip"
	"sync"

	"github.com/miekg/dns"
)

// SearchDomain is what the default DHCP options give a task in us-east-1.
const SearchDomain = "ec2.internal"

const ttlSeconds = 60

// Resolver answers over UDP and TCP.
type Resolver struct {
	packets net.PacketConn
	streams net.Listener
	names   sync.Map
}

// Start listens at a host:port.
func Start(address string) (_ *Resolver, err error) {
	r := &Resolver{}
	if r.streams, err = net.Listen("tcp", address); err != nil {
		return nil, err
	}
	if r.packets, err = net.ListenPacket("udp", r.streams.Addr().String()); err != nil {
		_ = r.streams.Close()
		return nil, err
	}
	go func() { _ = dns.ActivateAndServe(r.streams, nil, dns.HandlerFunc(r.serve)) }()
	go func() { _ = dns.ActivateAndServe(nil, r.packets, dns.HandlerFunc(r.serve)) }()
	return r, nil
}

// Set gives a name its IPv4 addresses.
func (r *Resolver) Set(name string, addresses ...netip.Addr) {
	r.names.Store(dns.CanonicalName(name), addresses)
}

func (r *Resolver) serve(w dns.ResponseWriter, query *dns.Msg) {
	// The library has refused any query without exactly one question.
	reply, question := new(dns.Msg).SetReply(query), query.Question[0]
	reply.RecursionAvailable = true
	if addresses, known := r.names.Load(dns.CanonicalName(question.Name)); !known {
		reply.Rcode = dns.RcodeNameError
	} else if question.Qtype == dns.TypeA {
		for _, address := range addresses.([]netip.Addr) {
			header := dns.RR_Header{Name: question.Name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: ttlSeconds}
			reply.Answer = append(reply.Answer, &dns.A{Hdr: header, A: address.AsSlice()})
		}
	}
	size := dns.MinMsgSize
	if edns := query.IsEdns0(); edns != nil {
		size = int(edns.UDPSize())
		reply.SetEdns0(dns.DefaultMsgSize, false)
	}
	if w.LocalAddr().Network() == "udp" {
		reply.Truncate(size)
	}
	_ = w.WriteMsg(reply)
}
