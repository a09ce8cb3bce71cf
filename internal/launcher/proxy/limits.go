package proxy

import (
	"fmt"
	"syscall"
	"time"
)

const maxPipes = 16

// limits bound what a pod's use of Services can cost its agent.
type limits struct{ names, listeners, connections, flows int }

// limitsFor leaves the agent enough descriptors for its other work, whatever the pod does.
func limitsFor(descriptors int) limits {
	// Most of these are for DNS.
	const others = 1024 + 2*maxPipes
	// A listener and a flow have one descriptor each. A connection has one for its client, and one for each dial.
	share := max(descriptors-others, descriptors/4) / (2 + 1 + maxDialsAtOnce)
	return limits{names: 1 << 16, listeners: min(share, 4096), connections: min(share, 10000), flows: min(share, 2048)}
}

// descriptorLimit is the hard limit, to which Go has raised the soft one.
func descriptorLimit() int {
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil {
		return 1024
	}
	return int(min(limit.Cur, 1<<20))
}

func (p *Proxy) warnOfLimit(now time.Time) {
	last := p.lastWarning.Load()
	if p.OnLimit != nil && now.Unix()-last >= 60 && p.lastWarning.CompareAndSwap(last, now.Unix()) {
		p.OnLimit(fmt.Sprintf("Connections to Services are being reset, since the pod has %d open: close idle ones, or call a headless Service", p.limits.connections))
	}
}
