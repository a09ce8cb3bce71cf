package shim

import (
	"errors"
	"os"
	"syscall"
	"time"
)

// copiedFile is a copy of a volume's file. A kubelet binds a subPath afresh at each restart, so the copy is then renewed.
type copiedFile struct {
	volume, name, path string
	// modified is the original's time when it was first copied.
	modified time.Time
	// held, if set, was opened while the shim could still write there.
	held *os.File
}

// hold keeps the copy open for writing, unless it is a program, which could then not be run.
func (f *copiedFile) hold() {
	if info, err := os.Stat(f.path); err == nil && info.Mode()&0o111 == 0 {
		f.held, _ = os.OpenFile(f.path, os.O_WRONLY|syscall.O_NOFOLLOW, 0)
	}
}

func (f *copiedFile) refresh() error {
	volume, err := os.OpenRoot(f.volume)
	if err != nil {
		return err
	}
	defer volume.Close()
	if info, err := volume.Stat(f.name); err == nil && info.ModTime().Equal(f.modified) {
		return nil
	}
	content, err := volume.ReadFile(f.name)
	// What the shim cannot read, the program cannot either, and a key that is gone leaves its last content.
	if err != nil || readEnd(f.path, int64(len(content))+1) == string(content) {
		return nil
	}
	file := f.held
	if file == nil {
		if file, err = os.OpenFile(f.path, os.O_WRONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0); err != nil {
			return err
		}
		defer file.Close()
	}
	_, err = file.WriteAt(content, 0)
	return errors.Join(err, file.Truncate(int64(len(content))))
}

func (s *shim) refreshCopies(files []*copiedFile) {
	for _, file := range files {
		if err := file.refresh(); err != nil {
			s.warn("Failed", "The subPath mount at %s keeps its old content until the pod is replaced: %v", file.path, err)
			return
		}
	}
}
