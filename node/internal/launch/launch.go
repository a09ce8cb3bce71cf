// Package launch starts a pod's task: it finds or registers its definition, and calls RunTask.
package launch

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/aws/aws-sdk-go-v2/service/ecs"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fargate-kubelet/fargate-kubelet/infra"
	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
	"github.com/fargate-kubelet/fargate-kubelet/internal/pod/taskdef"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
	"github.com/fargate-kubelet/fargate-kubelet/node/internal/sources"
)

// Config is the same for every task of a node.
type Config struct {
	ECS    *infra.ECS
	Supply *sources.Supply
	Log    *slog.Logger

	NodeName, StartedBy string

	Subnets []string
	// SecurityGroups are for pods that ask for none.
	SecurityGroups  []string
	AssignPublicIP  bool
	PlatformVersion string
	// Capacity is for pods whose annotations do not say otherwise.
	Capacity taskdef.Capacity
}

// Launcher is safe for concurrent use, with one launch at a time for each pod.
type Launcher struct {
	cfg         Config
	definitions *definitions

	mu   sync.Mutex
	pods map[types.UID]*podState
}

type podState struct {
	// sent is the last call that ECS may remember. A repeat must match it,
	// whatever has happened to the pod's ConfigMaps and Services since.
	sent atomic.Pointer[call]
}

type call struct {
	family string
	input  *ecs.RunTaskInput
}

// New returns a Launcher.
func New(cfg Config) *Launcher {
	cfg.Log = cmp.Or(cfg.Log, slog.Default())
	return &Launcher{cfg: cfg, definitions: newDefinitions(cfg.ECS, cfg.Log), pods: map[types.UID]*podState{}}
}

// Check judges a pod by its spec and annotations alone.
func (l *Launcher) Check(pod *corev1.Pod) podmodel.Verdict {
	verdict := l.cfg.Supply.Check(pod)
	if verdict.Problem == nil {
		_, verdict.Problem = l.cfg.Capacity.For(pod)
	}
	return verdict
}

// Prepare does everything short of RunTask, which may mean waiting for the rate
// limit on definitions. It returns either send, which makes one call, or a problem.
func (l *Launcher) Prepare(ctx context.Context, req intent.LaunchRequest) (send func(context.Context) task.LaunchResult, problem *task.Problem) {
	state, err := l.stateOf(ctx, req.Pod.UID)
	if err != nil {
		return nil, new(infra.Explain(err))
	}
	next := state.sent.Load()
	if next == nil || *next.input.ClientToken != req.Owner.ClientToken() {
		if next, problem = l.newCall(ctx, req); problem != nil {
			return nil, problem
		}
	}
	return func(ctx context.Context) task.LaunchResult { return l.send(ctx, req.Pod, state, next) }, nil
}

// Forget releases what is held for a pod that is gone or finished. Cancel the
// context of any Prepare for that pod first.
func (l *Launcher) Forget(uid types.UID) {
	l.mu.Lock()
	delete(l.pods, uid)
	l.mu.Unlock()
	l.cfg.Supply.Release(uid)
	l.definitions.usage.release(uid)
}

func (l *Launcher) stateOf(ctx context.Context, uid types.UID) (*podState, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if l.pods[uid] == nil {
		l.pods[uid] = &podState{}
	}
	return l.pods[uid], nil
}

func (l *Launcher) newCall(ctx context.Context, req intent.LaunchRequest) (*call, *task.Problem) {
	capacity, problem := l.cfg.Capacity.For(req.Pod)
	if problem != nil {
		return nil, problem
	}
	spec, groups, problem := l.cfg.Supply.Task(ctx, req)
	if problem != nil {
		return nil, problem
	}
	arn, err := l.definitions.ensure(ctx, req.Pod.UID, spec.Definition)
	if err != nil {
		return nil, new(infra.Explain(err))
	}
	input := runTaskInput(&l.cfg, req, arn, spec.Overrides, capacity.UsesSpot(req.SpotUnavailable))
	if groups != nil {
		input.NetworkConfiguration.AwsvpcConfiguration.SecurityGroups = groups
	}
	return &call{family: *spec.Definition.Family, input: input}, nil
}

func (l *Launcher) send(ctx context.Context, pod *corev1.Pod, state *podState, c *call) task.LaunchResult {
	result := l.cfg.ECS.Run(ctx, c.input)
	switch {
	case infra.DefinitionGone(result):
		l.definitions.drop(c.family, *c.input.TaskDefinition)
		state.sent.Store(nil)
	case result.Outcome != task.Rejected:
		state.sent.Store(c)
	}
	if result.Outcome == task.Launched {
		l.cfg.Supply.Launched(pod)
	}
	result.Spot = len(c.input.CapacityProviderStrategy) > 0
	if subnets := c.input.NetworkConfiguration.AwsvpcConfiguration.Subnets; len(subnets) == 1 {
		result.Subnet = subnets[0]
	} else if result.Snapshot != nil {
		result.Subnet = result.Snapshot.Subnet
	}
	return result
}
