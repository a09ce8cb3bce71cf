package podplan

import (
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/podenv"
	"github.com/fargate-kubelet/fargate-kubelet/internal/podenv/expand"
)

// Mount puts a whole task volume at a path in a container.
type Mount struct {
	Volume, Path string
	ReadOnly     bool
}

// podMount is a mount as the pod gives it, with MountPath clean and ReadOnly final.
type podMount struct {
	corev1.VolumeMount
	volume podVolume
}

// podMounts are sorted by path, so each comes after those that it is inside.
func podMounts(volumes []podVolume, c *corev1.Container) []podMount {
	var mounts []podMount
	for _, m := range c.VolumeMounts {
		if v, ok := findVolume(volumes, m.Name); ok {
			m.MountPath = path.Join("/", m.MountPath)
			m.ReadOnly = m.ReadOnly || v.hasFiles() || (v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ReadOnly)
			mounts = append(mounts, podMount{m, v})
		}
	}
	slices.SortStableFunc(mounts, func(a, b podMount) int { return strings.Compare(a.MountPath, b.MountPath) })
	return mounts
}

func (m podMount) linked() bool {
	return len(m.volume.parts) == 0 && (m.SubPathExpr != "" || literalSubPath(m.VolumeMount) != ".")
}

// linkRoot is where the whole of a linked volume is mounted.
func (m podMount) linkRoot() string { return path.Join(channel.VolumesDir, m.volume.taskName) }

// NeedsLink reports whether the launcher must make the mount's path a symbolic link,
// since ECS mounts only whole volumes.
func NeedsLink(pod *corev1.Pod, m corev1.VolumeMount) bool {
	v, ok := findVolume(podVolumes(pod), m.Name)
	return ok && podMount{m, v}.linked()
}

// Mounts lists what ECS mounts in container c, each after those that it is inside.
func Mounts(pod *corev1.Pod, c *corev1.Container) []Mount {
	var mounts []Mount
	all := podMounts(podVolumes(pod), c)
	for i, m := range all {
		mount := Mount{Volume: m.volume.taskName, Path: m.MountPath, ReadOnly: m.ReadOnly}
		if part := slices.Index(m.volume.parts, literalSubPath(m.VolumeMount)); part >= 0 {
			mount.Volume = m.volume.partName(part)
		}
		if m.linked() {
			mount.Path = m.linkRoot()
		} else {
			// ECS mounts before the links exist, so a mount below one goes where it will lead.
			for _, outer := range slices.Backward(all[:i]) {
				if outer.linked() && inside(m.MountPath, outer.MountPath) {
					mount.Path = path.Join(outer.linkRoot(), outer.SubPath, strings.TrimPrefix(m.MountPath, outer.MountPath))
					break
				}
			}
		}
		// Links into one volume share a mount, which is writable if any of them is.
		if same := slices.IndexFunc(mounts, func(other Mount) bool { return other.Path == mount.Path }); same >= 0 {
			mounts[same].ReadOnly = mounts[same].ReadOnly && mount.ReadOnly
			continue
		}
		mounts = append(mounts, mount)
	}
	slices.SortFunc(mounts, func(a, b Mount) int { return strings.Compare(a.Path, b.Path) })
	return mounts
}

// CheckMounts says why the mounts of container c cannot be made in a task, or returns nil.
func CheckMounts(pod *corev1.Pod, c *corev1.Container) error {
	volumes := podVolumes(pod)
	for _, m := range c.VolumeMounts {
		if _, ok := findVolume(volumes, m.Name); !ok {
			return fmt.Errorf("cannot find volume %q to mount into container %q, or it is of a kind that Fargate lacks", m.Name, c.Name)
		}
	}
	all := podMounts(volumes, c)
	for i, m := range all {
		for _, outer := range slices.Backward(all[:i]) {
			if !inside(m.MountPath, outer.MountPath) {
				continue
			}
			// A link would have to be written into the outer volume, over what a claim keeps there.
			if m.linked() && (outer.ReadOnly || outer.volume.EmptyDir == nil) {
				return fmt.Errorf("container %q: the subPath mount at %s is inside volume %q, and Fargate allows that only in a writable emptyDir; mount it elsewhere, or join the two in a projected volume", c.Name, m.MountPath, outer.Name)
			}
			if !m.linked() && outer.SubPathExpr != "" {
				return fmt.Errorf("container %q: the mount at %s is inside the subPathExpr mount at %s, which Fargate cannot do; mount it elsewhere, or use subPath", c.Name, m.MountPath, outer.MountPath)
			}
			break
		}
	}
	return nil
}

func links(pod *corev1.Pod, c *corev1.Container, process podenv.Process) ([]channel.Link, error) {
	if err := CheckMounts(pod, c); err != nil {
		return nil, err
	}
	var links []channel.Link
	for _, m := range podMounts(podVolumes(pod), c) {
		if !m.linked() {
			continue
		}
		sub, err := subPath(m.VolumeMount, process)
		if err != nil {
			return nil, err
		}
		link := channel.Link{Path: m.MountPath, Target: path.Join(m.linkRoot(), sub)}
		if !m.volume.prepared() && !m.ReadOnly {
			link.Within = m.linkRoot()
		}
		links = append(links, link)
	}
	return links, nil
}

// subPath returns a clean path within the volume. Errors quote the pod's own text,
// since the result may come from a Secret.
func subPath(m corev1.VolumeMount, process podenv.Process) (string, error) {
	field, written, result := "subPath", m.SubPath, m.SubPath
	if m.SubPathExpr != "" {
		field, written = "subPathExpr", m.SubPathExpr
		var missing []string
		var err error
		result, err = expand.String(written, func(name string) (string, bool) {
			text := process.Env[name].Text
			if text == "" {
				missing = append(missing, name)
			}
			return text, true
		})
		if err != nil {
			return "", fmt.Errorf("subPathExpr of volumeMount %q: %w", m.Name, err)
		}
		if len(missing) > 0 {
			return "", fmt.Errorf("missing value for %s", strings.Join(unique(missing), ", "))
		}
	}
	switch {
	case path.IsAbs(result):
		return "", fmt.Errorf("%s %q of volumeMount %q must not be an absolute path", field, written, m.Name)
	case slices.Contains(strings.Split(result, "/"), ".."):
		return "", fmt.Errorf("%s %q of volumeMount %q must not contain '..'", field, written, m.Name)
	}
	return path.Clean(result), nil
}

// dirs lists, by task volume, the folders that must exist before a container can use them.
func dirs(pod *corev1.Pod, s Sources) map[string][]string {
	found := map[string][]string{}
	volumes := podVolumes(pod)
	for _, c := range containers(pod) {
		// A runtime cannot make a mount point in a read-only volume, and makes it root's alone in any other.
		mounts := Mounts(pod, c)
		for i, m := range mounts {
			for _, outer := range slices.Backward(mounts[:i]) {
				if inside(m.Path, outer.Path) {
					found[outer.Volume] = append(found[outer.Volume], strings.TrimPrefix(m.Path, outer.Path+"/"))
					break
				}
			}
		}
		// Pod reports the errors that are passed over here. Once a pod runs, the loss of
		// something in its environment must not stop the updates of its files.
		for _, m := range podMounts(volumes, c) {
			if !m.linked() || m.volume.EmptyDir == nil {
				continue
			}
			var process podenv.Process
			if m.SubPathExpr != "" {
				process, _ = podenv.Resolve(pod, c, s.Sources)
			}
			if sub, err := subPath(m.VolumeMount, process); err == nil && sub != "." {
				found[m.volume.taskName] = append(found[m.volume.taskName], sub)
			}
		}
	}
	return found
}
