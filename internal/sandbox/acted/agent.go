package acted

import (
	"context"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// usagePeriod is the real agent's.
const usagePeriod = channel.Heartbeat * 3 / 5

// agent speaks the launcher's channel, and starts nothing.
type agent struct {
	runtime *Runtime
	address string

	mu      sync.Mutex
	report  channel.Report
	conn    net.Conn
	isSpare bool
	// watcher is a spare's newest connection that is not its owner's.
	watcher net.Conn
	// services are subscribed to on each connection.
	services []channel.ServiceName
	ending
}

func (a *agent) serve(ctx context.Context, acceptor *channel.Acceptor, listener net.Listener) {
	for {
		raw, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer raw.Close()
			defer context.AfterFunc(ctx, func() { _ = raw.Close() })()
			conn, err := acceptor.Handshake(raw)
			var open channel.Open
			if err != nil || channel.Read(conn, channel.MaxToAgent, &open) != nil || conn.SetDeadline(time.Time{}) != nil {
				return
			}
			if a.admits(open) {
				a.serveControl(conn)
			} else {
				a.serveWatcher(conn)
			}
		}()
	}
}

func (a *agent) serveControl(conn net.Conn) {
	a.runtime.channels.Add(1)
	defer a.runtime.channels.Add(-1)
	a.change(func() bool { a.conn = conn; return true })
	sendUsage(conn, time.Now())
	a.subscribe(nil)
	for {
		var message channel.ToAgent
		if channel.Read(conn, channel.MaxToAgent, &message) != nil {
			return
		}
		a.change(func() bool { return a.take(message) })
		if heard := a.runtime.heard.Load(); heard != nil && *heard != nil && message.Discovery != nil {
			for _, service := range message.Discovery.Services {
				(*heard)(a.address, service)
			}
		}
	}
}

// subscribe adds to the agent's Services, and asks the node for all of them.
func (a *agent) subscribe(names []channel.ServiceName) {
	a.mu.Lock()
	for _, name := range names {
		if !slices.Contains(a.services, name) {
			a.services = append(a.services, name)
		}
	}
	all := a.services
	a.mu.Unlock()
	if len(all) > 0 {
		a.say(channel.ToNode{Interest: &channel.Interest{Subscribe: all}})
	}
}

// sendUsage sends a sample now, and then once a period until the connection fails.
func sendUsage(conn net.Conn, since time.Time) {
	var usage channel.Usage
	for _, name := range []string{task.AgentContainer, "app"} {
		usage.Containers = append(usage.Containers, channel.ContainerUsage{
			Name: name, At: time.Now(), StartedAt: since, CPU: uint64(time.Since(since) / 10), Memory: 64 << 20, WorkingSet: 48 << 20, RSS: 32 << 20,
		})
	}
	if channel.Write(conn, channel.ToNode{Usage: &usage}) == nil {
		time.AfterFunc(usagePeriod, func() { sendUsage(conn, since) })
	}
}

// change sends the report if edit says that it has changed. A node that is down gets it when it next connects.
func (a *agent) change(edit func() bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !edit() {
		return
	}
	if a.tellWatcher(); a.conn != nil {
		_ = channel.Write(a.conn, channel.ToNode{Report: &a.report})
	}
}

// take starts the pod's containers when it arrives, and reports whether this message brought it.
func (a *agent) take(message channel.ToAgent) bool {
	a.takeEnding(message)
	for _, volume := range message.Volumes {
		a.report.Stamps[volume.Name] = volume.Stamp
	}
	if message.Pod == nil || a.report.HasPod {
		return false
	}
	a.report.Seq, a.report.HasPod = a.report.Seq+1, true
	a.report.HasCluster = message.Pod.Network != nil && message.Pod.Network.Cluster != nil
	for _, c := range message.Pod.Containers {
		a.report.Containers = append(a.report.Containers, channel.ContainerReport{Name: c.Name, StartedAt: time.Now(), Started: true, Ready: true})
	}
	return true
}

func (a *agent) addShim(container string) {
	a.change(func() bool {
		a.report.Seq, a.report.Present = a.report.Seq+1, append(a.report.Present, container)
		slices.Sort(a.report.Present)
		return true
	})
}

func (a *agent) setReady(ready bool) {
	a.change(func() bool {
		a.report.Seq++
		for i := range a.report.Containers {
			a.report.Containers[i].Ready = ready
		}
		return true
	})
}

func (a *agent) say(message any) {
	a.mu.Lock()
	conn := a.conn
	a.mu.Unlock()
	if conn != nil {
		_ = channel.Write(conn, message)
	}
}
