package proxy

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"time"
)

// balancer chooses among the endpoints of one port. The pod is its only client, so affinity needs one entry.
type balancer struct {
	// mu is the Service's. The callers of update and empty hold it.
	mu       *sync.Mutex
	targets  []netip.AddrPort
	affinity time.Duration
	last     netip.AddrPort
	lastAt   time.Time
}

func (b *balancer) update(targets []netip.AddrPort, affinity time.Duration) {
	slices.SortFunc(targets, netip.AddrPort.Compare)
	b.targets, b.affinity = slices.Compact(targets), affinity
}

func (b *balancer) empty() bool { return len(b.targets) == 0 }

func (b *balancer) has(target netip.AddrPort) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.contains(target)
}

func (b *balancer) contains(target netip.AddrPort) bool {
	_, found := slices.BinarySearchFunc(b.targets, target, netip.AddrPort.Compare)
	return found
}

// pick returns an endpoint that was not tried, or zero. It is sticky if affinity chose it.
func (b *balancer) pick(now time.Time, tried []netip.AddrPort) (target netip.AddrPort, sticky bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.affinity > 0 && now.Sub(b.lastAt) < b.affinity && b.contains(b.last) && !slices.Contains(tried, b.last) {
		b.lastAt = now
		return b.last, true
	}
	candidates := b.targets
	if len(tried) > 0 {
		candidates = slices.DeleteFunc(slices.Clone(candidates), func(t netip.AddrPort) bool { return slices.Contains(tried, t) })
	}
	if len(candidates) == 0 {
		return netip.AddrPort{}, false
	}
	b.last, b.lastAt = candidates[rand.N(len(candidates))], now
	return b.last, false
}

// prefer moves the affinity to the endpoint that answered, of several that were tried.
func (b *balancer) prefer(target netip.AddrPort) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.last = target
}
