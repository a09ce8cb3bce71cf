package pod

import (
	"maps"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"

	"k8s.io/utils/ptr"
)

// maxCopies bounds how often a pod's containers together copy one file of a volume.
const maxCopies = 16

// Way is how a mount is made in a wrapped task. ECS mounts only whole volumes, and nothing in a task may call mount.
type Way int

const (
	// ByECS is for a whole volume, and for a subPath that is a task volume of its own.
	ByECS Way = iota
	// ByCopy is for a read-only subPath whose content does not change while the container runs.
	ByCopy
	// ByMove is for a subPath of an emptyDir that no other mount will use again.
	ByMove
	// ByLink is the last resort: a symbolic link into the whole volume.
	ByLink
)

// usage sums up some mounts of one volume.
type usage struct {
	// last and secondLast are the two latest ends, as in endOf. Zero is none.
	last, secondLast int
	subPaths         int
}

func (u usage) plus(other usage) usage {
	return usage{
		last:       max(u.last, other.last),
		secondLast: max(min(u.last, other.last), u.secondLast, other.secondLast),
		subPaths:   u.subPaths + other.subPaths,
	}
}

// endOf is the index of the first container to start after the one at index i has ended for good.
func endOf(c Container, i int) int {
	if c.Role == Init {
		return i + 1
	}
	return math.MaxInt
}

// region is a file or folder of a volume that is mounted.
type region struct {
	parent *region
	// covering has the mounts of the region and of those above it, and below those of the regions inside it.
	covering, below usage
}

// regionKey sorts each region after those that it is inside. An expression may lead anywhere, and so counts as the whole volume.
func (m Mount) regionKey() string { return path.Join(m.Name, m.SubPath) }

func (m *Model) regions() map[string]*region {
	regions := map[string]*region{}
	for i, c := range m.Containers {
		for _, mount := range c.Mounts {
			key, own := mount.regionKey(), usage{last: endOf(c, i)}
			if mount.Placed() {
				own.subPaths = 1
			}
			if regions[key] == nil {
				regions[key] = &region{}
			}
			regions[key].covering = regions[key].covering.plus(own)
		}
	}
	keys := slices.Sorted(maps.Keys(regions))
	var outers nesting[*region]
	for _, key := range keys {
		regions[key].parent, _ = outers.around(key)
		outers.add(key, regions[key])
	}
	for _, key := range slices.Backward(keys) {
		if r := regions[key]; r.parent != nil {
			r.parent.below = r.parent.below.plus(r.below).plus(r.covering)
		}
	}
	for _, key := range keys {
		if r := regions[key]; r.parent != nil {
			r.covering = r.covering.plus(r.parent.covering)
		}
	}
	return regions
}

// chooseWays gives each mount the most faithful way that the pod allows. It reads only fields
// that cannot be edited, so a task's definition and its payload agree whenever each is made.
func (m *Model) chooseWays() {
	regions := m.regions()
	written := map[*Volume]bool{}
	for i, c := range m.Containers {
		for j := range c.Mounts {
			mount := &c.Mounts[j]
			r := regions[mount.regionKey()]
			all := r.covering.plus(r.below)
			mount.private = mount.Volume.EmptyDir != nil && all.last == endOf(c, i) && all.secondLast <= i
			mount.fewCopies = r.covering.subPaths <= maxCopies
			mount.AfterWriter = written[mount.Volume]
		}
		c.findNesting()
		c.addLandings()
		for j, mount := range c.Mounts {
			c.Mounts[j].Way = c.wayOf(mount)
			written[mount.Volume] = written[mount.Volume] || (mount.Writable && c.Role != App)
		}
	}
}

func (c Container) wayOf(m Mount) Way {
	switch {
	case !m.Placed():
		return ByECS
	case m.Landing != "":
		return ByMove
	// Content put into a shared volume would be seen by other containers, and it may be a Secret.
	case m.holdsTaskMount, m.inSharedVolume():
		return ByLink
	case m.Volume.hasFiles() && m.fewCopies:
		return ByCopy
	// An emptyDir may hold more than the container has memory for.
	case m.Outer != nil && isMemory(m.Outer.Volume.Volume):
		return ByLink
	case m.private && m.Writable:
		return ByMove
	// Modes cannot keep root from writing to a copy.
	case m.private && ptr.Deref(c.Security.RunAsUser, 0) != 0:
		return ByCopy
	}
	return ByLink
}

func (m Mount) inSharedVolume() bool { return m.Outer != nil && !m.Outer.private }

func (c Container) findNesting() {
	var outers, placed nesting[*Mount]
	for i := range c.Mounts {
		m := &c.Mounts[i]
		if m.Outer, _ = outers.around(m.Path); m.Outer != nil {
			m.Outer.holdsMount = true
		}
		outers.add(m.Path, m)
		if above, found := placed.around(m.Path); m.Placed() {
			placed.add(m.Path, m)
		} else if found {
			above.holdsTaskMount = true
		}
	}
}

// addLandings spares a read-only root, if all that would be written there can be moved into task volumes instead.
func (c Container) addLandings() {
	if !c.ReadOnlyRoot() || slices.ContainsFunc(c.Mounts, func(m Mount) bool { return m.OnRoot() && (!m.private || !m.Writable || !m.isFolder()) }) {
		return
	}
	for i, m := range c.Mounts {
		if v := m.Volume; m.OnRoot() {
			c.Mounts[i].Landing = v.TaskName + "_landing" + strconv.Itoa(len(v.landings))
			v.landings = append(v.landings, c.Mounts[i].Landing)
		}
	}
}

// isFolder guesses from the spec whether a subPath is a folder. ECS can mount nothing else, and must be told before any container runs.
// A wrong guess keeps the container waiting, so it is made only where the container would otherwise need Landlock.
func (m Mount) isFolder() bool {
	return m.holdsMount || m.Path == "/tmp" || strings.HasSuffix(m.MountPath, "/") || strings.HasSuffix(m.SubPath, "/") || strings.HasSuffix(m.SubPath, "-dir")
}

// OnRoot reports whether putting the mount in place writes to the container's root file system.
func (m Mount) OnRoot() bool { return m.Placed() && m.Outer == nil && m.Landing == "" }

// NeedsLandlock reports whether the root is to be read-only, yet ECS must leave it writable for the launcher.
func (c Container) NeedsLandlock() bool {
	return c.ReadOnlyRoot() && slices.ContainsFunc(c.Mounts, Mount.OnRoot)
}

// SetUpCapabilities are what a launcher that starts as root needs before it becomes the container's user.
func (c Container) SetUpCapabilities() []string {
	if slices.ContainsFunc(c.Mounts, Mount.Placed) {
		// SETPCAP is for giving them all up.
		return []string{"CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "SETGID", "SETPCAP", "SETUID"}
	}
	return []string{"SETGID", "SETUID"}
}

// BorrowedCapabilities are the SetUpCapabilities that the pod drops, if the launcher is able to give them up.
func (c Container) BorrowedCapabilities() []string {
	if !slices.ContainsFunc(c.Mounts, Mount.Placed) {
		return nil
	}
	_, dropped := c.Capabilities()
	return slices.DeleteFunc(c.SetUpCapabilities(), func(name string) bool {
		return !slices.Contains(dropped, name) && !slices.Contains(dropped, capabilityAll)
	})
}
