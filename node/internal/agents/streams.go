package agents

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/fargate-kubelet/fargate-kubelet/internal/fence"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

// maxHandshakes keeps a burst of streams well below the number at which an agent drops its oldest handshake.
const maxHandshakes = 8

// errNoAgent means that the pod has no agent: it is plain, or its task is not running.
var errNoAgent = errors.New("the pod has no running launcher")

var errStarting = errors.New("the pod is not running: its task is still starting")

// Dial opens a stream of one kind to the pod's agent, and sends its request. The caller closes it.
func (p *Pool) Dial(ctx context.Context, uid types.UID, kind string, request any) (net.Conn, error) {
	a := p.find(uid)
	if a == nil {
		return nil, errNoAgent
	}
	return a.dialStream(ctx, kind, request)
}

func (a *agent) dialStream(ctx context.Context, kind string, request any) (net.Conn, error) {
	if err := fence.Check(a.ctx); err != nil {
		return nil, err
	}
	select {
	case a.handshakes <- struct{}{}:
		defer func() { <-a.handshakes }()
	case <-ctx.Done():
		return nil, fmt.Errorf("wait for a turn to reach the pod's launcher: %w", ctx.Err())
	}
	conn, kinds, err := a.pool.cfg.Key.Dial(ctx, a.address(), a.newestLink().Token())
	if err != nil {
		if !a.newestLink().AgentRunning {
			return nil, errStarting
		}
		return nil, errors.New(a.unreachable(err).Message)
	}
	if !slices.Contains(kinds, kind) {
		_ = conn.Close()
		return nil, fmt.Errorf("the pod's launcher is too old to serve %s streams: replace the pod, with a current --launcher-image", kind)
	}
	for _, message := range []any{channel.Open{Kind: kind, Owner: a.pool.boundAs(a.newestLink().Spare, a.newestLink().Owner)}, request} {
		if err := a.write(conn, message); err != nil {
			return nil, fmt.Errorf("send the request to the pod's launcher: %w", err)
		}
	}
	// A stream may be silent or held up for hours. Its caller bounds that.
	_ = conn.SetDeadline(time.Time{})
	return conn, nil
}
