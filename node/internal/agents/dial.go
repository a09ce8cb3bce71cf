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

// errNoLink means that the pod has no agent: it is plain, or its task is not running.
var errNoLink = errors.New("the pod has no running launcher")

// Dial opens a stream of one kind to the pod's agent, and sends its request. The caller closes it.
func (ls *Links) Dial(ctx context.Context, uid types.UID, kind string, request any) (net.Conn, error) {
	l := ls.find(uid)
	if l == nil {
		return nil, errNoLink
	}
	if err := fence.Check(l.ctx); err != nil {
		return nil, err
	}
	select {
	case l.handshakes <- struct{}{}:
		defer func() { <-l.handshakes }()
	case <-ctx.Done():
		return nil, fmt.Errorf("wait for a turn to reach the pod's launcher: %w", ctx.Err())
	}
	conn, kinds, err := l.cfg.Key.Dial(ctx, l.address(), l.wanted().Owner.ClientToken())
	if err != nil {
		return nil, errors.New(l.unreachable(err).Message)
	}
	if !slices.Contains(kinds, kind) {
		_ = conn.Close()
		return nil, fmt.Errorf("the pod's launcher is too old to serve %s streams: replace the pod, with a current --launcher-image", kind)
	}
	for _, message := range []any{channel.Open{Kind: kind}, request} {
		if err := l.write(conn, message); err != nil {
			return nil, fmt.Errorf("send the request to the pod's launcher: %w", err)
		}
	}
	// A stream may be silent or held up for hours. Its caller bounds that.
	_ = conn.SetDeadline(time.Time{})
	return conn, nil
}

// Has reports whether the pod has an agent to dial.
func (ls *Links) Has(uid types.UID) bool { return ls.find(uid) != nil }
