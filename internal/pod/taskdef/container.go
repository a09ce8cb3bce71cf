package taskdef

import (
	"maps"
	"path"
	"slices"

	ecstypes "github.com/aws/aws-sdk-go-v2/service/ecs/types"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/fargate-kubelet/fargate-kubelet/internal/pod/podenv"
)

const (
	minStopSeconds = 2
	maxStopSeconds = 120

	// Streams outlive upgrades, so the prefix is kept for good.
	logStreamPrefix = "fargate-kubelet"
)

// LogStream names the CloudWatch stream of one container of one task.
func LogStream(taskID, container string) string {
	return logStreamPrefix + "/" + container + "/" + taskID
}

func containerDefinition(c member, opts Options) ecstypes.ContainerDefinition {
	security := securityOf(c)
	def := ecstypes.ContainerDefinition{
		Name:                   new(c.Name),
		Image:                  new(c.Image),
		Essential:              new(!c.init),
		WorkingDirectory:       unlessZero(c.WorkingDir),
		User:                   user(security),
		ReadonlyRootFilesystem: unlessZero(ptr.Deref(security.ReadOnlyRootFilesystem, false)),
		LinuxParameters:        linuxParameters(security.Capabilities),
		SystemControls:         systemControls(c.pod),
		LogConfiguration:       logConfiguration(opts),
		Interactive:            unlessZero(c.Stdin),
		PseudoTerminal:         unlessZero(c.TTY),
		StopTimeout:            new(toInt32(min(max(gracePeriod(c.pod), minStopSeconds), maxStopSeconds))),
	}
	// As on a node, requests weigh the containers against each other.
	if !c.init && len(c.pod.Spec.Containers) > 1 {
		def.Cpu = toInt32(milliCPUs(c.Resources.Requests[corev1.ResourceCPU]) * unitsPerCPU / 1000)
	}
	return def
}

func logConfiguration(opts Options) *ecstypes.LogConfiguration {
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

// placeProcess puts what replicas share in def and returns the rest.
func placeProcess(def *ecstypes.ContainerDefinition, process podenv.Process) ecstypes.ContainerOverride {
	override := ecstypes.ContainerOverride{Name: def.Name}
	for _, name := range slices.Sorted(maps.Keys(process.Env)) {
		value := process.Env[name]
		pair := ecstypes.KeyValuePair{Name: new(name), Value: new(value.Text)}
		if value.PerPod {
			override.Environment = append(override.Environment, pair)
		} else {
			def.Environment = append(def.Environment, pair)
		}
	}

	// An entry point cannot be overridden, so it ends before the first per-pod
	// word. The program itself must stay, or the image's entry point would run.
	perPod := func(v podenv.Value) bool { return v.PerPod }
	split := len(process.Command)
	if i := slices.IndexFunc(process.Command, perPod); i >= 0 {
		split = max(i, 1)
	}
	def.EntryPoint = texts(process.Command[:split])
	rest := slices.Concat(process.Command[split:], process.Args)
	if slices.ContainsFunc(rest, perPod) {
		override.Command = texts(rest)
	} else {
		def.Command = texts(rest)
	}
	return override
}

func texts(values []podenv.Value) []string {
	var out []string
	for _, v := range values {
		out = append(out, v.Text)
	}
	return out
}
