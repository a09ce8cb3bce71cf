package pod

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

func isMemory(v *corev1.Volume) bool {
	return v.EmptyDir != nil && v.EmptyDir.Medium == corev1.StorageMediumMemory
}

// chooseTmpfs marks the Memory volumes that ECS can keep in memory. Its tmpfs is one mount of one
// container, and it does not say in which order it makes that and the mounts of volumes.
func (m *Model) chooseTmpfs() {
	mounts := map[*Volume]int{}
	for _, c := range m.Containers {
		for _, mount := range c.Mounts {
			v := mount.Volume
			mounts[v]++
			v.Tmpfs = isMemory(v.Volume) && mounts[v] == 1 && !mount.Placed() && mount.Outer == nil
			if mount.Outer != nil && !mount.Placed() {
				mount.Outer.Volume.Tmpfs = false
			}
		}
	}
}

func (m *Model) tmpfsNames() map[string]bool {
	names := map[string]bool{}
	for _, v := range m.Volumes {
		if v.Tmpfs {
			names[v.Name] = true
		}
	}
	return names
}

// TmpfsMiB is the size of a Memory volume. As on a kubelet, it is the least of its sizeLimit, the pod's memory limit and the machine's memory.
func (m *Model) TmpfsMiB(v *Volume) int64 {
	size := m.memoryLimitMiB
	if limit := v.EmptyDir.SizeLimit; limit != nil && limit.Sign() > 0 {
		size = min(size, mebibytes(*limit))
	}
	return size
}

// podMemoryLimitMiB is the limit of all the containers together, or else the task's memory.
func (m *Model) podMemoryLimitMiB(spec *corev1.PodSpec) int64 {
	if m.Limits.Memory().IsZero() && slices.ContainsFunc(m.Containers, func(c Container) bool { return c.askedMemoryMiB() == 0 }) {
		return m.Size.MemoryMiB
	}
	return demand(spec, m.Containers, corev1.ResourceMemory, memoryMiB)
}
