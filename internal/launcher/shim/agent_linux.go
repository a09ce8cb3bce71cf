package shim

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/local"
)

const (
	socketTimeout = 5 * time.Second
	// redial matters only where the folder cannot be watched.
	redial = 200 * time.Millisecond
	// agentWait is how long the agent may take to listen, and signalledWait the same once the shim has had a signal.
	agentWait     = 30 * time.Second
	signalledWait = 2 * time.Second
)

var errStopped = errors.New("stopped before its turn")

// agentConn is the shim's connection to the agent. It is never closed, since the agent takes its end for the end of this process.
type agentConn struct {
	conn net.Conn
	// orders is closed when the agent is gone.
	orders   chan local.Order
	commands *commands
	broken   bool
}

// connect waits for the agent, which ECS has started but which may not be listening yet.
// It leaves signals in their queue, so that the agent is informed of a stop once it is there.
func connect(socket, name string, signals <-chan os.Signal) (*agentConn, error) {
	var appeared <-chan struct{}
	hello := local.Hello{Kind: local.KindClaim, Container: name, Proof: os.Getenv(channel.EnvProof)}
	for began, watching := time.Now(), false; ; {
		conn, err := net.DialTimeout("unix", socket, socketTimeout)
		switch {
		case err == nil:
			agent := &agentConn{conn: conn, orders: make(chan local.Order), commands: &commands{socket: socket, hello: hello}}
			agent.send(hello)
			go agent.receive()
			return agent, nil
		case errors.Is(err, syscall.ECONNREFUSED):
			// The agent has already exited, so the task is ending.
			return nil, errStopped
		case !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.EAGAIN):
			return nil, fmt.Errorf("reach the task's agent: %w", err)
		case time.Since(began) > signalledWait && len(signals) > 0:
			if asksToStop((<-signals).(syscall.Signal)) {
				return nil, errStopped
			}
		case time.Since(began) > agentWait:
			return nil, fmt.Errorf("the task's agent did not listen within %s: see the log of container fargate_agent", agentWait)
		case !watching:
			var stop func()
			appeared, stop = watchFolder(filepath.Dir(socket))
			defer stop()
			watching = true
			continue
		}
		select {
		case <-appeared:
		case <-time.After(redial):
		}
	}
}

// watchFolder signals each file that is renamed into dir. Without inotify it returns a nil channel.
func watchFolder(dir string) (events <-chan struct{}, stop func()) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, func() {}
	}
	_, _ = unix.InotifyAddWatch(fd, dir, unix.IN_MOVED_TO)
	watcher, renamed := os.NewFile(uintptr(fd), "inotify"), make(chan struct{}, 1)
	go func() {
		for buffer := make([]byte, 4096); ; {
			if _, err := watcher.Read(buffer); err != nil {
				return
			}
			select {
			case renamed <- struct{}{}:
			default:
			}
		}
	}()
	// Closing inotify takes the kernel some milliseconds.
	return renamed, func() { go watcher.Close() }
}

func (a *agentConn) receive() {
	defer close(a.orders)
	for {
		var order local.Order
		if channel.Read(a.conn, channel.MaxToAgent, &order) != nil {
			return
		}
		if order.ExecToken != "" {
			go a.commands.answer(order.ExecToken)
			continue
		}
		a.orders <- order
	}
}

// send gives up for good at the first failure. The container runs on without the agent.
func (a *agentConn) send(message any) {
	a.broken = a.broken || a.conn.SetWriteDeadline(time.Now().Add(socketTimeout)) != nil || channel.Write(a.conn, message) != nil
}
