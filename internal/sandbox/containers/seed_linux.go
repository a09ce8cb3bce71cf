package containers

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ecs/types"
	"golang.org/x/sys/unix"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/registry"
)

// seedVolumes does as ECS documents for bind mounts: where an image declares a VOLUME at a mount's
// path, the task's volume starts with that folder's content, owner and mode.
func (h *host) seedVolumes(ctx context.Context, d types.ContainerDefinition, image *registry.Pulled) error {
	for declared := range image.Config.Volumes {
		for _, point := range d.MountPoints {
			volume := aws.ToString(point.SourceVolume)
			if path.Clean("/"+declared) != path.Clean("/"+aws.ToString(point.ContainerPath)) || h.isEFS(volume) {
				continue
			}
			if err := seed(ctx, image.RootFS, declared, h.volumes[volume]); err != nil {
				return fmt.Errorf("copy the image's VOLUME %s: %w", declared, err)
			}
		}
	}
	return nil
}

func (h *host) isEFS(name string) bool {
	return slices.ContainsFunc(h.spec.Definition.Input.Volumes, func(v types.Volume) bool {
		return aws.ToString(v.Name) == name && v.EfsVolumeConfiguration != nil
	})
}

// seed leaves alone a volume that another image has filled.
func seed(ctx context.Context, rootFS, folder, volume string) error {
	if entries, err := os.ReadDir(volume); err != nil || len(entries) > 0 {
		return err
	}
	root, err := os.Open(rootFS)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	fd, err := unix.Openat2(int(root.Fd()), folder, &unix.OpenHow{Flags: unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT})
	if os.IsNotExist(err) {
		return nil // VOLUME does not make its folder
	} else if err != nil {
		return err
	}
	source := os.NewFile(uintptr(fd), folder)
	defer func() { _ = source.Close() }()
	cp := exec.CommandContext(ctx, "cp", "-a", "/proc/self/fd/3/.", volume)
	cp.ExtraFiles = []*os.File{source}
	if out, err := cp.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	return nil
}
