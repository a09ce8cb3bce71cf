package agent

import (
	"context"
	"encoding/json"
	"net"
	"runtime/debug"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

const writeTimeout = 2 * channel.Heartbeat

// serveControl serves a control connection, in place of any earlier one.
func (a *agent) serveControl(conn net.Conn, open channel.Open) {
	// Of two connections at once, the agent and its view must keep the same.
	a.connecting.Lock()
	link := a.network.view.Connect()
	defer link.Close()
	a.update(func() {
		if a.node != nil {
			// Closing TLS writes, and so can wait on a stalled node.
			go a.node.Close()
		}
		a.node, a.acked = conn, 0
		// What the last node did not acknowledge counts as unsent.
		a.unsentSince = a.unackedSince
		a.askForRenewalsAgain()
	})
	a.connecting.Unlock()
	defer a.update(func() {
		if a.node == conn {
			a.node = nil
			a.forgoRenewals()
		}
	})
	go sendInterests(conn, link)
	go a.sendReports(conn, open.Revision)
	for {
		var message channel.ToAgent
		if channel.Read(conn, channel.MaxToAgent, &message) != nil {
			return
		}
		if message.Discovery != nil {
			link.Receive(message.Discovery)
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
	// Secrets are noted for redaction before any program can read them.
	if message.Pod != nil {
		a.secrets.Put("environment", message.Pod.Secrets)
		a.network.setUp(message.Pod, a.port)
	}
	for _, volume := range message.Volumes {
		a.secrets.Put("volume "+volume.Name, volume.Secrets())
	}
	if message.Renewal != nil {
		a.receiveRenewal(message.Renewal)
	}
	if len(message.Volumes) > 0 {
		a.volumes.write(message.Volumes)
		// The agent's memory counts against the task's, so the message's is given back soon.
		time.AfterFunc(time.Second, debug.FreeOSMemory)
	}
	a.update(func() {
		if message.Pod != nil && !a.hasPod {
			a.pod, a.hasPod = *message.Pod, true
			a.seq++
			time.AfterFunc(absentShimWait, func() { a.update(func() { a.shimsOverdue = true }) })
		}
		a.stopContainers(message.StopContainers, time.Now())
		if message.Stop != nil {
			a.applyStop(*message.Stop, time.Now())
		}
		if a.node == conn && message.Ack != 0 {
			a.acked = max(a.acked, message.Ack)
			a.applyAck(message.Ack, message.Recorded)
		}
	})
}

func sendToNode(conn net.Conn, message channel.ToNode) error {
	if err := conn.SetWriteDeadline(time.Now().Add(writeTimeout)); err != nil {
		return err
	}
	return channel.Write(conn, message)
}

// sendReports sends only the newest state, so nothing queues behind a slow node.
func (a *agent) sendReports(conn net.Conn, nodeRevision int) {
	defer conn.Close()
	// quiet is short enough that a message from a busy task still arrives within Heartbeat.
	const quiet = channel.Heartbeat * 2 / 3
	heartbeat := time.NewTimer(quiet)
	defer heartbeat.Stop()
	send := func(message channel.ToNode) bool {
		heartbeat.Reset(quiet)
		return sendToNode(conn, message) == nil
	}
	ctx, stopSampling := context.WithCancel(context.Background())
	defer stopSampling()
	samples := make(chan *channel.Usage)
	go a.sampleUsage(ctx, a.metadata, samples)
	var sent int64
	for {
		var current bool
		var next channel.ToNode
		var since time.Time
		changed := a.observe(func() {
			if current = a.node == conn; !current {
				return
			}
			next.Events, a.events = a.events, nil
			next.Renew, next.Redacted = a.takeRenewalRequests(), a.pod.Redact
			if sent != a.seq {
				next.Report, since, sent = a.report(), a.markSent(), a.seq
				next.Report.FitFor(nodeRevision, &a.pod)
			}
		})
		if !current {
			return
		}
		if a.redact(&next); !since.IsZero() {
			next.Age = new(time.Since(since))
		}
		for _, message := range pack(next) {
			if !send(message) {
				return
			}
		}
		var beat channel.ToNode
		select {
		case <-changed:
			continue
		case beat.Usage = <-samples:
		case <-heartbeat.C:
		}
		if !send(beat) {
			return
		}
	}
}

// redact takes secrets out of the launcher's own texts, and only then cuts them to length.
func (a *agent) redact(next *channel.ToNode) {
	hide := func(text string) string { return channel.Clip(a.secrets.Hide(text), channel.MaxText) }
	for i := range next.Events {
		next.Events[i].Message = hide(next.Events[i].Message)
	}
	if next.Report != nil {
		for i, c := range next.Report.Containers {
			next.Report.Containers[i] = c.WithTexts(hide)
		}
	}
}

// pack splits and shortens a message to fit MaxToNode. Events go no later than the report, whose Ack may let the task end.
func pack(next channel.ToNode) []channel.ToNode {
	if next.Report == nil && len(next.Events) == 0 && len(next.Renew) == 0 {
		return nil
	}
	if next.Report == nil || fits(next) {
		return []channel.ToNode{next}
	}
	events := channel.ToNode{Events: next.Events, Redacted: next.Redacted}
	next.Events = nil
	for limit := channel.MaxTerminationMessage; limit > 0 && !fits(next); limit /= 2 {
		for i := range next.Report.Containers {
			c := &next.Report.Containers[i]
			c.Message, c.Exit, c.LastExit = channel.Clip(c.Message, limit), clipExit(c.Exit, limit), clipExit(c.LastExit, limit)
		}
	}
	return []channel.ToNode{events, next}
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
