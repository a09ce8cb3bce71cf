package localaws

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ecs/types"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/localaws/script"
)

// Runtime runs the containers of tasks. Start order, essential containers and timeouts are not its concern.
type Runtime interface {
	SetUp(ctx context.Context, task TaskSpec) (TaskHost, error)
}

// TaskHost is what the containers of one task share.
type TaskHost interface {
	// Address is the task's private IPv4 address.
	Address() string
	// Pull is called for every container before any starts.
	Pull(ctx context.Context, container ContainerSpec) error
	Start(ctx context.Context, container ContainerSpec) (Process, error)
	// TearDown is called once, after every process has exited.
	TearDown()
}

// ErrRegistryAuth marks an error of Pull as one in reading repositoryCredentials.
var ErrRegistryAuth = errors.New("unable to get registry auth from asm")

// Process is a started container. Terminate and Kill do not block, and do nothing after the exit.
type Process interface {
	// Wait is called once.
	Wait() Exit
	Terminate()
	Kill()
}

// pulledProcess is a Process that knows the digest of its image. Any other is given one that is made up.
type pulledProcess interface{ ImageDigest() string }

// Exit is how a container ended.
type Exit struct {
	Code int
	OOM  bool
}

// TaskSpec describes a task to a Runtime.
type TaskSpec struct {
	ID, ARN, Subnet     string
	Definition          Definition
	CPUUnits, MemoryMiB int
	Readings            Readings
	// Cloud takes the task's logs and holds its secrets.
	Cloud *Cloud
}

// ContainerSpec is a container's definition with the task's overrides applied.
type ContainerSpec struct {
	Definition types.ContainerDefinition
	// Argv is the entry point followed by the command.
	Argv []string
	Env  map[string]string
}

// CommandLine is what the container runs, given its image's ENTRYPOINT and CMD.
func (c ContainerSpec) CommandLine(entrypoint, cmd []string, readings Readings) []string {
	ownEntrypoint := len(c.Definition.EntryPoint) > 0
	if ownEntrypoint {
		entrypoint = nil
	}
	if ownCommand := len(c.Argv) > len(c.Definition.EntryPoint); ownCommand || ownEntrypoint && !readings.ImageCommandAppended {
		cmd = nil
	}
	return slices.Concat(entrypoint, c.Argv, cmd)
}

// scriptedCommand is the CMD of every scripted image: a server that stops cleanly.
var scriptedCommand = []string{"nginx"}

// scriptedRuntime acts commands out, at made-up addresses that nothing listens on.
type scriptedRuntime struct {
	second time.Duration
	hosts  atomic.Uint32
}

func (r *scriptedRuntime) SetUp(_ context.Context, task TaskSpec) (TaskHost, error) {
	const hostsPerBlock = 250
	n := r.hosts.Add(1) - 1
	block := n / hostsPerBlock
	address := netip.AddrFrom4([4]byte{10, byte(64 + block>>8), byte(block), byte(4 + n%hostsPerBlock)})
	return scriptedHost{address.String(), r.second, task.Readings}, nil
}

type scriptedHost struct {
	address  string
	second   time.Duration
	readings Readings
}

func (h scriptedHost) Address() string { return h.address }
func (h scriptedHost) TearDown()       {}

func (h scriptedHost) Pull(context.Context, ContainerSpec) error { return nil }

func (h scriptedHost) Start(_ context.Context, container ContainerSpec) (Process, error) {
	argv := container.CommandLine(nil, scriptedCommand, h.readings)
	return &scriptedProcess{term: make(chan struct{}, 1), kill: make(chan struct{}), argv: argv, second: h.second}, nil
}

type scriptedProcess struct {
	argv       []string
	second     time.Duration
	term, kill chan struct{}
	killOnce   sync.Once
}

func (p *scriptedProcess) Wait() Exit {
	return Exit{Code: script.Run(p.argv, p.second, p.term, p.kill)}
}
func (p *scriptedProcess) Terminate() { notify(p.term) }
func (p *scriptedProcess) Kill()      { p.killOnce.Do(func() { close(p.kill) }) }

// notify leaves a value in a channel of capacity one, unless one is waiting there.
func notify(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}
