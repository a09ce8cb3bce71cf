// Package resolver is a pod's DNS server. It answers the cluster's domain from what the node
// pushes, by the Kubernetes DNS specification, and passes other names to the task's resolvers.
package resolver

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"strings"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/net/netutil"
)

const (
	// maxUDP is the largest datagram that is read or sent, whatever a client offers.
	maxUDP         = 4096
	maxConnections = 256
	// maxAliases ends a loop of ExternalName Services.
	maxAliases = 8
)

// Server answers on one address, over UDP and TCP.
type Server struct {
	view      *View
	zone      zone
	upstreams upstreams
	failures  failures
	udp       *net.UDPConn
	tcp       *net.TCPListener
}

// Listen serves until Close. With port 0 it picks one.
func Listen(address netip.AddrPort, domain string, view *View, outside []netip.AddrPort) (*Server, error) {
	s := &Server{view: view, zone: zone(dns.CanonicalName(domain)), upstreams: upstreams{outside, make(chan struct{}, maxForwards)}}
	s.failures.at = map[string]time.Time{}
	err := s.bind(address)
	// A port that is free for TCP may be taken for UDP.
	for tries := 0; err != nil && address.Port() == 0 && tries < 10; tries++ {
		err = s.bind(address)
	}
	if err != nil {
		return nil, err
	}
	for _, server := range []*dns.Server{
		{PacketConn: s.udp, UDPSize: maxUDP, Handler: s.handler("udp")},
		{Listener: netutil.LimitListener(s.tcp, maxConnections), MaxTCPQueries: -1, Handler: s.handler("tcp")},
	} {
		// It returns only when its socket is closed.
		go func() { _ = server.ActivateAndServe() }()
	}
	return s, nil
}

func (s *Server) bind(address netip.AddrPort) (err error) {
	if s.tcp, err = net.ListenTCP("tcp", net.TCPAddrFromAddrPort(address)); err != nil {
		return err
	}
	if s.udp, err = net.ListenUDP("udp", net.UDPAddrFromAddrPort(s.Address())); err != nil {
		_ = s.tcp.Close()
	}
	return err
}

// Address is where the server listens.
func (s *Server) Address() netip.AddrPort { return s.tcp.Addr().(*net.TCPAddr).AddrPort() }

// Close frees the address.
func (s *Server) Close() error { return errors.Join(s.udp.Close(), s.tcp.Close()) }

func (s *Server) handler(network string) dns.HandlerFunc {
	return func(w dns.ResponseWriter, request *dns.Msg) {
		size := dns.MinMsgSize
		if edns := request.IsEdns0(); edns != nil {
			size = min(max(size, int(edns.UDPSize())), maxUDP)
			edns.SetUDPSize(uint16(size))
		}
		if network == "tcp" {
			size = dns.MaxMsgSize
		}
		reply := s.reply(network, request)
		reply.Truncate(size)
		packed, err := reply.Pack()
		if err != nil {
			// A name that was put together from others can be too long.
			_ = w.WriteMsg(replyWith(request, tryAgain))
			return
		}
		_, _ = w.Write(packed)
	}
}

func (s *Server) reply(network string, request *dns.Msg) *dns.Msg {
	switch edns := request.IsEdns0(); {
	case len(request.Question) != 1:
		return replyWith(request, answer{code: dns.RcodeFormatError})
	case request.Opcode != dns.OpcodeQuery:
		return replyWith(request, answer{code: dns.RcodeNotImplemented})
	case edns != nil && edns.Version() != 0:
		return replyWith(request, answer{code: dns.RcodeBadVers})
	case s.followsFailure(request.Question[0].Name, time.Now()):
		return replyWith(request, tryAgain)
	}
	if a, ours := s.resolve(request.Question[0]); ours {
		if a.code == dns.RcodeServerFailure && s.searchesForOutsideName(network, request) {
			a = s.zone.noSuchName()
		} else if a.code == dns.RcodeServerFailure {
			s.failures.note(request.Question[0].Name, time.Now())
		}
		reply := replyWith(request, s.followAliases(network, request, a))
		reply.Authoritative = reply.Rcode != dns.RcodeServerFailure
		return reply
	}
	// Neither a stranger's address nor "no such name" may stand in for a Service.
	failing, surely := s.shortForFailing(request.Question[0].Name)
	if surely {
		return replyWith(request, tryAgain)
	}
	reply := s.upstreams.exchange(context.Background(), network, request)
	if reply == nil || failing && reply.Rcode == dns.RcodeNameError {
		return replyWith(request, tryAgain)
	}
	return reply
}

func replyWith(request *dns.Msg, a answer) *dns.Msg {
	reply := new(dns.Msg).SetRcode(request, a.code)
	reply.RecursionAvailable, reply.Truncated = true, a.truncated
	reply.Answer, reply.Ns, reply.Extra = a.records, a.authority, a.extra
	if edns := request.IsEdns0(); edns != nil {
		reply.SetEdns0(maxUDP, edns.Do())
	}
	return reply
}

// resolve answers a question, unless it is for the upstream resolvers.
func (s *Server) resolve(q dns.Question) (a answer, ours bool) {
	z := s.zone
	switch n := parseName(q.Name, string(z)); {
	case n.kind == kindOutside, n.kind == kindReverse && q.Qtype != dns.TypePTR:
		return answer{}, false
	case n.kind == kindReverse:
		names := s.view.namesOf(n.address)
		return z.pointers(q, names), len(names) > 0
	case q.Qclass != dns.ClassINET && q.Qclass != dns.ClassANY:
		return answer{code: dns.RcodeRefused}, true
	case n.kind == kindImpossible, s.view.lacksNamespace(n.service.Namespace):
		return z.noSuchName(), true
	case n.kind == kindApex:
		return z.found(q, z.soa()), true
	case n.kind == kindVersion:
		return z.found(q, &dns.TXT{Hdr: header(q.Name, dns.TypeTXT), Txt: []string{specVersion}}), true
	case n.kind == kindBranch:
		return z.found(q), true
	case n.kind == kindPod:
		return z.found(q, addressRecords(q.Name, n.address)...), true
	default:
		return s.resolveService(q, n), true
	}
}

func (s *Server) resolveService(q dns.Question, n name) answer {
	service, known := s.view.service(n.service)
	if !known {
		return tryAgain
	}
	var addresses []netip.Addr
	if needsAddress(q, n, service) {
		if addresses = s.view.reach(n.service); len(addresses) == 0 {
			return tryAgain
		}
	}
	return s.zone.service(q, n, service, addresses).shuffled()
}

// followAliases adds what an ExternalName leads to, since a stub resolver does not ask again.
func (s *Server) followAliases(network string, request *dns.Msg, a answer) answer {
	q := request.Question[0]
	var aliases []dns.RR
	for ours := true; ours && len(a.records) == 1 && q.Qtype != dns.TypeCNAME; {
		alias, isAlias := a.records[0].(*dns.CNAME)
		if !isAlias {
			break
		}
		if aliases, q.Name = append(aliases, alias), strings.ToLower(alias.Target); len(aliases) > maxAliases {
			return tryAgain
		}
		if a, ours = s.resolve(q); !ours {
			a = s.askUpstream(context.Background(), network, request, q)
		}
	}
	if a.code != dns.RcodeServerFailure {
		a.records = append(aliases, a.records...)
	}
	return a
}

// askUpstream puts another question on the terms of the client's request.
func (s *Server) askUpstream(ctx context.Context, network string, request *dns.Msg, q dns.Question) answer {
	request = request.Copy()
	request.Question[0], request.RecursionDesired = q, true
	reply := s.upstreams.exchange(ctx, network, request)
	if reply == nil || reply.Rcode != dns.RcodeSuccess && reply.Rcode != dns.RcodeNameError {
		return tryAgain
	}
	return answer{code: reply.Rcode, records: reply.Answer, authority: reply.Ns, truncated: reply.Truncated}
}
