package acted

import (
	"net"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

// becomeSpare has the agent end at its maximum age, unless it is bound by then.
func (a *agent) becomeSpare(maxAge time.Duration, end func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.isSpare = true
	time.AfterFunc(maxAge, func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		if a.report.Owner == (channel.Owner{}) {
			end()
		}
	})
}

// admits reports whether a connection may do more than watch.
func (a *agent) admits(open channel.Open) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return !a.isSpare || open.Owner == a.report.Owner && open.Owner != channel.Owner{}
}

func (a *agent) serveWatcher(conn net.Conn) {
	a.change(func() bool { a.watcher = conn; return true })
	sendUsage(conn, time.Now())
	for {
		var message channel.ToSpare
		if channel.Read(conn, channel.MaxToSpare, &message) != nil {
			return
		}
		a.change(func() bool {
			if a.watcher == conn && a.report.Owner == (channel.Owner{}) {
				a.report.Seq, a.report.Owner = a.report.Seq+1, message.Bind
			}
			return true
		})
	}
}

// tellWatcher needs the agent's lock.
func (a *agent) tellWatcher() {
	if a.watcher != nil {
		_ = channel.Write(a.watcher, channel.ToNode{Report: &channel.Report{Seq: a.report.Seq, Revision: a.report.Revision, Owner: a.report.Owner, Present: a.report.Present}})
	}
}
