package shim

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/local"
)

const (
	socketTimeout = 5 * time.Second
	// redial is short, since the wait adds to the start of the pod.
	redial = 5 * time.Millisecond
	// agentWait is how long the agent may take to listen, and signalledWait the same once the shim has had a signal.
	agentWait     = 2 * time.Minute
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

// connect waits for the agent, which ECS may start after the shim.
// It leaves signals in their queue, so that the agent can say what they mean once it is there.
func connect(socket, name string, signals <-chan os.Signal) (*agentConn, error) {
	hello := local.Hello{Kind: local.KindClaim, Container: name, Proof: os.Getenv(channel.EnvProof)}
	for began := time.Now(); ; time.Sleep(redial) {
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
			// No container has a process yet, so the signal can only be ECS's.
			return nil, errStopped
		case time.Since(began) > agentWait:
			return nil, fmt.Errorf("the task's agent did not listen within %s: see the log of container fargate_agent", agentWait)
		}
	}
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

// openLog returns the connection for one run's output, or nil if the agent will not keep it.
func (a *agentConn) openLog(restarts int32) net.Conn {
	conn, err := net.DialTimeout("unix", a.commands.socket, socketTimeout)
	if err != nil {
		return nil
	}
	hello := a.commands.hello
	hello.Kind, hello.Restarts = local.KindLog, restarts
	if conn.SetDeadline(time.Now().Add(socketTimeout)) != nil || channel.Write(conn, hello) != nil || channel.Read(conn, channel.MaxToAgent, &local.Order{}) != nil {
		_ = conn.Close()
		return nil
	}
	return conn
}

// send gives up for good at the first failure. The container runs on without the agent.
func (a *agentConn) send(message any) {
	a.broken = a.broken || a.conn.SetWriteDeadline(time.Now().Add(socketTimeout)) != nil || channel.Write(a.conn, message) != nil
}
