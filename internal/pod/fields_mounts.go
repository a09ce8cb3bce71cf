package pod

import (
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

const (
	noSubPath  = "ECS mounts whole volumes only"
	mountWhole = "mount the whole volume, or use one emptyDir for each path"
)

// containerMountRules are about all of a container's mounts together.
var containerMountRules = []rule[Container]{
	impossible[Container]("volumeMounts", "a linked subPath inside a mount other than a writable emptyDir, or a mount inside a subPathExpr",
		"mount it elsewhere", nil).whenWrapped(),
}

// mountFacts is what the rules look at for one entry of volumeMounts, whose volume may be of a refused kind.
type mountFacts struct {
	*corev1.VolumeMount
	readOnlyRoot, symlinked bool
	// besideWritableSymlink says that the container has a writable symlink into the same volume.
	besideWritableSymlink bool
}

func mountFactsOf(c Container) []mountFacts {
	symlinked, writable := map[*corev1.VolumeMount]bool{}, map[string]bool{}
	for _, m := range c.Mounts {
		if m.Symlinked() {
			symlinked[m.VolumeMount] = true
			writable[m.Name] = writable[m.Name] || (!m.ReadOnly && !m.Volume.hasFiles())
		}
	}
	facts := make([]mountFacts, len(c.VolumeMounts))
	for i := range facts {
		m := &c.VolumeMounts[i]
		facts[i] = mountFacts{m, c.ReadOnlyRoot(), symlinked[m], writable[m.Name]}
	}
	return facts
}

var mountRules = slices.Concat(
	supported[*mountFacts](asOnAnyNode, "name", "mountPath", "readOnly", "recursiveReadOnly"),
	subPathRules("subPath", func(m *mountFacts) bool { return m.SubPath != "" }),
	subPathRules("subPathExpr", func(m *mountFacts) bool { return m.SubPathExpr != "" }),
	[]rule[*mountFacts]{
		works[*mountFacts]("subPath", "an emptyDir that is only mounted by separate, literal subPaths needs no link").whenWrapped(),
		different("readOnly", "a linked subPath is writable if the container has a writable one in the same volume", func(m *mountFacts) bool {
			return m.ReadOnly && m.symlinked && m.besideWritableSymlink
		}).whenWrapped(),
		impossible("mountPath", "the launcher uses "+channel.Dir+" and "+channel.VolumesDir, "mount it elsewhere",
			func(m *mountFacts) bool {
				at := path.Join("/", m.MountPath)
				return within(at, channel.Dir) || within(at, channel.VolumesDir)
			}).whenWrapped(),
		impossible("mountPropagation", noHost, removeOrMove, func(m *mountFacts) bool {
			return ptr.Deref(m.MountPropagation, corev1.MountPropagationNone) != corev1.MountPropagationNone
		}),
		impossible("bindMountOptions", "ECS has no mount options", removeOrMove, func(m *mountFacts) bool { return len(m.BindMountOptions) > 0 }),
	},
)

func subPathRules(field string, isSet func(*mountFacts) bool) []rule[*mountFacts] {
	return []rule[*mountFacts]{
		needsLauncher(field, noSubPath, mountWhole, isSet),
		different(field, "the mount path is a symbolic link into the whole volume, which the container can also reach under "+channel.VolumesDir+
			", and a file may get live updates", func(m *mountFacts) bool { return isSet(m) && m.symlinked && !m.readOnlyRoot }).whenWrapped(),
		impossible(field, "the symbolic link that stands in for it cannot be made with readOnlyRootFilesystem", "mount the whole volume, or turn readOnlyRootFilesystem off",
			func(m *mountFacts) bool { return isSet(m) && m.symlinked && m.readOnlyRoot }).whenWrapped(),
	}
}
