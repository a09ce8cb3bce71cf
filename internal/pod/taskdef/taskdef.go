// Package taskdef turns a pod into an ECS task definition and per-pod
// overrides, or says which fields stand in the way. It does no I/O.
package taskdef

import (
	"fmt"
	"iter"
	"slices"
	"strconv"

	"github.com/aws/aws-sdk-go-v2/service/ecs"
	ecstypes "github.com/aws/aws-sdk-go-v2/service/ecs/types"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/fargate-kubelet/fargate-kubelet/internal/pod/podenv"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

const (
	maxOverrideBytes   = 8192
	maxDefinitionBytes = 64 << 10
	// A spec that is plainly larger than this is refused without being finished or encoded.
	maxEncodedBytes = 4 * maxDefinitionBytes
)

// Options are the node's settings that shape a definition.
type Options struct {
	StartedBy string
	Region    string
	// Logs go to CloudWatch only when both of these are set.
	ExecutionRoleARN, LogGroup string
	// Arch is amd64, the default, or arm64.
	Arch string
	// Launcher is nil on a node that runs every pod plain.
	Launcher *Launcher
	// APIHost and APIPort are where a plain task reaches the API server.
	APIHost, APIPort string
	// Each entry is a role's ARN or a group's ID, optionally after NAMESPACE=.
	AllowedTaskRoles, AllowedSecurityGroups []string
}

// Input is a pod and the objects that it refers to.
type Input struct {
	Pod *corev1.Pod
	// Finished names app containers to leave out.
	Finished []string
	// ConfigMaps holds those of podenv.ConfigMapNames that exist, by name.
	// Only a plain pod's definition draws on them and on Services.
	ConfigMaps map[string]*corev1.ConfigMap
	Services   []*corev1.Service
	// TaskRoleARN is the result of TaskRole.
	TaskRoleARN string
	// EFS has each of Claims.
	EFS map[string]EFS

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
	Size      Size
}

// Build translates a pod, or says why it must wait. Equal inputs give equal results.
func Build(in Input, opts Options) (*Spec, *task.Problem) {
	pod := in.Pod
	if problem := Check(pod, opts).Problem; problem != nil {
		return nil, problem
	}
	if !slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool { return !slices.Contains(in.Finished, c.Name) }) {
		return nil, refuse("spec.containers: no container is left to run.")
	}
	size, err := SizeOf(pod)
	if err != nil {
		return nil, &task.Problem{Reason: task.ReasonUnsupported, Message: err.Error()}
	}
	spec := &Spec{Definition: emptyDefinition(pod, size, opts), Overrides: &ecstypes.TaskOverride{}, Size: size}
	spec.Definition.TaskRoleArn = unlessZero(in.TaskRoleARN)
	add := spec.addPlain
	if Wrapped(pod, opts) {
		add = spec.addWrapped
	}
	if err := add(in, opts); err != nil {
		return nil, &task.Problem{Reason: task.ReasonConfigError, Message: err.Error()}
	}
	if problem := spec.seal(opts.StartedBy, Wrapped(pod, opts)); problem != nil {
		return nil, problem
	}
	return spec, nil
}

func emptyDefinition(pod *corev1.Pod, size Size, opts Options) *ecs.RegisterTaskDefinitionInput {
	def := &ecs.RegisterTaskDefinitionInput{
		RequiresCompatibilities: []ecstypes.Compatibility{ecstypes.CompatibilityFargate},
		NetworkMode:             ecstypes.NetworkModeAwsvpc,
		Cpu:                     new(strconv.FormatInt(size.CPU, 10)),
		Memory:                  new(strconv.FormatInt(size.MemoryMiB, 10)),
		ExecutionRoleArn:        unlessZero(opts.ExecutionRoleARN),
		RuntimePlatform: &ecstypes.RuntimePlatform{
			OperatingSystemFamily: ecstypes.OSFamilyLinux,
			CpuArchitecture:       ecstypes.CPUArchitectureX8664,
		},
	}
	if opts.Arch == "arm64" {
		def.RuntimePlatform.CpuArchitecture = ecstypes.CPUArchitectureArm64
	}
	if size.StorageGiB > defaultStorageGiB {
		def.EphemeralStorage = &ecstypes.EphemeralStorage{SizeInGiB: toInt32(size.StorageGiB)}
	}
	if ptr.Deref(pod.Spec.ShareProcessNamespace, false) {
		def.PidMode = ecstypes.PidModeTask
	}
	return def
}

// containers returns the pod's containers that the task has, each with what both modes share.
func (s *Spec) containers(in Input, opts Options, mapped map[int32]bool) iter.Seq2[member, ecstypes.ContainerDefinition] {
	limits, _ := memoryLimits(in.Pod, s.Size)
	return func(yield func(member, ecstypes.ContainerDefinition) bool) {
		for _, c := range members(in.Pod) {
			if !c.init && slices.Contains(in.Finished, c.Name) {
				continue
			}
			def := containerDefinition(c, opts)
			def.Memory = unlessZero(limits[c.Name])
			def.PortMappings = portMappings(c.Ports, mapped)
			if !yield(c, def) {
				return
			}
		}
	}
}

func (s *Spec) addPlain(in Input, opts Options) error {
	readOnly, mounted := map[string]bool{}, mountedVolumes(in.Pod)
	for _, v := range in.Pod.Spec.Volumes {
		if v.EmptyDir != nil {
			s.Definition.Volumes = append(s.Definition.Volumes, ecstypes.Volume{Name: new(v.Name)})
			readOnly[v.Name] = false
		} else if claim := v.PersistentVolumeClaim; claim != nil && mounted[v.Name] {
			if err := s.addClaim(in, v.Name, claim.ClaimName); err != nil {
				return err
			}
			readOnly[v.Name] = claim.ReadOnly || in.EFS[claim.ClaimName].ReadOnly
		}
	}
	sources := podenv.Sources{ConfigMaps: in.ConfigMaps, Services: in.Services, Capacity: s.Size.Resources(), APIHost: opts.APIHost, APIPort: opts.APIPort}
	var previous []ecstypes.ContainerDependency
	for c, def := range s.containers(in, opts, map[int32]bool{}) {
		process, err := podenv.Resolve(in.Pod, c.Container, sources)
		if err != nil {
			return err
		}
		for _, m := range c.VolumeMounts {
			if always, inTask := readOnly[m.Name]; inTask {
				def.MountPoints = append(def.MountPoints, mountPoint(m.Name, m.MountPath, always || m.ReadOnly))
			}
		}
		def.DependsOn = previous
		override := placeProcess(&def, process)
		s.Definition.ContainerDefinitions = append(s.Definition.ContainerDefinitions, def)
		s.Overrides.ContainerOverrides = append(s.Overrides.ContainerOverrides, override)
		if s.farTooLarge() {
			break
		}
		if c.init {
			previous = []ecstypes.ContainerDependency{after(c.Name, ecstypes.ContainerConditionSuccess)}
		}
	}
	return nil
}

func refuse(format string, args ...any) *task.Problem {
	return &task.Problem{Reason: task.ReasonUnsupported, Message: fmt.Sprintf(format, args...)}
}

// seal checks ECS's limits and names the definition.
func (s *Spec) seal(startedBy string, wrapped bool) *task.Problem {
	if s.farTooLarge() {
		return definitionTooLarge(fmt.Sprint("more than ", maxEncodedBytes), wrapped)
	}
	overrides, err := canonical(s.Overrides)
	if err != nil {
		return refuse("encode the overrides: %v", err)
	}
	if len(overrides) > maxOverrideBytes {
		return refuse("spec.containers[*].env, command and args: values that use the pod's name, UID, labels or annotations come to %d characters, "+
			"and ECS allows 8,192 in a task's overrides; shorten them, or let a shell read $NAME instead of writing $(NAME) in a long argument.", len(overrides))
	}
	content, err := canonical(s.Definition)
	if err != nil {
		return refuse("encode the task definition: %v", err)
	}
	if len(content) > maxDefinitionBytes {
		return definitionTooLarge(strconv.Itoa(len(content)), wrapped)
	}
	s.Definition.Family = new(FamilyPrefix(startedBy) + digest(content, 16))
	return nil
}

func definitionTooLarge(bytes string, wrapped bool) *task.Problem {
	if wrapped {
		return refuse("spec.volumes, spec.containers[*].volumeMounts and ports: the task definition comes to %s bytes, and ECS allows 64 KiB; use fewer.", bytes)
	}
	return refuse("spec.containers[*].env, envFrom, command and args: the task definition comes to %s bytes, and ECS allows 64 KiB; "+
		"shorten them, or set enableServiceLinks to false if the namespace has many Services.", bytes)
}

// farTooLarge counts less than the encoding of the definition and overrides would take.
func (s *Spec) farTooLarge() bool {
	const perObject, perWord = 12, 3
	bytes := perObject * len(s.Definition.Volumes)
	add := func(env []ecstypes.KeyValuePair, words []string) {
		for _, pair := range env {
			bytes += perObject + len(*pair.Name) + len(*pair.Value)
		}
		for _, word := range words {
			bytes += perWord + len(word)
		}
	}
	for _, c := range s.Definition.ContainerDefinitions {
		bytes += perObject * (len(c.MountPoints) + len(c.PortMappings) + len(c.SystemControls))
		add(c.Environment, c.EntryPoint)
		add(nil, c.Command)
	}
	for _, c := range s.Overrides.ContainerOverrides {
		add(c.Environment, c.Command)
	}
	return bytes > maxEncodedBytes
}

func unlessZero[T comparable](v T) *T {
	var zero T
	if v == zero {
		return nil
	}
	return &v
}
