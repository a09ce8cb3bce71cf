package payload

import (
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/pod/podenv"
)

// maxMovedBytes is all that a task definition holds.
const maxMovedBytes = 64 << 10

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
func (l Layout) podMounts(c *corev1.Container) []podMount {
	mounts := make([]podMount, 0, len(c.VolumeMounts))
	for _, m := range c.VolumeMounts {
		if v, ok := l.byName[m.Name]; ok {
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
func (l Layout) NeedsLink(m corev1.VolumeMount) bool {
	v, ok := l.byName[m.Name]
	return ok && podMount{m, v}.linked()
}

// Mounts lists what ECS mounts in container c, each after those that it is inside. CheckMounts must have passed.
func (l Layout) Mounts(c *corev1.Container) []Mount {
	var mounts []Mount
	var links nesting[podMount]
	byPath := map[string]int{}
	for _, m := range l.podMounts(c) {
		mount := Mount{Volume: m.volume.taskName, Path: m.MountPath, ReadOnly: m.ReadOnly}
		if part, found := slices.BinarySearch(m.volume.parts, literalSubPath(m.VolumeMount)); found {
			mount.Volume = m.volume.partName(part)
		}
		if link, below := links.around(m.MountPath); m.linked() {
			mount.Path = m.linkRoot()
			links.add(m.MountPath, m)
		} else if below {
			// ECS mounts before the links exist, so a mount below one goes where it will lead.
			mount.Path = path.Join(link.linkRoot(), link.SubPath, strings.TrimPrefix(m.MountPath, link.MountPath))
		}
		// Links into one volume share a mount, which is writable if any of them is.
		if same, found := byPath[mount.Path]; found {
			mounts[same].ReadOnly = mounts[same].ReadOnly && mount.ReadOnly
			continue
		}
		byPath[mount.Path] = len(mounts)
		mounts = append(mounts, mount)
	}
	slices.SortFunc(mounts, func(a, b Mount) int { return strings.Compare(a.Path, b.Path) })
	return mounts
}

// CheckMounts says why the mounts of container c cannot be made in a task, or returns nil.
func (l Layout) CheckMounts(c *corev1.Container) error {
	for _, m := range c.VolumeMounts {
		if !l.Has(m.Name) {
			return fmt.Errorf("cannot find volume %q to mount into container %q, or it is of a kind that Fargate lacks", m.Name, c.Name)
		}
	}
	var outers, links nesting[podMount]
	moved := 0
	for _, m := range l.podMounts(c) {
		switch outer, inside := outers.around(m.MountPath); {
		case !inside:
		// A link would have to be written into the outer volume, over what a claim keeps there.
		case m.linked() && (outer.ReadOnly || outer.volume.EmptyDir == nil):
			return fmt.Errorf("container %q: the subPath mount at %.256s is inside volume %q, and Fargate allows that only in a writable emptyDir; mount it elsewhere, or join the two in a projected volume", c.Name, m.MountPath, outer.Name)
		case !m.linked() && outer.SubPathExpr != "":
			return fmt.Errorf("container %q: the mount at %.256s is inside the subPathExpr mount at %.256s, which Fargate cannot do; mount it elsewhere, or use subPath", c.Name, m.MountPath, outer.MountPath)
		}
		outers.add(m.MountPath, m)
		// Mounts repeats a link's subPath in each mount below it.
		if link, below := links.around(m.MountPath); m.linked() {
			links.add(m.MountPath, m)
		} else if below {
			moved += len(link.SubPath)
		}
	}
	if moved > maxMovedBytes {
		return fmt.Errorf("container %q: the mounts inside subPath mounts have paths of more than the 64 KiB that a task definition holds; use fewer, or shorter subPaths", c.Name)
	}
	return nil
}

func (l Layout) links(c *corev1.Container, process podenv.Process) ([]channel.Symlink, error) {
	if err := l.CheckMounts(c); err != nil {
		return nil, err
	}
	var links []channel.Symlink
	var all expansions
	for _, m := range l.podMounts(c) {
		if !m.linked() {
			continue
		}
		sub, err := subPath(m.VolumeMount, process, &all)
		if err != nil {
			return nil, err
		}
		link := channel.Symlink{Path: m.MountPath, Target: path.Join(m.linkRoot(), sub)}
		if !m.volume.prepared() && !m.ReadOnly {
			link.Within = m.linkRoot()
		}
		links = append(links, link)
	}
	return links, nil
}

// subPath returns a clean path within the volume. Errors quote the pod's own text,
// since the result may come from a Secret.
func subPath(m corev1.VolumeMount, process podenv.Process, all *expansions) (string, error) {
	field, written, result := "subPath", m.SubPath, m.SubPath
	if m.SubPathExpr != "" {
		field, written = "subPathExpr", m.SubPathExpr
		var missing []string
		var err error
		result, err = all.expand(written, func(name string) (string, bool) {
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
			return "", fmt.Errorf("missing value for %.256s", strings.Join(unique(missing), ", "))
		}
	}
	switch {
	case path.IsAbs(result):
		return "", fmt.Errorf("%s %.256q of volumeMount %q must not be an absolute path", field, written, m.Name)
	case slices.Contains(strings.Split(result, "/"), ".."):
		return "", fmt.Errorf("%s %.256q of volumeMount %q must not contain '..'", field, written, m.Name)
	}
	return path.Clean(result), nil
}

// dirs lists, by task volume, the folders that must exist before a container can use them.
func (l Layout) dirs(pod *corev1.Pod, s Sources) map[string][]string {
	found := map[string][]string{}
	for _, c := range containers(pod) {
		// A runtime cannot make a mount point in a read-only volume, and makes it root's alone in any other.
		var outers nesting[Mount]
		for _, m := range l.Mounts(c) {
			if outer, inside := outers.around(m.Path); inside {
				found[outer.Volume] = append(found[outer.Volume], m.Path[len(outer.Path)+1:])
			}
			outers.add(m.Path, m)
		}
		// Pod reports the errors that are passed over here. Once a pod runs, the loss of
		// something in its environment must not stop the updates of its files.
		var process podenv.Process
		if slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.SubPathExpr != "" }) {
			process, _ = podenv.Resolve(pod, c, s.Sources)
		}
		var all expansions
		for _, m := range l.podMounts(c) {
			if !m.linked() || m.volume.EmptyDir == nil {
				continue
			}
			if sub, err := subPath(m.VolumeMount, process, &all); err == nil && sub != "." {
				found[m.volume.taskName] = append(found[m.volume.taskName], sub)
			}
		}
	}
	for name, list := range found {
		found[name] = unique(list)
	}
	return found
}
