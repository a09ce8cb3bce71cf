package local

import (
	"fmt"
	"io"
	"net"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

// KindExec answers an Order's ExecToken. It carries a channel.Exec, and then that stream's frames.
const KindExec = "exec"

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
