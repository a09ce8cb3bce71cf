package localaws

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ecs/types"
	"github.com/google/uuid"
)

const (
	provisioning   = "PROVISIONING"
	pending        = "PENDING"
	activating     = "ACTIVATING"
	running        = "RUNNING"
	deactivating   = "DEACTIVATING"
	stopping       = "STOPPING"
	deprovisioning = "DEPROVISIONING"
	stopped        = "STOPPED"
)

// TaskState is one version of a task. Its times have full precision, and are zero until reached.
type TaskState struct {
	Version                   int64
	LastStatus, DesiredStatus string
	StopCode, StoppedReason   string
	IP                        string
	// Containers are in the definition's order, followed by any injected one.
	Containers []ContainerState

	// UpdatedAt is when this version came to be.
	UpdatedAt                                               time.Time
	CreatedAt, ConnectivityAt, PullStartedAt, PullStoppedAt time.Time
	StartedAt, StoppingAt, ExecutionStoppedAt, StoppedAt    time.Time
}

// ContainerState is a container in one version of a task.
type ContainerState struct {
	Name, Image, LastStatus, Reason string
	// ExitCode is nil unless the container ran and has ended.
	ExitCode *int
	// StartedAt is zero for a container that never ran.
	StartedAt, StoppedAt time.Time
}

// Container returns the named container, or the zero value.
func (s TaskState) Container(name string) ContainerState {
	for _, container := range s.Containers {
		if container.Name == name {
			return container
		}
	}
	return ContainerState{}
}

// TaskInfo is the truth about a task, whatever the API and the events have shown.
type TaskInfo struct {
	// TaskState is the latest version.
	TaskState
	// History holds every version, oldest first. It is shared: do not change it.
	History []TaskState

	ARN, Group, StartedBy, ClientToken string
	// CapacityProvider is FARGATE or FARGATE_SPOT.
	CapacityProvider string
	Subnet           string
	Network          types.AwsVpcConfiguration
	// CPU is in units of 1/1024 vCPU, and Memory in MiB.
	CPU, Memory int
	Definition  Definition
	Overrides   types.TaskOverride
	// Tags are those given at launch.
	Tags      map[string]string
	Forgotten bool
}

// A task is guarded by Cloud.mu. Its embedded state is published as the next version by commit.
type task struct {
	TaskState
	history []TaskState

	id, arn, group, subnet, provider string
	cpu, memory                      int
	input                            *runTaskInput
	definition                       *Definition
	readings                         Readings
	tags                             []types.Tag
	tagsDeleted, forgotten           bool
	// containers is parallel to TaskState.Containers; order is how they are reported and signalled.
	containers []*container
	order      []int
	// terminateAt is when a stopping task's containers may be signalled.
	terminateAt time.Time
	// closing is set once the task has seen the cloud close.
	closing bool

	wake chan struct{}
	// settled is closed once the task has left PENDING.
	settled chan struct{}
}

type container struct {
	id       string
	spec     ContainerSpec
	injected bool
	health   types.HealthStatus
	process  Process
	// imageDigest is set at the start, if the runtime knows it.
	imageDigest string
	// exit is set once the process has ended; forced replaces what the runtime says.
	exit, forced *Exit
	exitedAt     time.Time
	// killAt is set when SIGTERM is sent.
	killAt time.Time
}

func (c *Cloud) startTask(in *runTaskInput, d *Definition) *task {
	id, choices := strings.ReplaceAll(uuid.NewString(), "-", ""), in.network().Subnets
	t := &task{
		TaskState: TaskState{LastStatus: provisioning, DesiredStatus: running, CreatedAt: time.Now()},
		id:        id, arn: ecsARNPrefix + "task/" + Cluster + "/" + id,
		group:  cmp.Or(in.Group, "family:"+d.Family),
		subnet: choices[c.random.IntN(len(choices))], provider: in.provider(),
		input: in, definition: d, readings: c.readings, tags: in.Tags,
		wake: make(chan struct{}, 1), settled: make(chan struct{}),
	}
	t.cpu, t.memory = in.size(d)
	if in.PropagateTags == "TASK_DEFINITION" {
		t.tags = slices.Concat(d.Input.Tags, in.Tags)
	}
	for _, definition := range d.Input.ContainerDefinitions {
		t.addContainer(effectiveSpec(definition, in.overrides), false)
	}
	if name := c.faults.injected.current(); name != "" {
		t.addContainer(ContainerSpec{Definition: types.ContainerDefinition{Name: &name, Essential: aws.Bool(false)}}, true)
	}
	t.order = c.random.Perm(len(t.containers))

	c.tasks, c.tasksByID[id] = append(c.tasks, t), t
	c.cpuInUse[t.provider] += t.cpu
	c.commit(t)
	fault := c.startFault(t)
	c.running.Go(func() { c.live(t, fault) })
	return t
}

func (t *task) addContainer(spec ContainerSpec, injected bool) {
	t.containers = append(t.containers, &container{id: uuid.NewString(), spec: spec, injected: injected, health: types.HealthStatusUnknown})
	t.Containers = append(t.Containers, ContainerState{Name: *spec.Definition.Name, Image: aws.ToString(spec.Definition.Image), LastStatus: pending})
}

func effectiveSpec(definition types.ContainerDefinition, overrides types.TaskOverride) ContainerSpec {
	command, variables := definition.Command, definition.Environment
	for _, override := range overrides.ContainerOverrides {
		if aws.ToString(override.Name) == *definition.Name {
			variables = slices.Concat(variables, override.Environment)
			if len(override.Command) > 0 {
				command = override.Command
			}
		}
	}
	spec := ContainerSpec{Definition: definition, Argv: slices.Concat(definition.EntryPoint, command), Env: map[string]string{}}
	for _, variable := range variables {
		spec.Env[aws.ToString(variable.Name)] = aws.ToString(variable.Value)
	}
	return spec
}

// index returns the position of the named container, or -1.
func (t *task) index(name string) int {
	return slices.IndexFunc(t.Containers, func(s ContainerState) bool { return s.Name == name })
}

func (t *task) latest() TaskState { return t.history[len(t.history)-1] }

// commit makes the task's state its next version, and emits the event.
func (c *Cloud) commit(t *task) {
	t.Version++
	t.UpdatedAt = time.Now()
	state := t.TaskState
	state.Containers = slices.Clone(state.Containers)
	t.history = append(t.history, state)
	c.bus.publish(t.event(state))
}

// decideStop records why the task stops. The first cause wins.
func (t *task) decideStop(code types.TaskStopCode, reason string) bool {
	if t.DesiredStatus == stopped {
		return false
	}
	t.DesiredStatus, t.StopCode, t.StoppedReason, t.StoppingAt = stopped, string(code), reason, time.Now()
	notify(t.wake)
	return true
}

func (c *Cloud) stopByUser(t *task, reason string) {
	t.tagsDeleted, t.terminateAt = true, time.Time{}
	notify(t.wake)
	if t.decideStop(types.TaskStopCodeUserInitiated, cmp.Or(reason, "Task stopped by user")) {
		c.commit(t)
	}
}

func (c *Cloud) info(t *task) TaskInfo {
	tags := make(map[string]string, len(t.tags))
	for _, tag := range t.tags {
		tags[aws.ToString(tag.Key)] = aws.ToString(tag.Value)
	}
	return TaskInfo{
		TaskState: t.latest(), History: slices.Clip(t.history),
		ARN: t.arn, Group: t.group, StartedBy: t.input.StartedBy, ClientToken: t.input.ClientToken,
		CapacityProvider: t.provider, Subnet: t.subnet, Network: t.input.network(), CPU: t.cpu, Memory: t.memory,
		Definition: *t.definition, Overrides: t.input.overrides, Tags: tags, Forgotten: c.forgot(t),
	}
}

// Tasks returns every task ever launched, forgotten ones too, oldest first.
func (c *Cloud) Tasks() []TaskInfo {
	c.mu.Lock()
	defer c.mu.Unlock()
	all := make([]TaskInfo, len(c.tasks))
	for i, t := range c.tasks {
		all[i] = c.info(t)
	}
	return all
}

// Task returns the task with an ARN, forgotten or not.
func (c *Cloud) Task(arn string) (info TaskInfo, found bool) {
	err := c.withTask(arn, func(t *task) error {
		info = c.info(t)
		return nil
	})
	return info, err == nil
}
