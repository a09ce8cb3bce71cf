package shim

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"
)

// copier copies a file or folder out of a volume, with its owners, modes, times and hard links.
type copier struct {
	// from keeps a symbolic link that another container made from leading out of the volume.
	from     *os.Root
	readOnly bool
	// staysUser says that the program runs as the shim's present user, and so can use a copy whose owner could not be kept.
	staysUser bool
	// mountPoints are left alone, as they would hide that part of the original.
	mountPoints []string
	// linked has the copy of each inode that has several names.
	linked map[uint64]string
	// files lists the regular files of a read-only copy.
	files []*copiedFile
}

func (c *copier) copy(name, to string, info fs.FileInfo) error {
	stat := info.Sys().(*syscall.Stat_t)
	var err error
	switch first := c.linked[stat.Ino]; {
	case slices.Contains(c.mountPoints, to), info.Mode().Type() == fs.ModeSocket:
		return nil
	case info.IsDir():
		err = c.copyFolder(name, to)
	case first != "":
		return os.Link(first, to)
	case info.Mode().IsRegular():
		if err = c.copyFile(name, to, info); stat.Nlink > 1 {
			c.linked[stat.Ino] = to
		}
	case info.Mode().Type() == fs.ModeSymlink:
		var target string
		if target, err = c.from.Readlink(name); err == nil {
			err = os.Symlink(target, to)
		}
	case info.Mode().Type() == fs.ModeNamedPipe:
		err = syscall.Mkfifo(to, 0o600)
	default:
		err = fmt.Errorf("%s is a device", to)
	}
	if err != nil {
		return err
	}
	if err := c.copyAttributes(to, info); err != nil && (!c.staysUser || !errors.Is(err, fs.ErrPermission)) {
		return err
	}
	return nil
}

func (c *copier) copyFolder(name, to string) error {
	entries, err := fs.ReadDir(c.from.FS(), name)
	if err != nil {
		return err
	}
	if err := os.Mkdir(to, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	for _, entry := range entries {
		inner := filepath.Join(name, entry.Name())
		info, err := c.from.Lstat(inner)
		if err != nil {
			return err
		}
		if err := c.copy(inner, filepath.Join(to, entry.Name()), info); err != nil {
			return err
		}
	}
	return nil
}

func (c *copier) copyFile(name, to string, info fs.FileInfo) error {
	if c.readOnly {
		c.files = append(c.files, &copiedFile{volume: c.from.Name(), name: name, path: to, modified: info.ModTime()})
	}
	return c.write(name, to, os.O_CREATE)
}

func (c *copier) write(name, to string, flag int) error {
	source, err := c.from.Open(name)
	if err != nil {
		return err
	}
	defer source.Close()
	file, err := os.OpenFile(to, os.O_WRONLY|os.O_TRUNC|syscall.O_NOFOLLOW|flag, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, source)
	return errors.Join(err, file.Close())
}

func (c *copier) copyAttributes(to string, info fs.FileInfo) error {
	stat, mode := info.Sys().(*syscall.Stat_t), info.Mode()
	owner := int(stat.Uid)
	ownerErr := os.Lchown(to, owner, int(stat.Gid))
	if mode.Type() == fs.ModeSymlink {
		return ownerErr
	}
	if ownerErr != nil {
		owner, mode = os.Geteuid(), mode&^(fs.ModeSetuid|fs.ModeSetgid)
	}
	if c.readOnly {
		if mode &^= 0o022; owner != 0 {
			mode &^= 0o200
		}
	}
	return errors.Join(ownerErr, os.Chmod(to, mode), os.Chtimes(to, time.Time{}, info.ModTime()))
}
