package pod

import (
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// tektonDir is reserved by Tekton in each of its steps, whose results travel in a termination message there.
const tektonDir = "/tekton"

func (c Container) messagePath() string { return path.Join("/", c.TerminationMessagePath) }

// MessageDir returns the folder at which a wrapped container needs a volume for its termination message, or "".
// A kubelet mounts the file alone, and ECS only folders. That would hide the image's files,
// so it is done only where the launcher may be unable to make the file, and in a folder that is known to have none.
func (c Container) MessageDir() string {
	file := c.messagePath()
	if path.Dir(file) != tektonDir || (!c.userUnknown() && !c.ReadOnlyRoot()) ||
		slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return within(file, m.MountPath) }) {
		return ""
	}
	return tektonDir
}

// messageOnRoot reports whether the launcher must write to the root file system to make the termination message's file.
func (c Container) messageOnRoot() bool {
	file := c.messagePath()
	return c.TerminationMessagePath != "" && !within(file, "/dev") && c.MessageDir() == "" &&
		!slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return !m.ReadOnly && within(file, m.MountPath) })
}
