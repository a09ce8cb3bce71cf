// Package taskdef turns a pod's Model into an ECS task definition and per-pod overrides. It does no I/O.
package taskdef

import (
	"fmt"
	"path"
	"slices"
	"strconv"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ecs"
	ecstypes "github.com/aws/aws-sdk-go-v2/service/ecs/types"
	corev1 "k8s.io/api/core/v1"

	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

const (
	minStopSeconds = 2
	maxStopSeconds = int64(task.MaxStopTimeout / time.Second)

	// Streams outlive upgrades, so the prefix is kept for good.
	logStreamPrefix = "fargate-kubelet"
)

// Input is what a task needs beside the Model: the objects that the pod refers to, and what differs between launches.
type Input struct {
	// Finished names app containers to leave out.
	Finished []string
	// TaskRoleARN is the result of Model.TaskRole.
	TaskRoleARN string
	// EFS has each of the Model's claims, by name.
	EFS map[string]EFS

	// Pod, ConfigMaps and Services make a plain pod's environment, as in podenv.Sources.
	Pod        *corev1.Pod
	ConfigMaps map[string]*corev1.ConfigMap
	Services   []*corev1.Service

	// LaunchValue tells a wrapped pod's launch from all others.
	LaunchValue string
	// Images holds those whose configuration was read, by name.
	Images map[string]task.Image
	// PullSecretARNs names the Secrets Manager secret of each image that needs a login.
	PullSecretARNs map[string]string
}

// Spec is a pod in ECS's terms.
type Spec struct {
	// Definition is the same for all replicas. Its family is named by its content.
	Definition *ecs.RegisterTaskDefinitionInput
	// Overrides holds what differs between replicas.
	Overrides *ecstypes.TaskOverride
}

// Build translates a pod that Parse accepted, or says why it must wait. Equal inputs give equal results.
func Build(m *podmodel.Model, in Input, opts podmodel.Options) (*Spec, *task.Problem) {
	if !slices.ContainsFunc(m.Unfinished(in.Finished), func(c podmodel.Container) bool { return c.Role == podmodel.App }) {
		return nil, refuse("spec.containers: no container is left to run.")
	}
	spec := &Spec{Definition: emptyDefinition(m, opts), Overrides: &ecstypes.TaskOverride{}}
	spec.Definition.TaskRoleArn = unlessZero(in.TaskRoleARN)
	add := spec.addPlain
	if m.Wrapped {
		add = spec.addWrapped
	}
	if err := add(m, in, opts); err != nil {
		return nil, &task.Problem{Reason: task.ReasonConfigError, Message: err.Error()}
	}
	if problem := spec.finish(opts.StartedBy, m.Wrapped); problem != nil {
		return nil, problem
	}
	return spec, nil
}

func emptyDefinition(m *podmodel.Model, opts podmodel.Options) *ecs.RegisterTaskDefinitionInput {
	def := &ecs.RegisterTaskDefinitionInput{
		RequiresCompatibilities: []ecstypes.Compatibility{ecstypes.CompatibilityFargate},
		NetworkMode:             ecstypes.NetworkModeAwsvpc,
		Cpu:                     new(strconv.FormatInt(m.Size.CPU, 10)),
		Memory:                  new(strconv.FormatInt(m.Size.MemoryMiB, 10)),
		ExecutionRoleArn:        unlessZero(opts.ExecutionRoleARN),
		RuntimePlatform: &ecstypes.RuntimePlatform{
			OperatingSystemFamily: ecstypes.OSFamilyLinux,
			CpuArchitecture:       ecstypes.CPUArchitectureX8664,
		},
	}
	if opts.Arch == "arm64" {
		def.RuntimePlatform.CpuArchitecture = ecstypes.CPUArchitectureArm64
	}
	if m.Size.StorageGiB > podmodel.DefaultStorageGiB {
		def.EphemeralStorage = &ecstypes.EphemeralStorage{SizeInGiB: int32(m.Size.StorageGiB)}
	}
	if m.SharesProcesses {
		def.PidMode = ecstypes.PidModeTask
	}
	return def
}

// LogStream names the CloudWatch stream of one container of one task.
func LogStream(taskID, container string) string {
	return logStreamPrefix + "/" + container + "/" + taskID
}

// containerDefinition has what plain and wrapped containers share. It adds the container's ports to mapped.
func containerDefinition(m *podmodel.Model, c podmodel.Container, opts podmodel.Options, mapped map[int32]bool) ecstypes.ContainerDefinition {
	def := ecstypes.ContainerDefinition{
		Name:                   new(c.Name),
		Image:                  new(c.Image),
		Cpu:                    c.CPUUnits,
		Memory:                 unlessZero(c.MemoryLimitMiB),
		PortMappings:           portMappings(c.Ports, mapped),
		WorkingDirectory:       unlessZero(c.WorkingDir),
		ReadonlyRootFilesystem: unlessZero(c.ReadOnlyRoot()),
		LinuxParameters:        linuxParameters(c.Capabilities()),
		LogConfiguration:       logConfiguration(opts),
		Interactive:            unlessZero(c.Stdin),
		PseudoTerminal:         unlessZero(c.TTY),
	}
	if id := c.Identity(nil); id.User != "" {
		def.User = new(id.String())
	}
	for _, sysctl := range m.Security.Sysctls {
		def.SystemControls = append(def.SystemControls, ecstypes.SystemControl{Namespace: new(sysctl.Name), Value: new(sysctl.Value)})
	}
	return def
}

func linuxParameters(add, drop []string) *ecstypes.LinuxParameters {
	if len(add)+len(drop) == 0 {
		return nil
	}
	return &ecstypes.LinuxParameters{Capabilities: &ecstypes.KernelCapabilities{Add: add, Drop: drop}}
}

func logConfiguration(opts podmodel.Options) *ecstypes.LogConfiguration {
	if opts.LogGroup == "" || opts.ExecutionRoleARN == "" {
		return nil
	}
	return &ecstypes.LogConfiguration{
		LogDriver: ecstypes.LogDriverAwslogs,
		Options: map[string]string{
			"awslogs-group":         opts.LogGroup,
			"awslogs-region":        opts.Region,
			"awslogs-stream-prefix": logStreamPrefix,
		},
	}
}

func mountPoint(volume, at string, readOnly bool) ecstypes.MountPoint {
	return ecstypes.MountPoint{SourceVolume: new(volume), ContainerPath: new(path.Join("/", at)), ReadOnly: unlessZero(readOnly)}
}

func after(container string, condition ecstypes.ContainerCondition) ecstypes.ContainerDependency {
	return ecstypes.ContainerDependency{ContainerName: new(container), Condition: condition}
}

// portMappings lists each number once in a task, whatever its protocol, as ECS
// requires. Nothing is lost: a task's ports are open whether listed or not.
func portMappings(ports []corev1.ContainerPort, mapped map[int32]bool) []ecstypes.PortMapping {
	var mappings []ecstypes.PortMapping
	for _, p := range ports {
		if mapped[p.ContainerPort] {
			continue
		}
		mapped[p.ContainerPort] = true
		protocol := ecstypes.TransportProtocolTcp
		if p.Protocol == corev1.ProtocolUDP {
			protocol = ecstypes.TransportProtocolUdp
		}
		mappings = append(mappings, ecstypes.PortMapping{ContainerPort: new(p.ContainerPort), Protocol: protocol})
	}
	return mappings
}

func refuse(format string, args ...any) *task.Problem {
	return &task.Problem{Reason: task.ReasonUnsupported, Message: fmt.Sprintf(format, args...)}
}

func unlessZero[T comparable](v T) *T {
	var zero T
	if v == zero {
		return nil
	}
	return &v
}
