package taskdef

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"strconv"
	"strings"

	ecstypes "github.com/aws/aws-sdk-go-v2/service/ecs/types"
	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/pod/payload"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

const (
	launcherAnnotation = "fargate-kubelet.io/launcher"
	// No Kubernetes volume can have an underscore in its name.
	launcherVolume = "fargate_launcher"
	root           = "0"
)

// Launcher is what a node injects into wrapped pods.
type Launcher struct {
	Image string
	// NodeKey is the public half of the node's key.
	NodeKey string
	// Port is the agent's. Zero means channel.DefaultPort.
	Port int32
}

func (l *Launcher) port() int32 { return cmp.Or(l.Port, channel.DefaultPort) }

// Wrapped reports whether the pod's containers start through the launcher.
func Wrapped(pod *corev1.Pod, opts Options) bool {
	wanted, _ := wantsLauncher(pod)
	return wanted && opts.Launcher != nil
}

// wantsLauncher is true unless the annotation clearly says no.
func wantsLauncher(pod *corev1.Pod) (bool, error) {
	text := strings.TrimSpace(pod.Annotations[launcherAnnotation])
	wanted, err := strconv.ParseBool(strings.ToLower(cmp.Or(text, "true")))
	if err != nil {
		return true, fmt.Errorf("metadata.annotations[%s] is %.64q: use true or false", launcherAnnotation, text)
	}
	return wanted, nil
}

func howToWrap(pod *corev1.Pod, opts Options) string {
	var steps []string
	if opts.Launcher == nil {
		steps = append(steps, "set --launcher-image on the node")
	}
	if wanted, _ := wantsLauncher(pod); !wanted {
		steps = append(steps, "remove the annotation "+launcherAnnotation)
	}
	return strings.Join(steps, " and ")
}

// addWrapped puts no environment, command or file of the pod's in the
// definition: those travel over the channel.
func (s *Spec) addWrapped(in Input, opts Options) error {
	setup, agent := injected(opts)
	s.Definition.Volumes = []ecstypes.Volume{{Name: new(launcherVolume)}}
	readOnly := map[string]bool{}
	for _, v := range payload.Volumes(in.Pod) {
		if v.Claim == "" {
			s.Definition.Volumes = append(s.Definition.Volumes, ecstypes.Volume{Name: new(v.Name)})
		} else if err := s.addClaim(in, v.Name, v.Claim); err != nil {
			return err
		}
		readOnly[v.Name] = in.EFS[v.Claim].ReadOnly
		if v.Prepared {
			agent.MountPoints = append(agent.MountPoints, mountPoint(v.Name, path.Join(channel.VolumesDir, v.Name), readOnly[v.Name]))
		}
	}
	s.Definition.ContainerDefinitions = []ecstypes.ContainerDefinition{setup, agent}
	s.Overrides.ContainerOverrides = []ecstypes.ContainerOverride{{
		Name: agent.Name,
		Environment: []ecstypes.KeyValuePair{
			{Name: new(channel.EnvLaunchValue), Value: new(in.LaunchValue)},
			{Name: new(channel.EnvProofsGiven), Value: new("true")},
		},
	}}

	layout := payload.LayoutOf(in.Pod)
	var previous []ecstypes.ContainerDependency
	for c, def := range s.containers(in, opts, map[int32]bool{opts.Launcher.port(): true}) {
		wrap(&def, c, in.Images)
		def.DependsOn = append(def.DependsOn, previous...)
		for _, m := range layout.Mounts(c.Container) {
			def.MountPoints = append(def.MountPoints, mountPoint(m.Volume, m.Path, m.ReadOnly || readOnly[m.Volume]))
		}
		if arn := in.PullSecretARNs[c.Image]; arn != "" {
			if opts.ExecutionRoleARN == "" {
				return errors.New("spec.imagePullSecrets: ECS reads a registry's login with the execution role; set --execution-role-arn on the node")
			}
			def.RepositoryCredentials = &ecstypes.RepositoryCredentials{CredentialsParameter: new(arn)}
		}
		s.Definition.ContainerDefinitions = append(s.Definition.ContainerDefinitions, def)
		s.Overrides.ContainerOverrides = append(s.Overrides.ContainerOverrides, ecstypes.ContainerOverride{
			Name:        def.Name,
			Environment: []ecstypes.KeyValuePair{{Name: new(channel.EnvProof), Value: new(channel.ContainerProof(in.LaunchValue, c.Name))}},
		})
		if c.init {
			condition := ecstypes.ContainerConditionSuccess
			if isSidecar(c.Container) {
				condition = ecstypes.ContainerConditionStart
			}
			previous = []ecstypes.ContainerDependency{after(c.Name, condition)}
		}
	}
	return nil
}

func injected(opts Options) (setup, agent ecstypes.ContainerDefinition) {
	container := func(name, command string, essential bool) ecstypes.ContainerDefinition {
		return ecstypes.ContainerDefinition{
			Name:             new(name),
			Image:            new(opts.Launcher.Image),
			EntryPoint:       []string{channel.ImageBinary, command},
			Essential:        new(essential),
			User:             new(root),
			MountPoints:      []ecstypes.MountPoint{mountPoint(launcherVolume, channel.Dir, false)},
			LogConfiguration: logConfiguration(opts),
		}
	}
	agent = container(task.AgentContainer, "agent", true)
	agent.DependsOn = []ecstypes.ContainerDependency{after(task.SetupContainer, ecstypes.ContainerConditionSuccess)}
	agent.StopTimeout = new(int32(maxStopSeconds))
	agent.PortMappings = []ecstypes.PortMapping{{ContainerPort: new(opts.Launcher.port()), Protocol: ecstypes.TransportProtocolTcp}}
	agent.Environment = []ecstypes.KeyValuePair{
		{Name: new(channel.EnvPort), Value: new(strconv.Itoa(int(opts.Launcher.port())))},
		{Name: new(channel.EnvNodeKey), Value: new(opts.Launcher.NodeKey)},
	}
	return container(task.SetupContainer, "setup", false), agent
}

// wrap makes one of the pod's containers start through the launcher.
func wrap(def *ecstypes.ContainerDefinition, c member, images map[string]task.Image) {
	def.EntryPoint = []string{channel.Binary, "start", c.Name}
	def.Essential = new(!c.init && !runsToCompletion(c.pod))
	// The launcher enforces the pod's own grace period.
	def.StopTimeout = new(int32(maxStopSeconds))
	def.DependsOn = []ecstypes.ContainerDependency{after(task.AgentContainer, ecstypes.ContainerConditionStart)}
	def.MountPoints = []ecstypes.MountPoint{mountPoint(launcherVolume, channel.Dir, true)}

	var image *task.Image
	if config, read := images[c.Image]; read {
		image = &config
	}
	if payload.DropsRoot(c.pod, c.Container, image) {
		def.User = new(root)
		def.LinuxParameters = linuxParameters(securityOf(c).Capabilities, "SETUID", "SETGID")
	} else if security := securityOf(c); security.RunAsUser == nil && security.RunAsGroup != nil && image != nil {
		// The image's user is root, and ECS takes a group only together with a user.
		def.User = new(root + ":" + strconv.FormatInt(*security.RunAsGroup, 10))
	}
}
