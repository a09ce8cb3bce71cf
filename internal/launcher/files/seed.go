package files

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"syscall"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

// RemoveSeed undoes what Fargate does to a volume at the path of an image's VOLUME, and a kubelet
// does not: it gives it the image's files and owner. Call it before the volume is first written.
//
// Empty files and folders stay, unless they would hide the volume's own files. A container may
// already have a mount on one, which cannot be seen from here, and which its removal would detach.
func RemoveSeed(dir string, v channel.Volume) error {
	if err := check(v); err != nil {
		return err
	}
	w, err := open(dir, v)
	if err != nil {
		return err
	}
	defer w.root.Close()
	s := seed{root: w.root, needed: map[string]bool{}, dirs: map[string]bool{}}
	for _, file := range v.Files {
		s.needed[topName(file.Path)] = true
	}
	for _, name := range v.Dirs[:max(0, len(v.Dirs)-v.LateDirs)] {
		s.dirs[path.Clean(name)] = true
	}
	if _, err := s.removeIn("."); err != nil {
		return err
	}
	return w.root.Lchown(".", os.Geteuid(), os.Getegid())
}

type seed struct {
	root *os.Root
	// needed are the top-level names that the volume's files take, and dirs the folders that it is to have.
	needed, dirs map[string]bool
}

// removeIn clears a folder, and reports whether it was empty to begin with.
func (s seed) removeIn(folder string) (wasEmpty bool, err error) {
	entries, err := fs.ReadDir(s.root.FS(), folder)
	if err != nil {
		return false, err
	}
	for _, entry := range entries {
		name := path.Join(folder, entry.Name())
		info, err := entry.Info()
		if err != nil {
			return false, err
		}
		empty := info.Mode().IsRegular() && info.Size() == 0
		if entry.IsDir() {
			if empty, err = s.removeIn(name); err != nil {
				return false, err
			}
		}
		if (s.dirs[name] && entry.IsDir()) || (empty && !s.dirs[name] && !s.needed[topName(name)]) {
			continue
		}
		// ErrExist is also what a folder gives in which something stays.
		if err := s.root.Remove(name); err != nil && !errors.Is(err, fs.ErrExist) && !errors.Is(err, syscall.EBUSY) {
			return false, err
		}
	}
	return len(entries) == 0, nil
}
