package pod

import (
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

// maxMovedBytes bounds the subPaths that TaskMounts repeats, at the size of a whole task definition.
const maxMovedBytes = 64 << 10

// Mount is a volume mount as the pod asks for it.
type Mount struct {
	*corev1.VolumeMount
	Volume *Volume
	// Path is MountPath, clean and absolute.
	Path string
	// Writable says that neither the mount nor its volume is read-only.
	Writable bool
	// Outer is the container's mount that this one is directly inside, or nil.
	Outer *Mount

	Way Way
	// Landing, if set, is an empty task volume at Path, for the subPath to be moved into.
	Landing string
	// AfterWriter says that an init container or sidecar may have made the subPath, as a file or a folder, before this container starts.
	AfterWriter bool

	// private says that the mount is of an emptyDir, and that every other mount of the same files has ended before it begins.
	private bool
	// fewCopies says that a copy would be within maxCopies.
	fewCopies bool
	// holdsMount says that another mount is inside this one, and holdsTaskMount that ECS makes one where a link here would lead.
	holdsMount, holdsTaskMount bool
}

// TaskMount is a mount as ECS makes it: a whole task volume at a path in a container.
type TaskMount struct {
	Volume, Path string
	ReadOnly     bool
}

func readMounts(specs []corev1.VolumeMount, volumes map[string]*Volume) (mounts []Mount) {
	for i := range specs {
		if m, v := &specs[i], volumes[specs[i].Name]; v != nil {
			readOnly := m.ReadOnly || v.hasFiles() || (v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ReadOnly)
			mounts = append(mounts, Mount{VolumeMount: m, Volume: v, Path: path.Join("/", m.MountPath), Writable: !readOnly})
		}
	}
	slices.SortStableFunc(mounts, func(a, b Mount) int { return strings.Compare(a.Path, b.Path) })
	return mounts
}

// Placed reports whether the launcher must put the mount in place, since ECS mounts only whole volumes.
func (m Mount) Placed() bool {
	return len(m.Volume.Parts) == 0 && (m.SubPathExpr != "" || path.Clean(m.SubPath) != ".")
}

// VolumeRoot is where ECS mounts the whole volume of a mount that is Placed.
func (m Mount) VolumeRoot() string { return path.Join(channel.VolumesDir, m.Volume.TaskName) }

// TaskMounts lists what ECS mounts in the container of a wrapped task, each after those that it is inside.
// The result can be far larger than the spec of a pod that checkNesting refuses, so the Model does not hold it.
func (c Container) TaskMounts() []TaskMount {
	var mounts []TaskMount
	var symlinks nesting[Mount]
	byPath := map[string]int{}
	for _, m := range c.Mounts {
		if m.Volume.Tmpfs {
			continue
		}
		mount := TaskMount{Volume: m.Volume.TaskName, Path: m.Path, ReadOnly: !m.Writable}
		if part, found := slices.BinarySearch(m.Volume.Parts, path.Clean(m.SubPath)); found {
			mount.Volume = m.Volume.partName(part)
		}
		if symlink, below := symlinks.around(m.Path); m.Placed() {
			mount.Path = m.VolumeRoot()
			if m.Landing != "" {
				mounts = append(mounts, TaskMount{Volume: m.Landing, Path: m.Path})
			} else {
				symlinks.add(m.Path, m)
			}
		} else if below {
			// ECS mounts before the symlinks exist, so a mount below one goes where it will lead.
			mount.Path = path.Join(symlink.VolumeRoot(), symlink.SubPath, strings.TrimPrefix(m.Path, symlink.Path))
		}
		// The subPaths of one volume share a mount, which is writable if any of them is.
		if same, found := byPath[mount.Path]; found {
			mounts[same].ReadOnly = mounts[same].ReadOnly && mount.ReadOnly
			continue
		}
		byPath[mount.Path] = len(mounts)
		mounts = append(mounts, mount)
	}
	slices.SortFunc(mounts, func(a, b TaskMount) int { return strings.Compare(a.Path, b.Path) })
	return mounts
}

// InnerMountPoints lists, by task volume, the folders in it on which ECS mounts another volume.
func (m *Model) InnerMountPoints() map[string][]string {
	found := map[string][]string{}
	for _, c := range m.Containers {
		var outers nesting[TaskMount]
		for _, mount := range c.TaskMounts() {
			if outer, inside := outers.around(mount.Path); inside {
				found[outer.Volume] = append(found[outer.Volume], mount.Path[len(outer.Path)+1:])
			}
			outers.add(mount.Path, mount)
		}
	}
	return found
}

// checkNesting says why the container's mounts cannot be made in a wrapped task, or returns empty texts.
func checkNesting(c Container) (why, fix string) {
	var symlinks nesting[Mount]
	moved := 0
	for _, m := range c.Mounts {
		switch outer := m.Outer; {
		case outer == nil:
		// The subPath would have to be written into the outer volume, over what a claim keeps there.
		case m.Placed() && (!outer.Writable || outer.Volume.EmptyDir == nil):
			return fmt.Sprintf("container %q: the subPath mount at %.256s is inside volume %q, and Fargate allows that only in a writable emptyDir", c.Name, m.Path, outer.Name),
				"mount it elsewhere, or join the two in a projected volume"
		case !m.Placed() && outer.SubPathExpr != "":
			return fmt.Sprintf("container %q: the mount at %.256s is inside the subPathExpr mount at %.256s, which Fargate cannot do", c.Name, m.Path, outer.Path),
				"mount it elsewhere, or use subPath"
		}
		// TaskMounts repeats a symlink's subPath in each mount below it.
		if symlink, below := symlinks.around(m.Path); m.Placed() {
			symlinks.add(m.Path, m)
		} else if below {
			moved += len(symlink.SubPath)
		}
	}
	if moved > maxMovedBytes {
		return fmt.Sprintf("container %q: the mounts inside subPath mounts have paths of more than the 64 KiB that a task definition holds", c.Name),
			"use fewer, or shorter subPaths"
	}
	return "", ""
}

// nesting finds the path that another is inside, in one pass over clean paths in sorted order.
// It keeps only the paths that are prefixes of the latest one, since no later path can be inside the others.
type nesting[T any] []nested[T]

type nested[T any] struct {
	path  string
	value T
}

// around returns the value of the longest path added that is strictly above this one.
func (n *nesting[T]) around(path string) (value T, found bool) {
	for len(*n) > 0 && !strings.HasPrefix(path, (*n)[len(*n)-1].path) {
		*n = (*n)[:len(*n)-1]
	}
	for _, outer := range slices.Backward(*n) {
		if len(path) > len(outer.path) && path[len(outer.path)] == '/' {
			return outer.value, true
		}
	}
	return value, false
}

// add records a path, which must be the one that around was last asked about.
func (n *nesting[T]) add(path string, value T) {
	if last := len(*n) - 1; last >= 0 && (*n)[last].path == path {
		*n = (*n)[:last]
	}
	*n = append(*n, nested[T]{path, value})
}
