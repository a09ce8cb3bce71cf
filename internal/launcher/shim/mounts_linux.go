package shim

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/local"
)

// placeMounts puts the container's subPath mounts in place. It runs once, before the shim gives up root.
func (s *shim) placeMounts() error {
	for _, symlink := range s.run.Container.Symlinks {
		if err := makeSymlink(s.root, symlink); err != nil {
			return fmt.Errorf("mount a subPath at %s: %w%s", symlink.Path, err, rootHint(err))
		}
	}
	return nil
}

func makeSymlink(root local.Root, symlink channel.Symlink) error {
	path, target := root.Path(symlink.Path), root.Path(symlink.Target)
	if symlink.Within != "" {
		if err := makeSubPath(root.Path(symlink.Within), target); err != nil {
			return err
		}
	}
	if existing, err := os.Readlink(path); err == nil && existing == target {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	if info, err := os.Lstat(path); err == nil {
		if err := removeFromImage(root, path, info); err != nil {
			return err
		}
	}
	return os.Symlink(target, path)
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

// removeFromImage clears a path for a symlink. It refuses to remove a volume's data, which a real mount would only hide.
func removeFromImage(root local.Root, path string, info fs.FileInfo) error {
	if (info.IsDir() || info.Size() == 0) && os.Remove(path) == nil {
		return nil
	}
	inImage := func(dir string) error {
		var top, here syscall.Stat_t
		if err := errors.Join(syscall.Stat(root.Path("/"), &top), syscall.Stat(dir, &here)); err != nil {
			return err
		}
		if top.Dev != here.Dev {
			return fmt.Errorf("that would remove files of the volume at %s: choose another mountPath", dir)
		}
		return nil
	}
	if err := inImage(filepath.Dir(path)); err != nil {
		return err
	}
	if err := filepath.WalkDir(path, func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			return inImage(name)
		}
		return err
	}); err != nil {
		return err
	}
	return os.RemoveAll(path)
}
