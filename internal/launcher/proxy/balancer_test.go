package proxy

import (
	"net/netip"
	"sync"
	"testing"
	"time"
)

func TestAffinityLastsUntilIdleOrRemoved(t *testing.T) {
	one, two := netip.MustParseAddrPort("127.0.0.1:1"), netip.MustParseAddrPort("127.0.0.1:2")
	b, now := &balancer{mu: new(sync.Mutex)}, time.Now()
	b.update([]netip.AddrPort{one}, time.Minute)
	b.pick(now, nil)
	b.update([]netip.AddrPort{two, one}, time.Minute)
	for range 50 {
		now = now.Add(59 * time.Second)
		if target, sticky := b.pick(now, nil); target != one || !sticky {
			t.Fatalf("left its endpoint for %v", target)
		}
	}
	now = now.Add(time.Minute)
	if _, sticky := b.pick(now, nil); sticky {
		t.Error("the affinity outlived its timeout")
	}
	b.prefer(one)
	b.update([]netip.AddrPort{two}, time.Minute)
	if target, _ := b.pick(now, nil); target != two {
		t.Errorf("picked %v, which was removed", target)
	}
}
