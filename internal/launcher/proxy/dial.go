package proxy

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"time"
)

const (
	dialTimeout    = 30 * time.Second
	maxDials       = 16
	maxDialsAtOnce = 3
	// A task that has gone answers nothing, so a dial this slow gets a rival.
	slowDial = 250 * time.Millisecond
	// slowStickyDial outlasts one lost SYN, which is no reason to break a session.
	slowStickyDial = 1500 * time.Millisecond
)

type attempt struct {
	target netip.AddrPort
	cancel context.CancelFunc
	conn   net.Conn
}

// dial returns a connection to the first endpoint that accepts one, or nil.
func dial(b *balancer) *net.TCPConn {
	ctx, cancel := context.WithTimeout(context.Background(), dialTimeout)
	defer cancel()
	var tried []netip.AddrPort
	var pending []*attempt
	finished := make(chan *attempt)
	for {
		var target netip.AddrPort
		var sticky bool
		if len(tried) < maxDials {
			target, sticky = b.pick(time.Now(), tried)
		}
		if target.IsValid() {
			if len(pending) == maxDialsAtOnce {
				// The oldest stays, in case every endpoint is merely slow.
				pending[1].cancel()
				pending = without(pending, pending[1])
			}
			tried, pending = append(tried, target), append(pending, start(ctx, target, finished))
		} else if len(pending) == 0 {
			return nil
		}
		patience := slowDial
		if sticky {
			patience = slowStickyDial
		}
		select {
		case a := <-finished:
			if a.conn != nil {
				if len(tried) > 1 {
					b.prefer(a.target)
				}
				return a.conn.(*net.TCPConn)
			}
			pending = without(pending, a)
		case <-time.After(patience):
		case <-ctx.Done():
			return nil
		}
	}
}

// start dials in the background. An attempt that is cancelled reports nothing.
func start(ctx context.Context, target netip.AddrPort, finished chan<- *attempt) *attempt {
	a := &attempt{target: target}
	ctx, a.cancel = context.WithCancel(ctx)
	go func() {
		defer a.cancel()
		a.conn, _ = new(net.Dialer).DialContext(ctx, "tcp", target.String())
		if ctx.Err() == nil {
			select {
			case finished <- a:
				return
			case <-ctx.Done():
			}
		}
		if a.conn != nil {
			_ = a.conn.Close()
		}
	}()
	return a
}

func without(attempts []*attempt, gone *attempt) []*attempt {
	return slices.DeleteFunc(attempts, func(a *attempt) bool { return a == gone })
}
