package registry

import (
	"archive/tar"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sys/unix"
)

const (
	whiteoutPrefix = ".wh."
	opaqueWhiteout = ".wh..wh..opq"
	capabilityAttr = "security.capability"
	maxLinks       = 40 // in one path, as in Linux
)

// unpackLayers applies layers from the lowest up, as a container runtime does. mutate.Extract goes
// from the top down, and so loses a hard link whose target a later layer replaces or removes.
func unpackLayers(dir string, layers []v1.Layer) error {
	root, err := os.OpenRoot(dir) // no link leads out of a Root
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	for i, layer := range layers {
		if err := unpackLayer(root, layer); err != nil {
			return fmt.Errorf("layer %d of %d: %w", i+1, len(layers), err)
		}
	}
	return nil
}

func unpackLayer(root *os.Root, layer v1.Layer) error {
	want, err := layer.DiffID()
	if err != nil {
		return err
	}
	stream, err := layer.Uncompressed()
	if err != nil {
		return err
	}
	defer func() { _ = stream.Close() }()
	hash := sha256.New()
	if err := unpack(root, io.TeeReader(stream, hash)); err != nil {
		return err
	}
	if got := fmt.Sprintf("sha256:%x", hash.Sum(nil)); got != want.String() {
		return damaged("its content", got, want.String())
	}
	return nil
}

// unpacker lays one archive over what a folder holds.
type unpacker struct {
	root *os.Root
	// own holds the archive's entries and their parents, which its whiteouts leave alone.
	own map[string]bool
	// folderTimes are set last, since each new entry changes its folder's.
	folderTimes map[string]time.Time
	buffer      []byte
}

// unpack reads a tar stream to its very end, where checksums are.
func unpack(root *os.Root, stream io.Reader) error {
	u := unpacker{root: root, own: map[string]bool{".": true}, folderTimes: map[string]time.Time{}, buffer: make([]byte, 256<<10)}
	for archive := tar.NewReader(stream); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return err
		}
		if err := u.apply(header, archive); err != nil {
			return fmt.Errorf("unpack %q: %w", header.Name, err)
		}
	}
	for name, modified := range u.folderTimes {
		_ = root.Chtimes(name, modified, modified) // a later entry may have replaced the folder
	}
	_, err := io.Copy(io.Discard, stream)
	return err
}

func (u *unpacker) apply(header *tar.Header, content io.Reader) error {
	name, err := u.locate(header.Name)
	if err != nil || name == "." || header.Typeflag == tar.TypeXGlobalHeader {
		return err
	}
	folder, base := path.Dir(name), path.Base(name)
	if err := u.makeFolders(folder); err != nil {
		return err
	}
	if base == opaqueWhiteout {
		return u.hideLowerIn(folder)
	}
	if hidden, ok := strings.CutPrefix(base, whiteoutPrefix); ok {
		if hidden == "" || hidden == "." || hidden == ".." {
			return errors.New("the whiteout names no file")
		}
		return u.hideLower(path.Join(folder, hidden))
	}
	u.own[name] = true
	// Only folders merge. Writing through a lower layer's link would overwrite its target.
	if old, err := u.root.Lstat(name); err == nil && (!old.IsDir() || header.Typeflag != tar.TypeDir) {
		if err := u.root.RemoveAll(name); err != nil {
			return err
		}
	}
	return u.create(name, header, content)
}

func (u *unpacker) create(name string, header *tar.Header, content io.Reader) error {
	switch header.Typeflag {
	case tar.TypeDir:
		if err := u.root.Mkdir(name, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
		u.folderTimes[name] = header.ModTime
		return u.setOwnerAndMode(name, header)
	case tar.TypeReg, tar.TypeGNUSparse:
		return u.createFile(name, header, content)
	case tar.TypeSymlink:
		if err := u.root.Symlink(header.Linkname, name); err != nil {
			return err
		}
		return ifPermitted(u.root.Lchown(name, header.Uid, header.Gid))
	case tar.TypeLink:
		target, err := u.locate(header.Linkname)
		if err != nil {
			return err
		}
		return u.root.Link(target, name)
	case tar.TypeFifo:
		// Root makes no pipes, but a located name has no link in it.
		if err := unix.Mkfifo(filepath.Join(u.root.Name(), name), 0o600); err != nil {
			return err
		}
		return u.setOwnerAndMode(name, header)
	case tar.TypeChar, tar.TypeBlock:
		return nil // a container has a /dev of its own, and can open no device elsewhere
	}
	return fmt.Errorf("unknown type of entry %q", header.Typeflag)
}

func (u *unpacker) createFile(name string, header *tar.Header, content io.Reader) error {
	file, err := u.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.CopyBuffer(struct{ io.Writer }{file}, content, u.buffer) // File.ReadFrom would allocate a buffer
	err = errors.Join(err, u.setOwnerAndMode(name, header), u.root.Chtimes(name, header.ModTime, header.ModTime))
	if capabilities, ok := header.PAXRecords["SCHILY.xattr."+capabilityAttr]; ok {
		err = errors.Join(err, ifPermitted(unix.Fsetxattr(int(file.Fd()), capabilityAttr, []byte(capabilities), 0)))
	}
	return errors.Join(err, file.Close())
}

// setOwnerAndMode sets the owner first, as that clears the set-user-ID bit.
func (u *unpacker) setOwnerAndMode(name string, header *tar.Header) error {
	mode := header.FileInfo().Mode()
	if mode.IsDir() && os.Geteuid() != 0 {
		mode |= 0o700 // the owner must be able to fill and remove it
	}
	return errors.Join(ifPermitted(u.root.Lchown(name, header.Uid, header.Gid)), u.root.Chmod(name, mode))
}

// ifPermitted forgives what an unprivileged sandbox, whose only user owns every file, or its file system cannot do.
func ifPermitted(err error) error {
	if errors.Is(err, syscall.EPERM) || errors.Is(err, syscall.EINVAL) || errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	return err
}

// locate follows the links among an entry's parents as a container would, with the root as "/".
// Root itself refuses an absolute link, such as /var/run.
func (u *unpacker) locate(entry string) (string, error) {
	entry = path.Clean(strings.TrimLeft(entry, "/"))
	if !filepath.IsLocal(entry) {
		return "", fmt.Errorf("%q is outside the image", entry)
	}
	at, links := "/", 0
	for rest := strings.Split(path.Dir(entry), "/"); len(rest) > 0; {
		next := path.Join(at, rest[0])
		rest = rest[1:]
		target, err := u.root.Readlink("." + next)
		if err != nil {
			at = next
			continue
		}
		if links++; links > maxLinks {
			return "", syscall.ELOOP
		}
		if path.IsAbs(target) {
			at = "/"
		}
		rest = append(strings.Split(target, "/"), rest...)
	}
	return path.Join(".", at, path.Base(entry)), nil
}

func (u *unpacker) isFolder(name string) bool {
	info, err := u.root.Lstat(name)
	return err == nil && info.IsDir()
}

// makeFolders is MkdirAll, whatever the umask.
func (u *unpacker) makeFolders(name string) error {
	if u.own[name] {
		return nil
	}
	if err := u.makeFolders(path.Dir(name)); err != nil {
		return err
	}
	u.own[name] = true
	if err := u.root.Mkdir(name, 0o755); errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	return u.root.Chmod(name, 0o755)
}

// hideLower removes what lower layers put at or below a name.
func (u *unpacker) hideLower(name string) error {
	switch {
	case !u.own[name]:
		return u.root.RemoveAll(name)
	case u.isFolder(name):
		return u.hideLowerIn(name)
	}
	return nil
}

func (u *unpacker) hideLowerIn(folder string) error {
	entries, err := fs.ReadDir(u.root.FS(), folder)
	for _, entry := range entries {
		err = errors.Join(err, u.hideLower(path.Join(folder, entry.Name())))
	}
	return err
}
