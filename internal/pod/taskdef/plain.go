package taskdef

import (
	"maps"
	"slices"

	ecstypes "github.com/aws/aws-sdk-go-v2/service/ecs/types"

	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
	"github.com/fargate-kubelet/fargate-kubelet/internal/pod/podenv"
)

// addPlain puts the pod's containers in the definition with nothing injected, so their environments go there too.
func (s *Spec) addPlain(m *podmodel.Model, in Input, opts podmodel.Options) error {
	readOnly := map[string]bool{}
	for _, v := range m.PlainVolumes {
		if err := s.addVolume(in, v.Name, v); err != nil {
			return err
		}
		claim := v.PersistentVolumeClaim
		readOnly[v.Name] = claim != nil && (claim.ReadOnly || in.EFS[claim.ClaimName].ReadOnly)
	}
	for _, v := range m.Volumes {
		if v.Tmpfs {
			delete(readOnly, v.Name)
		}
	}
	sources := podenv.Sources{
		Pod: in.Pod, Objects: podmodel.Objects{ConfigMaps: in.ConfigMaps},
		Services: in.Services, APIHost: opts.APIHost, APIPort: opts.APIPort, WithoutServices: true,
	}
	var previous []ecstypes.ContainerDependency
	mapped := map[int32]bool{}
	for _, c := range m.Unfinished(in.Finished) {
		process, err := podenv.Resolve(m, c, sources)
		if err != nil {
			return err
		}
		def := containerDefinition(m, c, opts, mapped)
		def.Essential = new(c.Role == podmodel.App)
		def.StopTimeout = new(int32(min(max(m.GraceSeconds, minStopSeconds), maxStopSeconds)))
		def.DependsOn = previous
		for _, mount := range c.VolumeMounts {
			if always, inTask := readOnly[mount.Name]; inTask {
				def.MountPoints = append(def.MountPoints, mountPoint(mount.Name, mount.MountPath, always || mount.ReadOnly))
			}
		}
		addTmpfs(&def, m, c)
		override := placeProcess(&def, process)
		s.Definition.ContainerDefinitions = append(s.Definition.ContainerDefinitions, def)
		s.Overrides.ContainerOverrides = append(s.Overrides.ContainerOverrides, override)
		if s.farTooLarge() {
			break
		}
		if c.Role != podmodel.App {
			previous = []ecstypes.ContainerDependency{after(c.Name, ecstypes.ContainerConditionSuccess)}
		}
	}
	return nil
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
