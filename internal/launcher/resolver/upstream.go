package resolver

import (
	"context"
	"net/netip"
	"time"

	"github.com/miekg/dns"
)

const (
	// upstreamWait is for each resolver. It leaves time for a second one within a client's usual five seconds.
	upstreamWait = 2 * time.Second
	// maxForwards bounds the sockets and the memory that a silent resolver can cost.
	maxForwards = 512
)

// upstreams are the resolvers for names outside the cluster.
type upstreams struct {
	addresses []netip.AddrPort
	slots     chan struct{}
}

// exchange asks each resolver in turn, over "udp" or "tcp". It returns nil if none replies.
func (u upstreams) exchange(ctx context.Context, network string, request *dns.Msg) (reply *dns.Msg) {
	select {
	case u.slots <- struct{}{}:
		defer func() { <-u.slots }()
	default:
		return nil
	}
	client := dns.Client{Net: network, Timeout: upstreamWait}
	for i, address := range u.addresses {
		if i == len(u.addresses)-1 {
			// With nobody left to ask, a slow answer is better than none.
			client.Timeout = 5 * time.Second
		}
		next, _, err := client.ExchangeContext(ctx, request, address.String())
		if err != nil {
			continue
		}
		if reply = next; reply.Rcode != dns.RcodeServerFailure && reply.Rcode != dns.RcodeRefused {
			break
		}
	}
	return reply
}
