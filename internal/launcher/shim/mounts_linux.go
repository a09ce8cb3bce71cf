package shim

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/local"
)

// placeMounts puts the container's subPath mounts in place. It runs once, before the shim gives up root.
func (s *shim) placeMounts() error {
	c := &s.run.Container
	if os.Getenv(channel.EnvReadOnlyRoot) != "" && c.Filesystem.ReadOnlyRoot == nil {
		c.Filesystem.ReadOnlyRoot = &channel.ReadOnlyRoot{}
	}
	_ = os.Unsetenv(channel.EnvReadOnlyRoot)
	if len(c.Symlinks) == 0 {
		return nil
	}
	// The runtime has made the working folder and entered it, perhaps where a mount is to be.
	workingDir, err := syscall.Getwd()
	if err != nil {
		return fmt.Errorf("find the working folder: %w", err)
	}
	var copies []*copiedFile
	for _, symlink := range c.Symlinks {
		files, err := s.placeMount(symlink)
		if err != nil {
			return fmt.Errorf("mount a subPath at %s: %w%s", symlink.Path, err, rootHint(err))
		}
		copies = append(copies, files...)
	}
	s.beforeRestart = func() { s.refreshCopies(copies) }
	if err := reenter(workingDir); err != nil {
		return fmt.Errorf("enter the working folder: %w", err)
	}
	return returnCapabilities(c.Filesystem.Borrowed)
}

// reenter follows a working folder that a mount has replaced. Any other is left alone, since the shim may have no right to enter it.
func reenter(dir string) error {
	if now, err := syscall.Getwd(); err == nil && now == dir {
		return nil
	}
	return errors.Join(os.MkdirAll(dir, 0o755), os.Chdir(dir))
}

// placeMount returns the files that it copied.
func (s *shim) placeMount(symlink channel.Symlink) ([]*copiedFile, error) {
	path, target := s.root.Path(symlink.Path), s.root.Path(symlink.Target)
	if symlink.Within != "" {
		if err := makeSubPath(s.root.Path(symlink.Within), target); err != nil {
			return nil, err
		}
	}
	how := symlink.Copy
	if how != nil && how.IntoVolume {
		return s.copyIntoPlace(symlink)
	}
	if existing, err := os.Readlink(path); err == nil && existing == target && how == nil {
		return nil, nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	if err := clearPath(s.root, path, how != nil && how.Replace); errors.Is(err, syscall.EBUSY) && isFile(path) {
		return nil, overwrite(path, target)
	} else if err != nil {
		return nil, err
	}
	if how != nil {
		files, err := s.copyIntoPlace(symlink)
		if err == nil {
			return files, nil
		}
		s.warn("SubPathLinked", "The subPath mount at %s is a symbolic link, since it could not be copied: %v", symlink.Path, withoutPath(err))
		if err := os.RemoveAll(path); err != nil {
			return nil, err
		}
	}
	return nil, os.Symlink(target, path)
}

// withoutPath leaves out the name of a file, which a subPathExpr may have made from a Secret.
func withoutPath(err error) error {
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("%s: %w", failure.Op, failure.Err)
	}
	return err
}

// copyIntoPlace leaves the original whole if it fails.
func (s *shim) copyIntoPlace(symlink channel.Symlink) ([]*copiedFile, error) {
	how, path := symlink.Copy, s.root.Path(symlink.Path)
	name, err := filepath.Rel(how.Volume, symlink.Target)
	if err != nil {
		return nil, err
	}
	volume, err := os.OpenRoot(s.root.Path(how.Volume))
	if err != nil {
		return nil, err
	}
	defer volume.Close()
	info, err := volume.Stat(name)
	if errors.Is(err, fs.ErrNotExist) {
		// So does a kubelet, for a key that a ConfigMap lacks.
		return nil, os.MkdirAll(path, 0o755)
	} else if err != nil {
		return nil, err
	}
	c := copier{from: volume, readOnly: !how.Move, staysUser: s.run.Container.User == "", linked: map[uint64]string{}}
	if how.IntoVolume {
		if !info.IsDir() {
			return nil, errors.New("it is a file, but a name that ends in / or -dir was taken for a folder; rename it")
		}
		if path, err = filepath.EvalSymlinks(path); err != nil {
			return nil, err
		}
		mountInfo, err := os.ReadFile("/proc/self/mountinfo")
		if err != nil {
			return nil, err
		}
		c.mountPoints = mountsBelow(path, string(mountInfo))
	}
	if err := c.copy(name, path, info); err != nil {
		return nil, err
	}
	if how.Move {
		// What cannot be removed only takes room.
		_ = volume.RemoveAll(name)
	} else if info.Mode().IsRegular() {
		c.files[0].hold()
	}
	return c.files, nil
}

// overwrite serves for a file that the runtime has mounted, such as /etc/hosts, and that so cannot be replaced.
func overwrite(path, source string) error {
	from, err := os.OpenRoot(filepath.Dir(source))
	if err != nil {
		return err
	}
	defer from.Close()
	return (&copier{from: from}).write(filepath.Base(source), path, 0)
}

var capabilityNumbers = map[string]uintptr{
	"CHOWN": unix.CAP_CHOWN, "DAC_OVERRIDE": unix.CAP_DAC_OVERRIDE, "FOWNER": unix.CAP_FOWNER, "FSETID": unix.CAP_FSETID,
	"SETGID": unix.CAP_SETGID, "SETPCAP": unix.CAP_SETPCAP, "SETUID": unix.CAP_SETUID,
}

// returnCapabilities keeps a setuid program from gaining them. The shim itself loses them when it changes its user.
func returnCapabilities(names []string) error {
	has := func(number uintptr) bool {
		bounded, err := unix.PrctlRetInt(unix.PR_CAPBSET_READ, number, 0, 0, 0)
		return err == nil && bounded == 1
	}
	// An older node's definition lends only SETUID and SETGID, with no means to give them up.
	if !has(unix.CAP_SETPCAP) {
		return nil
	}
	for _, name := range names {
		if number, known := capabilityNumbers[name]; known && has(number) {
			if err := ll.AllThreadsPrctl(unix.PR_CAPBSET_DROP, number, 0, 0, 0); err != nil {
				return fmt.Errorf("give up the capability %s: %w", name, err)
			}
		}
	}
	return nil
}

// makeSubPath makes the folders that are missing on the way to target. As on a kubelet, they get the volume's own mode.
func makeSubPath(volume, target string) error {
	if _, err := os.Lstat(target); !errors.Is(err, fs.ErrNotExist) || len(target) <= len(volume) {
		return nil
	}
	top, err := os.Stat(volume)
	if err != nil {
		return err
	}
	if err := makeSubPath(volume, filepath.Dir(target)); err != nil {
		return err
	}
	// Another pod may have made the folder first. On a read-only volume, it is left for another pod to make.
	if err := os.Mkdir(target, top.Mode()); errors.Is(err, fs.ErrExist) || errors.Is(err, syscall.EROFS) {
		return nil
	} else if err != nil {
		return err
	}
	return os.Chmod(target, top.Mode())
}

// clearPath makes room for a mount. Unless told to replace it, it refuses to remove a volume's data, which a real mount would only hide.
func clearPath(root local.Root, path string, replace bool) error {
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	var image syscall.Stat_t
	if err := syscall.Stat(root.Path("/"), &image); err != nil {
		return err
	}
	if err := filepath.WalkDir(path, func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || replace {
			return err
		}
		var folder syscall.Stat_t
		if err := syscall.Stat(filepath.Dir(name), &folder); err != nil || folder.Dev == image.Dev {
			return err
		}
		if info, err := entry.Info(); err != nil || (name == path && info.Size() == 0) {
			return err
		}
		return fmt.Errorf("that would remove %s from a volume that others may use: choose another mountPath", name)
	}); err != nil {
		return err
	}
	return os.RemoveAll(path)
}
