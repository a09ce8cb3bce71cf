package etc

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
)

const maxFile = 4 << 20

// Read returns the task's files below root, which is empty outside tests. One that cannot be read counts as empty.
func Read(root string) (original Original) {
	original.Hosts, _ = read(filepath.Join(root, HostsPath))
	original.ResolvConf, _ = read(filepath.Join(root, ResolvConfPath))
	original.Hostname, _ = os.Hostname()
	return original
}

// Install writes the agent's copies. It returns the files for the shims to Mend, even with an error.
func Install(root string, files []File) ([]File, error) {
	files = slices.Clone(files)
	var failures error
	for i, file := range files {
		if err := file.Mend(root); err != nil {
			failures = errors.Join(failures, err)
		} else if !file.Partial {
			files[i].Installed = identify(filepath.Join(root, file.Path))
		}
	}
	return files, failures
}

// Mend gives the caller's view of the file its text, and needs no right to write if it has that already.
// It leaves alone the copy that the agent wrote, since any change to that is the pod's own.
func (f File) Mend(root string) error {
	path := filepath.Join(root, f.Path)
	if f.Installed != "" && f.Installed == identify(path) {
		return nil
	}
	present, err := read(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	wanted := f.Text
	if f.Partial {
		wanted = withLines(present, f.Text)
	}
	if present == wanted {
		return nil
	}
	return writeInPlace(path, wanted)
}

// identify gives the same text for every bind mount of one file.
func identify(path string) string {
	var stat syscall.Stat_t
	if syscall.Stat(path, &stat) != nil {
		return ""
	}
	return fmt.Sprint(stat.Dev, ":", stat.Ino)
}

func read(path string) (string, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return "", err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil {
		return "", err
	} else if !info.Mode().IsRegular() || info.Size() > maxFile {
		return "", fmt.Errorf("%s is not a regular file of at most %d MiB", path, maxFile>>20)
	}
	data, err := io.ReadAll(io.LimitReader(file, maxFile))
	return string(data), err
}

// writeInPlace keeps the file that is bind-mounted. It truncates last, so that no reader finds the file empty.
func writeInPlace(path, text string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|syscall.O_NONBLOCK, 0o644)
	if err != nil {
		return err
	}
	if _, err = file.WriteString(text); err == nil {
		err = file.Truncate(int64(len(text)))
	}
	return errors.Join(err, file.Close())
}
