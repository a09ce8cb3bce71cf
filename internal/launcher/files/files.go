// Package files writes volumes in the kubelet's layout, which programs that watch their
// configuration rely on: the files are in a timestamped folder, the symlink ..data names
// that folder, and each top-level name is a symlink through ..data.
package files

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

const (
	dataSymlink = "..data"
	tempSymlink = "..data_tmp"
	openMode    = 0o777
)

// Write makes the volume's folder in dir hold its content. A reader sees all of the old
// files or all of the new. No path or symlink can lead a write out of that folder.
func Write(dir string, v channel.Volume) error {
	if err := check(v); err != nil {
		return err
	}
	w, err := open(dir, v)
	if err != nil {
		return err
	}
	defer w.root.Close()
	if err := w.setDirMode(".", openMode); err != nil {
		return err
	}
	if !v.Scratch {
		if err := w.replace(v.Files); err != nil {
			return err
		}
	}
	for i, name := range v.Dirs {
		if i >= len(v.Dirs)-v.LateDirs {
			break
		}
		if err := w.makeDirs(path.Clean(name), openMode); err != nil {
			return err
		}
	}
	return nil
}

// MakeDir makes a folder in a volume that has been written, unless something has that name.
func MakeDir(dir string, v channel.Volume, name string) error {
	w, err := open(dir, v)
	if err != nil {
		return err
	}
	defer w.root.Close()
	return w.makeDirs(path.Clean(name), openMode)
}

func open(dir string, v channel.Volume) (writer, error) {
	root, err := os.OpenRoot(filepath.Join(dir, v.Name))
	w := writer{root, -1}
	if v.Group != nil {
		w.group = int(*v.Group)
	}
	return w, err
}

func check(v channel.Volume) error {
	if !filepath.IsLocal(v.Name) || v.Name == "." || strings.Contains(v.Name, "/") {
		return fmt.Errorf("%q is not a volume's name", v.Name)
	}
	for _, file := range v.Files {
		if clean := path.Clean(file.Path); !filepath.IsLocal(file.Path) || clean == "." || strings.HasPrefix(clean, "..") {
			return fmt.Errorf("the path %q must be relative and must not start with '..'", file.Path)
		}
	}
	return nil
}

type writer struct {
	root *os.Root
	// group is -1 without an fsGroup.
	group int
}

func (w writer) replace(files []channel.File) error {
	folder := time.Now().UTC().Format("..2006_01_02_15_04_05.000000000")
	if err := w.publish(folder, files); err != nil {
		_ = w.root.RemoveAll(folder)
		return err
	}
	visible := map[string]bool{}
	for _, file := range files {
		visible[topName(file.Path)] = true
	}
	for name := range visible {
		// What exists is the symlink from last time, or the mount point of another volume.
		if err := w.root.Symlink(dataSymlink+"/"+name, name); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return w.prune(folder, visible)
}

func topName(name string) string {
	top, _, _ := strings.Cut(path.Clean(name), "/")
	return top
}

// publish fills a new folder and then points ..data at it.
func (w writer) publish(folder string, files []channel.File) error {
	if err := w.makeDirs(folder, 0o755); err != nil {
		return err
	}
	for _, file := range files {
		if err := w.writeFile(path.Join(folder, file.Path), file); err != nil {
			return err
		}
	}
	_ = w.root.Remove(tempSymlink)
	if err := w.root.Symlink(folder, tempSymlink); err != nil {
		return err
	}
	return w.root.Rename(tempSymlink, dataSymlink)
}

func (w writer) writeFile(name string, file channel.File) error {
	if err := w.makeDirs(path.Dir(name), 0o755); err != nil {
		return err
	}
	// A later file of the same path wins, whatever the earlier one's mode.
	_ = w.root.Remove(name)
	if err := w.root.WriteFile(name, file.Data, 0o600); err != nil {
		return err
	}
	if err := w.root.Chmod(name, fs.FileMode(file.Mode).Perm()); err != nil {
		return err
	}
	owner := -1
	if file.Owner != nil {
		owner = int(*file.Owner)
	}
	if owner == -1 && w.group == -1 {
		return nil
	}
	return w.root.Lchown(name, owner, w.group)
}

// prune removes earlier folders, and the symlinks to files that are gone.
func (w writer) prune(current string, visible map[string]bool) error {
	entries, err := fs.ReadDir(w.root.FS(), ".")
	if err != nil {
		return err
	}
	for _, entry := range entries {
		name := entry.Name()
		target, _ := w.root.Readlink(name)
		oldFolder := entry.IsDir() && strings.HasPrefix(name, "..") && name != current
		if oldFolder || (target == dataSymlink+"/"+name && !visible[name]) {
			if err := w.root.RemoveAll(name); err != nil {
				return err
			}
		}
	}
	return nil
}

// makeDirs leaves alone whatever exists already.
func (w writer) makeDirs(name string, mode fs.FileMode) error {
	if _, err := w.root.Lstat(name); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := w.makeDirs(path.Dir(name), mode); err != nil {
		return err
	}
	if err := w.root.Mkdir(name, 0o700); err != nil {
		return err
	}
	return w.setDirMode(name, mode)
}

func (w writer) setDirMode(name string, mode fs.FileMode) error {
	if w.group != -1 {
		if err := w.root.Lchown(name, -1, w.group); err != nil {
			return err
		}
		mode |= fs.ModeSetgid
	}
	return w.root.Chmod(name, mode)
}
