package agents

import (
	"context"
	"net"

	"k8s.io/apimachinery/pkg/types"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// DialLog opens a stream for the log of one run of a container. It fails at once
// unless the channel to that very task is open, since a dial to one that has ended may hang.
func (p *Pool) DialLog(ctx context.Context, uid types.UID, id task.ContainerID) (net.Conn, error) {
	a := p.find(uid)
	if a == nil || task.ID(a.arn) != id.Task {
		return nil, errNoAgent
	}
	if control, _ := a.current(); control == nil {
		return nil, errNoAgent
	}
	return a.dialStream(ctx, channel.KindLog, channel.LogRequest{Container: id.Container, Restarts: int32(id.Restarts)})
}
