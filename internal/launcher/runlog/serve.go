package runlog

import (
	"net"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

const (
	// gatherTime follows each page of news, so that a busy log wakes its followers only so often.
	gatherTime   = 10 * time.Millisecond
	writeTimeout = 2 * channel.Heartbeat
	maxFetch     = 1 << 10
)

// Serve is the agent's side of a channel.KindLog connection. It returns when that ends, and the caller closes it.
func (l *Log) Serve(node net.Conn) {
	done := make(chan struct{})
	defer close(done)
	go l.sendNews(node, done)
	for {
		var request channel.LogFetch
		if channel.Read(node, maxFetch, &request) != nil {
			return
		}
		page, err := l.fetch(request.Block)
		if page.Fetched = true; err != nil || send(node, page) != nil {
			return
		}
	}
}

func (l *Log) sendNews(node net.Conn, done <-chan struct{}) {
	defer node.Close()
	for last := (channel.LogPage{}); ; {
		page, changed, err := l.after(last)
		if last = page; err != nil || send(node, page) != nil {
			return
		}
		time.Sleep(gatherTime)
		select {
		case <-changed:
		case <-time.After(channel.Heartbeat):
		case <-done:
			return
		}
	}
}

func send(node net.Conn, page channel.LogPage) error {
	if err := node.SetWriteDeadline(time.Now().Add(writeTimeout)); err != nil {
		return err
	}
	return channel.Write(node, page)
}
