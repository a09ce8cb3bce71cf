package resolver

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

// subscription is a Service that the pod has looked up.
type subscription struct {
	// service has only its name until known is set and answered is closed.
	service  channel.Service
	known    bool
	answered chan struct{}
	sentOn   *Link
	usedAt   time.Time
	// address is the proxy's for the Service. It stays set once it has been given out, since a client may hold it.
	address netip.Addr
	// ports are those that the proxy has, and bound says that they are all of the Service's.
	ports []channel.ServicePort
	bound bool
	// borrows says that the proxy may bind ports that the pod only exposes.
	borrows bool
	// unreachable says that the last look-up found no address to give.
	unreachable bool
	// warned is the last problem that an Event told of.
	warned string
}

// subscribe returns nil if neither a node nor the reserve can tell of the Service, or if there is no room.
func (v *View) subscribe(name channel.ServiceName, now time.Time) *subscription {
	if !v.node.answers() && v.reserved(name) == nil || len(v.subscriptions) >= channel.MaxSubscriptions && !v.evict(now) {
		return nil
	}
	v.subscriptions[name] = &subscription{service: channel.Service{ServiceName: name}, answered: make(chan struct{})}
	if v.node.answers() {
		v.node.notify()
	}
	return v.subscriptions[name]
}

// worth orders subscriptions by the harm of dropping one.
func (s *subscription) worth() int {
	switch {
	case s.address.IsValid():
		return 2
	case s.known && !s.service.Missing:
		return 1
	}
	return 0
}

// evict drops the subscription that is worth least, and of those the longest unused. It spares those with open
// connections. While look-ups wait for the node it spares every address, so that a burst of misses costs at most one.
func (v *View) evict(now time.Time) bool {
	var candidates []*subscription
	var awaited bool
	for _, sub := range v.subscriptions {
		if !sub.known && now.Sub(sub.usedAt) < v.nodeWait {
			awaited = true
		} else {
			candidates = append(candidates, sub)
		}
	}
	slices.SortFunc(candidates, func(a, b *subscription) int {
		return cmp.Or(cmp.Compare(a.worth(), b.worth()), a.usedAt.Compare(b.usedAt))
	})
	for _, sub := range candidates {
		name := sub.service.ServiceName
		if sub.address.IsValid() {
			if awaited || v.proxy.InUse(name) {
				continue
			}
			v.proxy.Drop(name)
		}
		if delete(v.subscriptions, name); v.node != nil && sub.sentOn == v.node {
			v.node.unsubscribe = append(v.node.unsubscribe, name)
		}
		return true
	}
	return false
}
