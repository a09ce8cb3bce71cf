package registry

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/filelock"
)

// Pulled is an image that is ready to run.
type Pulled struct {
	RootFS    string   // shared by all containers, so never to be written
	HostBinds []string // folders to bind read-only at the same path, when there is no busybox
	Digest    string
	Config    v1.Config
}

// Pull checks the credentials, and unpacks the image unless that has been done.
// From an index it takes this machine's architecture.
func (r *Registry) Pull(ctx context.Context, imageName, username, password string) (_ *Pulled, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("pull image %s: %w", imageName, err)
		}
	}()
	ref, err := name.ParseReference(imageName)
	if err != nil {
		return nil, err
	}
	repo, err := r.resolve(ctx, ref.Context().Name(), ref.Identifier())
	if err != nil {
		return nil, err
	}
	if !repo.admits(credentials{username, password}) {
		return nil, ErrUnauthorized
	}
	image, digest, err := repo.image(ref.Identifier(), runtime.GOARCH)
	if err != nil {
		return nil, err
	}
	rootFS, err := unpackOnce(ctx, r.storeFor(image), image.layers)
	if err != nil {
		return nil, err
	}
	return &Pulled{RootFS: rootFS, HostBinds: slices.Clone(image.hostBinds), Digest: digest, Config: *image.config.Config.DeepCopy()}, nil
}

// storeFor keeps only the few built-in images in the cache, which nothing cleans.
func (r *Registry) storeFor(image *built) string {
	if cache, err := os.UserCacheDir(); err == nil && image.builtIn {
		if store := filepath.Join(cache, "fargate-kubelet", "images-v1"); os.MkdirAll(store, 0o755) == nil {
			return store
		}
	}
	return r.options.Dir
}

func unpackOnce(ctx context.Context, store string, layers []layer) (rootFS string, err error) {
	var digests []byte
	for _, l := range layers {
		digests = append(digests, l.digest.Hex...)
	}
	rootFS = filepath.Join(store, fmt.Sprintf("%.12x", sha256.Sum256(digests)))
	if _, err := os.Stat(rootFS); err == nil {
		return rootFS, nil
	}
	if err := os.MkdirAll(store, 0o755); err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	release, err := filelock.Wait(ctx, rootFS+".lock")
	if err != nil {
		return "", err
	}
	defer release()
	if _, err := os.Stat(rootFS); err == nil {
		return rootFS, nil
	}
	partial := rootFS + ".partial"
	if err := errors.Join(os.RemoveAll(partial), os.Mkdir(partial, 0o755), os.Chmod(partial, 0o755)); err != nil {
		return "", err
	}
	root, err := os.OpenRoot(partial) // no link leads out of a Root
	if err != nil {
		return "", err
	}
	defer func() { _ = root.Close() }()
	for _, l := range layers {
		if err := unpack(root, tar.NewReader(bytes.NewReader(l.tar))); err != nil {
			return "", errors.Join(err, os.RemoveAll(partial))
		}
	}
	return rootFS, os.Rename(partial, rootFS)
}

func unpack(root *os.Root, archive *tar.Reader) error {
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if err := unpackEntry(root, header, archive); err != nil {
			return fmt.Errorf("unpack /%s: %w", header.Name, err)
		}
	}
}

func unpackEntry(root *os.Root, header *tar.Header, content io.Reader) error {
	mode := header.FileInfo().Mode() & (fs.ModePerm | fs.ModeSticky)
	if header.Typeflag == tar.TypeDir {
		if err := makeFolders(root, header.Name); err != nil {
			return err
		}
		return root.Chmod(header.Name, mode|0o700) // the owner must be able to fill and remove it
	}
	if err := makeFolders(root, path.Dir(header.Name)); err != nil {
		return err
	}
	// Writing through a lower layer's link would overwrite its target.
	if err := root.RemoveAll(header.Name); err != nil {
		return err
	}
	if header.Typeflag == tar.TypeSymlink {
		return root.Symlink(header.Linkname, header.Name)
	}
	file, err := root.Create(header.Name)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Chmod(mode), file.Close())
}

// makeFolders is MkdirAll, whatever the umask.
func makeFolders(root *os.Root, name string) error {
	if _, err := root.Stat(name); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makeFolders(root, path.Dir(name)); err != nil {
		return err
	}
	if err := root.Mkdir(name, 0o755); err != nil {
		return err
	}
	return root.Chmod(name, 0o755)
}
