package payload

import (
	"path"
	"regexp"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
)

// Volume is one volume of the task.
type Volume struct {
	// Name is its name in the task, which is equal for all replicas.
	Name string
	// Claim names the PersistentVolumeClaim behind it, if any.
	Claim string
	// Prepared says that the agent mounts it, to fill it or to open it to every user.
	Prepared bool
}

// The API server names each pod's token volume at random.
var apiAccessName = regexp.MustCompile(`^kube-api-access-[a-z0-9]{5}$`)

// podVolume is a mounted volume of the pod, and its place in the task.
type podVolume struct {
	*corev1.Volume
	// taskName may hold an underscore, which sets a name made here apart from any in a pod.
	taskName string
	// parts are the subPaths of an emptyDir that becomes one task volume for each.
	parts []string
}

func (v podVolume) hasFiles() bool {
	return v.ConfigMap != nil || v.Secret != nil || v.DownwardAPI != nil || v.Projected != nil
}

func (v podVolume) prepared() bool { return v.hasFiles() || v.EmptyDir != nil }

func (v podVolume) partName(i int) string { return v.taskName + "_part" + strconv.Itoa(i) }

func (v podVolume) taskNames() []string {
	if len(v.parts) == 0 {
		return []string{v.taskName}
	}
	names := make([]string, len(v.parts))
	for i := range names {
		names[i] = v.partName(i)
	}
	return names
}

// podVolumes lists the volumes that are mounted and of a kind that a task can have.
func podVolumes(pod *corev1.Pod) []podVolume {
	subPaths := map[string][]string{}
	for _, c := range containers(pod) {
		for _, m := range c.VolumeMounts {
			subPaths[m.Name] = append(subPaths[m.Name], literalSubPath(m))
		}
	}
	var volumes []podVolume
	renamed := 0
	for _, spec := range pod.Spec.Volumes {
		// The API server gives this default too, but a manifest may not have been through it.
		if spec.VolumeSource == (corev1.VolumeSource{}) {
			spec.EmptyDir = &corev1.EmptyDirVolumeSource{}
		}
		v := podVolume{Volume: &spec, taskName: spec.Name}
		if len(subPaths[v.Name]) == 0 || (!v.prepared() && v.PersistentVolumeClaim == nil) {
			continue
		}
		if apiAccessName.MatchString(v.Name) {
			v.taskName = "kube_api_access" + strconv.Itoa(renamed)
			renamed++
		}
		if v.EmptyDir != nil {
			v.parts = separateSubPaths(subPaths[v.Name])
		}
		volumes = append(volumes, v)
	}
	return volumes
}

// Layout is where a pod's volumes are in its task. Make it once for all of the pod's containers.
type Layout struct {
	volumes []podVolume
	byName  map[string]podVolume
}

// LayoutOf takes time in proportion to the pod's volumes and mounts.
func LayoutOf(pod *corev1.Pod) Layout {
	l := Layout{volumes: podVolumes(pod), byName: map[string]podVolume{}}
	for _, v := range l.volumes {
		l.byName[v.Name] = v
	}
	return l
}

// Has reports whether a volume is mounted and of a kind that a task can have.
func (l Layout) Has(volume string) bool {
	_, ok := l.byName[volume]
	return ok
}

// Writable reports whether a volume is of a kind that containers can write to.
func (l Layout) Writable(volume string) bool {
	v, ok := l.byName[volume]
	return ok && !v.hasFiles()
}

// separateSubPaths returns a volume's subPaths if all are literal and none is inside another.
func separateSubPaths(subPaths []string) []string {
	parts := unique(subPaths)
	if slices.Contains(parts, ".") {
		return nil
	}
	var outers nesting[string]
	for _, part := range parts {
		if _, nested := outers.around(part); nested {
			return nil
		}
		outers.add(part, part)
	}
	return parts
}

// literalSubPath is "." for a mount without one.
func literalSubPath(m corev1.VolumeMount) string { return path.Clean(m.SubPath) }

// Volumes lists the task's volumes. It leaves out those that nothing mounts, and
// those of a kind that a task cannot have.
func Volumes(pod *corev1.Pod) []Volume {
	var volumes []Volume
	for _, v := range podVolumes(pod) {
		for _, name := range v.taskNames() {
			volume := Volume{Name: name, Prepared: v.prepared()}
			if v.PersistentVolumeClaim != nil {
				volume.Claim = v.PersistentVolumeClaim.ClaimName
			}
			volumes = append(volumes, volume)
		}
	}
	return volumes
}
