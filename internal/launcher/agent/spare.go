package agent

import (
	"fmt"
	"log"
	"net"
	"os"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

// bind gives a spare to the first owner that asks, unless it has begun to end.
func (s *state) bind(owner channel.Owner) {
	if s.owner == (channel.Owner{}) && owner != s.owner && s.killAt.IsZero() {
		s.owner = owner
		s.seq++
	}
}

func (s *state) belongsTo(owner channel.Owner) bool {
	return owner == s.owner && owner != channel.Owner{}
}

// becomeSpare lets only the spare's owner reach the handlers, and ends the task if it has none at its maximum age.
func (a *agent) becomeSpare(handlers map[string]handler) error {
	maxAge, err := time.ParseDuration(os.Getenv(channel.EnvSpareMaxAge))
	if err != nil {
		return fmt.Errorf("%s: %w", channel.EnvSpareMaxAge, err)
	}
	for kind, serve := range handlers {
		handlers[kind] = a.onlyForOwner(serve)
	}
	time.AfterFunc(maxAge, func() {
		a.update(func() {
			if a.owner == (channel.Owner{}) {
				log.Printf("no pod claimed this spare within %s, so it ends", maxAge)
				a.beginStop(time.Now())
			}
		})
	})
	return nil
}

func (a *agent) onlyForOwner(serve handler) handler {
	return func(conn net.Conn, open channel.Open) {
		var admitted bool
		a.observe(func() { admitted = a.belongsTo(open.Owner) })
		if admitted {
			serve(conn, open)
		} else if open.Kind == channel.KindControl {
			a.serveWatcher(conn)
		}
	}
}

// serveWatcher tells a node whether the spare is ready and whose it is, and nothing of its pod. Only the newest
// watcher may bind, so that a dead leader's bind cannot land after its successor was told that the spare is free.
func (a *agent) serveWatcher(conn net.Conn) {
	a.update(func() {
		if a.watcher != nil {
			// Closing TLS writes, and so can wait on a stalled node.
			go a.watcher.Close()
		}
		a.watcher = conn
	})
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		for {
			var message channel.ToSpare
			if channel.Read(conn, channel.MaxToSpare, &message) != nil {
				return
			}
			a.update(func() {
				if a.watcher == conn {
					a.bind(message.Bind)
				}
			})
		}
	}()
	for {
		var report *channel.Report
		changed := a.observe(func() { report = a.reportToWatcher() })
		if sendToNode(conn, channel.ToNode{Report: report}) != nil {
			return
		}
		select {
		case <-changed:
		case <-time.After(channel.Heartbeat * 2 / 3):
		case <-closed:
			return
		}
	}
}

// reportToWatcher shows no shim of a spare that is ending, so that it does not count as ready.
func (s *state) reportToWatcher() *channel.Report {
	report := &channel.Report{Seq: s.seq, Revision: channel.Revision, Owner: s.owner}
	if s.killAt.IsZero() {
		report.Present = s.report().Present
	}
	return report
}
