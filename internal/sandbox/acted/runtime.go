// Package acted stands in for wrapped tasks, where there are too many to run or their agents must misbehave.
package acted

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/localaws"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// hosts counts the addresses given out. It is shared, since every Runtime of a process has the same loopback.
var hosts atomic.Uint32

// Runtime runs no process. Each task has a loopback address, at which a
// stand-in for its agent speaks the real channel.
type Runtime struct {
	// channels counts the open channels.
	channels atomic.Int64
	// agents holds each running *agent by its task's address.
	agents sync.Map
	heard  atomic.Pointer[func(string, channel.Service)]
}

// SetUp gives a task its address.
func (r *Runtime) SetUp(context.Context, localaws.TaskSpec) (localaws.TaskHost, error) {
	n := hosts.Add(1)
	address := netip.AddrFrom4([4]byte{127, 64, byte(n / 250), byte(1 + n%250)}).String()
	a := &agent{runtime: r, address: address, report: channel.Report{Revision: channel.Revision, Stamps: map[string]string{}}}
	a.over, a.finish = context.WithCancel(context.Background())
	return host{r, a, address}, nil
}

type host struct {
	runtime *Runtime
	agent   *agent
	address string
}

func (h host) Address() string                                  { return h.address }
func (host) TearDown()                                          {}
func (host) Pull(context.Context, localaws.ContainerSpec) error { return nil }

func (h host) Start(_ context.Context, spec localaws.ContainerSpec) (localaws.Process, error) {
	p := &process{agent: h.agent, name: *spec.Definition.Name}
	p.ctx, p.end = context.WithCancel(h.agent.over)
	switch *spec.Definition.Name {
	case task.SetupContainer:
		p.end()
	case task.AgentContainer:
		if maxAge, err := time.ParseDuration(spec.Env[channel.EnvSpareMaxAge]); err == nil {
			h.agent.becomeSpare(maxAge, p.end)
		}
		acceptor, err := channel.NewAcceptor(spec.Env[channel.EnvNodeKey], cmp.Or(spec.Env[channel.EnvSpareValue], spec.Env[channel.EnvLaunchValue]), channel.KindControl)
		if err != nil {
			return nil, err
		}
		listener, err := net.Listen("tcp", netip.AddrPortFrom(netip.MustParseAddr(h.address), channel.DefaultPort).String())
		if err != nil {
			return nil, err
		}
		h.runtime.agents.Store(h.address, h.agent)
		context.AfterFunc(p.ctx, func() {
			_ = listener.Close()
			h.runtime.agents.Delete(h.address)
		})
		go h.agent.serve(p.ctx, acceptor, listener)
	default:
		h.agent.addShim(*spec.Definition.Name)
	}
	return p, nil
}

// Channels counts the open channels.
func (r *Runtime) Channels() int { return int(r.channels.Load()) }

// SetReady gives a running task's containers a new probe result.
func (r *Runtime) SetReady(address string, ready bool) {
	if a, running := r.agents.Load(address); running {
		a.(*agent).setReady(ready)
	}
}

// Subscribe has a running task's agent follow Services, on this connection and on later ones.
func (r *Runtime) Subscribe(address string, names ...channel.ServiceName) {
	if a, running := r.agents.Load(address); running {
		a.(*agent).subscribe(names)
	}
}

// OnService sets the function, or nil, that is called whenever an agent is sent a Service.
func (r *Runtime) OnService(heard func(address string, service channel.Service)) {
	r.heard.Store(&heard)
}

// Say has a running task's agent send any message at all. It waits while the node does not read.
func (r *Runtime) Say(address string, message any) {
	if a, running := r.agents.Load(address); running {
		a.(*agent).say(message)
	}
}
