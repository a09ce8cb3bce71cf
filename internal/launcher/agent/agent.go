// Package agent is the task's end of the channel to the node. It writes the volumes, tells each shim
// when to start and stop, and reports the containers' states. Once it has the pod, it needs no node.
package agent

import (
	"cmp"
	"fmt"
	"log"
	"net"
	"os"
	"os/signal"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/local"
	"github.com/fargate-kubelet/fargate-kubelet/internal/redact"
)

// stuckShimWait is how long past the grace period the agent waits for a shim that is stuck.
const stuckShimWait = 15 * time.Second

type agent struct {
	volumes *volumes
	network *network
	logs    *logs
	// port is where the node connects.
	port int
	// pendingExecs holds each pendingExec by its execKey.
	pendingExecs sync.Map
	// launchValue checks the shims' proofs. It is empty if the node gave the shims no proofs.
	launchValue string
	secrets     redact.Set
	connecting  sync.Mutex

	mu sync.Mutex
	state
	// changed is closed and replaced at each change. It wakes every goroutine that sends or waits.
	changed chan struct{}
	// node is the control connection, or nil, and acked the last report acknowledged on it.
	node  net.Conn
	acked int64
	// watcher is a spare's newest connection that is not its owner's, or nil.
	watcher net.Conn
	// events wait to be sent, and are not yet redacted.
	events []channel.Event
	// metadata is the URL of the task metadata endpoint, or empty.
	metadata string
}

// Run serves until the pod has ended and its shims have exited.
func Run(root local.Root) error {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT)
	a := &agent{state: newState(), changed: make(chan struct{}), metadata: os.Getenv(envMetadata)}
	launchValue := cmp.Or(os.Getenv(channel.EnvSpareValue), os.Getenv(channel.EnvLaunchValue))
	if os.Getenv(channel.EnvProofsGiven) != "" {
		a.launchValue = launchValue
	}
	a.volumes = newVolumes(root.Path(channel.VolumesDir), a.volumeWritten)
	a.network = newNetwork(root, a.warn)
	a.logs = newLogs(root)
	handlers := map[string]handler{
		channel.KindControl: a.serveControl,
		channel.KindExec:    serveStreams(maxExecs, "commands running", a.serveExec),
		channel.KindAttach:  serveStreams(maxAttached, "clients attached", a.serveExec),
		channel.KindForward: serveStreams(maxForwards, "forwarded connections", a.serveForward),
		channel.KindLog:     serveStreams(maxLogStreams, "logs being read", a.serveLog),
	}
	if os.Getenv(channel.EnvSpareValue) != "" {
		if err := a.becomeSpare(handlers); err != nil {
			return err
		}
	}
	server, err := newNodeServer(os.Getenv(channel.EnvNodeKey), launchValue, handlers)
	if err != nil {
		return err
	}
	shimListener, err := listenForShims(root.Path(local.Socket))
	if err != nil {
		return fmt.Errorf("listen for the pod's containers: %w", err)
	}
	defer shimListener.Close()
	host := ""
	if root != "" {
		host = "127.0.0.1"
	}
	nodeListener, err := net.Listen("tcp", net.JoinHostPort(host, cmp.Or(os.Getenv(channel.EnvPort), strconv.Itoa(channel.DefaultPort))))
	if err != nil {
		return fmt.Errorf("listen for the node: %w", err)
	}
	defer nodeListener.Close()
	a.port = nodeListener.Addr().(*net.TCPAddr).Port
	log.Printf("listening on %s", nodeListener.Addr())
	go accept(shimListener, a.serveShims())
	go accept(nodeListener, server.admit)
	go a.watchForLostSignals()
	go func() {
		<-signals
		a.update(func() { a.takeSignal(time.Now()) })
	}()

	a.awaitStop()
	a.awaitEnd()
	a.awaitLogReaders()
	return nil
}

// awaitEnd waits for the shims to exit, then for the node to record their termination
// messages, and then for it to acknowledge the last report. Each wait has a limit.
func (a *agent) awaitEnd() {
	var killAt time.Time
	a.observe(func() { killAt = a.killAt })
	a.await(time.After(time.Until(killAt.Add(stuckShimWait))), a.shimsGone)
	var recordWait time.Duration
	a.observe(func() { recordWait = a.recordWaitLimit(time.Now()) })
	a.await(time.After(recordWait), func() bool { return !a.awaitsRecord() })
	a.await(time.After(local.AckWait), func() bool { return a.delivered(a.seq) })
}

// awaitStop returns once the stop has begun, and begins it if ECS's signal is overdue.
func (a *agent) awaitStop() {
	for {
		var stopping bool
		var signalDue time.Time
		changed := a.observe(func() { stopping, signalDue = a.stopping, a.signalDue })
		if stopping {
			return
		}
		var overdue <-chan time.Time
		if !signalDue.IsZero() {
			overdue = time.After(time.Until(signalDue))
		}
		select {
		case <-changed:
		case <-overdue:
			a.update(func() { a.beginStop(time.Now()) })
		}
	}
}

// update changes the state under the lock, begins the stop if that is now due, and wakes all who wait.
func (a *agent) update(change func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	change()
	a.stopIfFinished(time.Now())
	close(a.changed)
	a.changed = make(chan struct{})
}

// observe reads the state under the lock, and returns a channel that closes at the next change.
func (a *agent) observe(read func()) <-chan struct{} {
	a.mu.Lock()
	defer a.mu.Unlock()
	read()
	return a.changed
}

func (a *agent) await(timeout <-chan time.Time, condition func() bool) {
	for {
		var met bool
		changed := a.observe(func() { met = condition() })
		if met {
			return
		}
		select {
		case <-changed:
		case <-timeout:
			return
		}
	}
}

// delivered reports whether the node has acknowledged report seq, or is not connected to do so.
func (a *agent) delivered(seq int64) bool { return a.node == nil || a.acked >= seq }

// queueEvent drops the oldest Event once a message's worth is waiting.
func (a *agent) queueEvent(event channel.Event) {
	event.Reason = channel.Clip(event.Reason, 64)
	a.events = append(a.events, event)
	a.events = a.events[max(0, len(a.events)-channel.MaxEvents):]
}

func (a *agent) warn(reason, message string) {
	a.update(func() { a.queueEvent(channel.Event{Warning: true, Reason: reason, Message: message}) })
}

func (a *agent) volumeWritten(v channel.Volume, err error) {
	a.update(func() {
		a.seq++
		if err == nil {
			a.stamps[v.Name] = v.Stamp
			delete(a.unwritten, v.Name)
			return
		}
		message := fmt.Sprintf("MountVolume.SetUp failed for volume %q: %v", v.Name, err)
		a.queueEvent(channel.Event{Warning: true, Reason: "FailedMount", Message: message})
		// After a failed update the earlier content still serves.
		if _, written := a.stamps[v.Name]; !written {
			a.unwritten[v.Name] = message
		}
	})
}
