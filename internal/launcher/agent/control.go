package agent

import (
	"context"
	"encoding/json"
	"net"
	"os"
	"runtime/debug"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

const writeTimeout = 2 * channel.Heartbeat

func (a *agent) serveControl(conn net.Conn) {
	a.update(func() {
		if a.node != nil {
			// Closing TLS writes, and so can wait on a stalled node.
			go a.node.Close()
		}
		a.node, a.acked = conn, 0
		a.unsentSince = a.unackedSince
	})
	defer a.update(func() {
		if a.node == conn {
			a.node = nil
		}
	})
	go a.sendReports(conn)
	for {
		var message channel.ToAgent
		if channel.Read(conn, channel.MaxToAgent, &message) != nil {
			return
		}
		a.receive(conn, message)
	}
}

func (a *agent) receive(conn net.Conn, message channel.ToAgent) {
	var current bool
	a.observe(func() { current = a.node == conn })
	if !current {
		return
	}
	// A secret is known before any program can read it.
	if message.Pod != nil {
		a.secrets.Put("environment", message.Pod.Secrets)
	}
	for _, volume := range message.Volumes {
		a.secrets.Put("volume "+volume.Name, volume.Secrets())
	}
	if len(message.Volumes) > 0 {
		a.volumes.write(message.Volumes)
		// The task pays for what the agent holds.
		time.AfterFunc(time.Second, debug.FreeOSMemory)
	}
	a.update(func() {
		if message.Pod != nil && a.pod == nil {
			a.pod = message.Pod
			a.seq++
		}
		if message.Stop != nil {
			a.applyStop(*message.Stop, time.Now())
		}
		if a.node == conn && message.Ack != 0 {
			a.acked = max(a.acked, message.Ack)
			a.applyAck(message.Ack, message.Recorded)
		}
	})
}

// sendReports sends only the newest state, so nothing queues behind a slow node.
func (a *agent) sendReports(conn net.Conn) {
	defer conn.Close()
	// Early enough that a busy task is still heard within Heartbeat.
	const quiet = channel.Heartbeat * 2 / 3
	heartbeat := time.NewTimer(quiet)
	defer heartbeat.Stop()
	send := func(message channel.ToNode) bool {
		heartbeat.Reset(quiet)
		return conn.SetWriteDeadline(time.Now().Add(writeTimeout)) == nil && channel.Write(conn, message) == nil
	}
	ctx, stopSampling := context.WithCancel(context.Background())
	defer stopSampling()
	samples := make(chan *channel.Usage)
	go a.sampleUsage(ctx, os.Getenv(envMetadata), samples)
	var sent int64
	for {
		var current bool
		var news channel.ToNode
		var since time.Time
		changed := a.observe(func() {
			if current = a.node == conn; !current {
				return
			}
			news.Events, a.events = a.events, nil
			news.Redacted = a.pod != nil && a.pod.Redact
			if sent != a.seq {
				news.Report, since, sent = a.report(), a.markSent(), a.seq
			}
		})
		if !current {
			return
		}
		if a.redact(&news); !since.IsZero() {
			news.Age = new(time.Since(since))
		}
		for _, message := range pack(news) {
			if !send(message) {
				return
			}
		}
		select {
		case <-changed:
		case usage := <-samples:
			if !send(channel.ToNode{Usage: usage}) {
				return
			}
		case <-heartbeat.C:
			if !send(channel.ToNode{}) {
				return
			}
		}
	}
}

// redact takes secrets out of the launcher's own texts, and only then cuts them to length.
func (a *agent) redact(news *channel.ToNode) {
	hide := func(text string) string { return channel.Clip(a.secrets.Hide(text), channel.MaxText) }
	for i := range news.Events {
		news.Events[i].Message = hide(news.Events[i].Message)
	}
	if news.Report != nil {
		for i, c := range news.Report.Containers {
			news.Report.Containers[i] = c.WithTexts(hide)
		}
	}
}

// pack returns messages within MaxToNode. Events go no later than the report, whose Ack may let the task end.
func pack(news channel.ToNode) []channel.ToNode {
	if news.Report == nil && len(news.Events) == 0 {
		return nil
	}
	if news.Report == nil || fits(news) {
		return []channel.ToNode{news}
	}
	events := channel.ToNode{Events: news.Events, Redacted: news.Redacted}
	news.Events = nil
	for limit := channel.MaxTerminationMessage; limit > 0 && !fits(news); limit /= 2 {
		for i := range news.Report.Containers {
			c := &news.Report.Containers[i]
			c.Message, c.Exit, c.LastExit = channel.Clip(c.Message, limit), clipExit(c.Exit, limit), clipExit(c.LastExit, limit)
		}
	}
	return []channel.ToNode{events, news}
}

func fits(message channel.ToNode) bool {
	body, err := json.Marshal(message)
	return err == nil && len(body) <= channel.MaxToNode
}

func clipExit(exit *channel.Exit, limit int) *channel.Exit {
	if exit == nil {
		return nil
	}
	clipped := *exit
	clipped.Message = channel.Clip(exit.Message, limit)
	return &clipped
}
