// Package agents keeps the channel to the agent of each wrapped task: it sends the pod
// and its files, keeps those current, and passes on what the agent reports.
package agents

import (
	"context"
	"log/slog"
	"sync"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
	"github.com/fargate-kubelet/fargate-kubelet/node/internal/kubeletapi/stats"
	"github.com/fargate-kubelet/fargate-kubelet/node/internal/sources"
)

// A new leader's handshakes are spread out, so that they do not hold up status.
const (
	dialsPerSecond = 1000
	dialBurst      = 50
)

// Supply works out what a task is sent.
type Supply interface {
	// Pod also returns the Secrets' values that it holds.
	Pod(context.Context, *intent.Link) (pod *channel.Pod, secrets [][]byte, problem *task.Problem)
	// Volumes, with a problem, still returns those that can be made.
	Volumes(context.Context, *intent.Link) ([]sources.Draft, *task.Problem)
	// SecretValues returns the present values of the Secrets that a pod refers to.
	SecretValues(context.Context, *corev1.Pod) ([][]byte, *task.Problem)
}

// Config is the same for every link. Its functions must not block.
type Config struct {
	Key      *channel.NodeKey
	Port     int32
	Supply   Supply
	Report   func(types.UID, intent.Report)
	Announce func(types.UID, channel.Event)
	Log      *slog.Logger
}

// Links holds at most one link for each pod.
type Links struct {
	cfg   Config
	ctx   context.Context
	dials *rate.Limiter
	meter stats.Meter
	lanes lanes

	mu    sync.Mutex
	links map[types.UID]*link
}

// New returns links that all end with ctx.
func New(ctx context.Context, cfg Config) *Links {
	return &Links{cfg: cfg, ctx: ctx, dials: rate.NewLimiter(dialsPerSecond, dialBurst), lanes: newLanes(), links: map[types.UID]*link{}}
}

// Follow makes a pod's link as wanted, or with nil ends it. It does not block.
// Calls for one pod must come one at a time.
func (ls *Links) Follow(uid types.UID, want *intent.Link) {
	l := ls.find(uid)
	if l != nil && want != nil && want.ARN == l.arn {
		l.update(want)
		return
	}
	if l != nil {
		l.end()
		ls.mu.Lock()
		delete(ls.links, uid)
		ls.mu.Unlock()
	}
	if want != nil && want.AgentRunning {
		l = newLink(ls, want)
		ls.mu.Lock()
		ls.links[uid] = l
		ls.mu.Unlock()
		go l.run()
	}
}

// Refresh says that an object which the pod refers to has changed.
func (ls *Links) Refresh(uid types.UID) {
	if l := ls.find(uid); l != nil {
		l.pushes.wake()
	}
}

func (ls *Links) find(uid types.UID) *link {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	return ls.links[uid]
}
