// Package local is what the agent and the shims of one task share: their paths, and the
// messages on their unix socket. Both are always the same binary, so nothing here is versioned.
//
// Only shims connect, because channel.Dir is read-only for them. A connection begins
// with a Hello, whose Kind says what follows. For a command, an Order has the shim connect
// again with another Kind, so that the command's bytes never delay a stop.
package local

import (
	"fmt"
	"io"
	"net"
	"path/filepath"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/etc"
)

// EnvRoot is a hook for tests. It names a folder that stands for / in every path that the
// launcher itself reads or writes, and it keeps the agent on the loopback address.
const EnvRoot = "FARGATE_LAUNCHER_TEST_ROOT"

// Root is the value of EnvRoot, and so empty in a task.
type Root string

// Path returns where an absolute path really is.
func (r Root) Path(path string) string { return filepath.Join(string(r), "/", path) }

// Socket is where the agent listens for shims. It appears only once it accepts connections.
const Socket = channel.Dir + "/agent.sock"

// AckWait is the longest that an exit waits for the node to acknowledge its report.
const AckWait = 2 * time.Second

// KindClaim is the connection by which a shim claims its container. It carries Orders and Updates,
// and closes only when the shim's process ends, which is how the agent learns of that.
const KindClaim = "claim"

// KindExec answers an Order's ExecToken. It carries a channel.Exec, and then that stream's frames.
const KindExec = "exec"

// KindLog carries one run's output, from a runlog.Sender. An empty Order first says that the agent has made the log.
const KindLog = "log"

// Hello opens a connection.
type Hello struct {
	Kind      string `json:"kind"`
	Container string `json:"container"`
	// Proof is the container's channel.EnvProof. Any process in the pod can reach the socket.
	Proof string `json:"proof,omitempty"`
	// Token is the ExecToken that a KindExec answers.
	Token string `json:"token,omitempty"`
	// Restarts says which run a KindLog is of.
	Restarts int32 `json:"restarts,omitempty"`
}

// Order is all that the agent wants of a shim at present.
type Order struct {
	// ExecToken asks for a KindExec connection. Such an Order says nothing else.
	ExecToken string `json:"execToken,omitempty"`
	// Refusal says why the shim may not run the container.
	Refusal string `json:"refusal,omitempty"`
	// Run is sent once, when the container may start.
	Run *Run `json:"run,omitempty"`
	// Renewal is sent once for each Update with Renew.
	Renewal *Renewal `json:"renewal,omitempty"`
	// ECSStops says that ECS is stopping the task, so that the shim's next signal is not for the program.
	ECSStops bool `json:"ecsStops,omitempty"`
	// Checks counts the shim's CheckStop requests that ECSStops takes into account.
	Checks int `json:"checks,omitempty"`
	// Abandoned says that the task ends only because it has lost a container, so what the stop cuts short is still to be done.
	Abandoned bool `json:"abandoned,omitempty"`
	// KillAfter is what is left of the grace period, once the container is ending.
	KillAfter *time.Duration `json:"killAfter,omitempty"`
	// Stop begins the stop with the preStop hook. The signal also waits for MaySignal.
	Stop      bool `json:"stop,omitempty"`
	MaySignal bool `json:"maySignal,omitempty"`
	// MayExit says that the node has the container's exit, or is not there to take it.
	MayExit bool `json:"mayExit,omitempty"`
	// HoldExit keeps the shim from exiting after its process has, until ECS signals it.
	HoldExit bool `json:"linger,omitempty"`
}

// Run is one container's share of the pod.
type Run struct {
	Container channel.Container `json:"container"`
	Grace     time.Duration     `json:"grace"`
	Address   string            `json:"address"`
	// Pod is channel.Pod's Description.
	Pod string `json:"pod,omitempty"`
	// Etc are the files that the container should see, if they are not the task's own.
	Etc []etc.File `json:"etc,omitempty"`
}

// Renewal is as in package channel. It is empty if no node is there to ask.
type Renewal struct {
	Container *channel.Container `json:"container,omitempty"`
	Problem   string             `json:"problem,omitempty"`
}

// Update is a shim's message to the agent. Its texts are not yet redacted, since only the agent knows all of the pod's secrets.
type Update struct {
	State *channel.ContainerReport `json:"state,omitempty"`
	Event *channel.Event           `json:"event,omitempty"`
	// Message is the Event's. It is bytes, since JSON would alter a secret that is not UTF-8.
	Message []byte `json:"message,omitempty"`
	// CheckStop asks whether ECS is stopping the task, since the shim has had a signal.
	CheckStop bool `json:"checkStop,omitempty"`
	// Renew asks for the container's present arguments and environment.
	Renew bool `json:"renew,omitempty"`
}

// Seconds converts a count from a pod's spec, which may be too large for a Duration.
func Seconds(n int64) time.Duration {
	const century = 100 * 365 * 24 * 60 * 60
	return time.Duration(min(max(n, 0), century)) * time.Second
}

// NotRunning is the refusal of a command for a container with no process.
func NotRunning(container string) error {
	return fmt.Errorf("container %q is not running", container)
}

// Finish ends a stream that never began. It waits for the node to close, since closing
// on unread input would reset the connection before the node has read why.
func Finish(conn net.Conn, end channel.End) {
	if channel.NewStream(conn).SendJSON(channel.FrameEnd, end) == nil {
		_, _ = io.Copy(io.Discard, conn)
	}
}
