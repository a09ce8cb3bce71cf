package payload

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
	"github.com/fargate-kubelet/fargate-kubelet/internal/pod/podenv"
)

// symlinks lists the subPath mounts that the launcher puts in place. Each also works as the plain link that an older launcher makes of it.
func symlinks(c podmodel.Container, process podenv.Process) ([]channel.Symlink, error) {
	var list []channel.Symlink
	var all podenv.Expander
	for _, m := range c.Mounts {
		if !m.Placed() {
			continue
		}
		sub, err := subPath(m, process, &all)
		if err != nil {
			return nil, err
		}
		symlink := channel.Symlink{Path: m.Path, Target: path.Join(m.VolumeRoot(), sub)}
		if m.Writable {
			symlink.Within = m.VolumeRoot()
		}
		if m.Way != podmodel.ByLink {
			symlink.Copy = &channel.Copy{Volume: m.VolumeRoot(), Move: m.Way == podmodel.ByMove, Replace: m.Outer != nil, IntoVolume: m.Landing != ""}
		}
		list = append(list, symlink)
	}
	return list, nil
}

// subPath returns a clean path within the volume. Errors quote the pod's own text,
// since the result may come from a Secret.
func subPath(m podmodel.Mount, process podenv.Process, all *podenv.Expander) (string, error) {
	field, written, result := "subPath", m.SubPath, m.SubPath
	if m.SubPathExpr != "" {
		field, written = "subPathExpr", m.SubPathExpr
		var missing []string
		var err error
		result, err = all.Expand(written, func(name string) (string, bool) {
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
			slices.Sort(missing)
			return "", fmt.Errorf("missing value for %.256s", strings.Join(slices.Compact(missing), ", "))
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

// folders must exist in a volume before a container can use them. The late ones wait for that container's start.
type folders struct{ early, late []string }

// volume returns a volume that has only the folders.
func (f folders) volume(name string) channel.Volume {
	return channel.Volume{Name: name, Dirs: slices.Concat(f.early, f.late), LateDirs: len(f.late)}
}

// dirs returns the folders of each task volume.
func dirs(model *podmodel.Model, s Sources) map[string]folders {
	found := map[string]folders{}
	// A runtime cannot make a mount point in a read-only volume, and in any other only root could enter it.
	for name, points := range model.InnerMountPoints() {
		found[name] = folders{early: points}
	}
	for _, c := range model.Containers {
		// Pod reports the errors that are passed over here. Once a pod runs, the loss of
		// something in its environment must not stop the updates of its files.
		var process podenv.Process
		if slices.ContainsFunc(c.Mounts, func(m podmodel.Mount) bool { return m.SubPathExpr != "" }) {
			process, _ = podenv.Resolve(model, c, s.Sources)
		}
		var all podenv.Expander
		for _, m := range c.Mounts {
			if !m.Placed() || m.Volume.EmptyDir == nil {
				continue
			}
			sub, err := subPath(m, process, &all)
			if err != nil || sub == "." {
				continue
			}
			f := found[m.Volume.TaskName]
			if m.AfterWriter {
				f.late = append(f.late, sub)
			} else {
				f.early = append(f.early, sub)
			}
			found[m.Volume.TaskName] = f
		}
	}
	for name, f := range found {
		slices.Sort(f.early)
		slices.Sort(f.late)
		found[name] = folders{slices.Compact(f.early), slices.Compact(f.late)}
	}
	return found
}

func setFilesystem(out *channel.Container, m *podmodel.Model, c podmodel.Container, process podenv.Process) (err error) {
	out.Filesystem.Borrowed = c.BorrowedCapabilities()
	if c.NeedsLandlock() {
		root := &channel.ReadOnlyRoot{Optional: m.AllowsWritableRoot}
		for _, mount := range c.Mounts {
			if mount.Way == podmodel.ByMove && mount.OnRoot() {
				root.Writable = append(root.Writable, mount.Path)
			}
		}
		out.Filesystem.ReadOnlyRoot = root
	}
	out.Symlinks, err = symlinks(c, process)
	return err
}
