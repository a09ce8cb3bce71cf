package taskdef

import (
	"fmt"

	ecstypes "github.com/aws/aws-sdk-go-v2/service/ecs/types"
	"k8s.io/utils/ptr"

	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
)

const (
	// tmpfsMode is what a kubelet leaves a Memory volume with.
	tmpfsMode = 0o1777
	setgid    = 0o2000
	groupRWX  = 0o070
)

// addTmpfs mounts the container's Memory volumes. The options are spelt out, since
// a runtime otherwise forbids running programs there and takes the mode from the image.
func addTmpfs(def *ecstypes.ContainerDefinition, m *podmodel.Model, c podmodel.Container) {
	for _, mount := range c.Mounts {
		if !mount.Volume.Tmpfs {
			continue
		}
		options, mode := []string{"exec"}, ptr.Deref(mount.Volume.EmptyDir.Mode, tmpfsMode)
		if group := m.Security.FSGroup; group != nil {
			options, mode = append(options, fmt.Sprint("gid=", *group)), mode|setgid|groupRWX
		}
		options = append(options, fmt.Sprintf("mode=%o", mode))
		if !mount.Writable {
			options = append(options, "ro")
		}
		if def.LinuxParameters == nil {
			def.LinuxParameters = &ecstypes.LinuxParameters{}
		}
		def.LinuxParameters.Tmpfs = append(def.LinuxParameters.Tmpfs,
			ecstypes.Tmpfs{ContainerPath: new(mount.Path), Size: int32(mount.Volume.TmpfsMiB), MountOptions: options})
	}
}
