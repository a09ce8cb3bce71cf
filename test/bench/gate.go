package main

import (
	"context"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/acted"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/localaws"
)

// gatedRuntime acts tasks, and can draw their pulls out, so that the benchmark chooses when each starts.
type gatedRuntime struct {
	acted.Runtime
	// gate, if not nil, lets one pull end for each value sent.
	gate atomic.Pointer[chan struct{}]
}

func (g *gatedRuntime) SetUp(ctx context.Context, spec localaws.TaskSpec) (localaws.TaskHost, error) {
	host, err := g.Runtime.SetUp(ctx, spec)
	if gate := g.gate.Load(); gate != nil && err == nil {
		return gatedHost{host, *gate}, nil
	}
	return host, err
}

type gatedHost struct {
	localaws.TaskHost
	gate <-chan struct{}
}

func (h gatedHost) Pull(ctx context.Context, _ localaws.ContainerSpec) error {
	select {
	case <-h.gate:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// pending creates plain pods, and returns once each shows its task's address. Each call of startOne makes one of those tasks run.
func (r *rig) pending(n int) (pods []*corev1.Pod, startOne func()) {
	gate := make(chan struct{}, n)
	r.runtime.gate.Store(&gate)
	defer r.runtime.gate.Store(nil)
	pods = r.create(n, plain())
	r.awaitAll("pods' addresses", pods, func(s sight) bool { return s.address != "" })
	r.awaitSteady(r.writes)
	return pods, func() { gate <- struct{}{} }
}
