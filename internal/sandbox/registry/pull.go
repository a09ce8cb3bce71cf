package registry

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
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

// storeMode keeps an image's set-user-ID programs from this machine's other users.
const storeMode = 0o700

// storeFor keeps only the few built-in images in the cache, which nothing cleans.
func (r *Registry) storeFor(image *built) string {
	if cache, err := os.UserCacheDir(); err == nil && image.builtIn {
		if store := filepath.Join(cache, "fargate-kubelet", "images-v1"); os.MkdirAll(store, 0o755) == nil {
			return store
		}
	}
	return r.options.Dir
}

func unpackOnce(ctx context.Context, store string, layers []v1.Layer) (rootFS string, err error) {
	var digests []byte
	for _, l := range layers {
		digest, err := l.Digest()
		if err != nil {
			return "", err
		}
		digests = append(digests, digest.Hex...)
	}
	rootFS = filepath.Join(store, fmt.Sprintf("%.12x", sha256.Sum256(digests)))
	if _, err := os.Stat(rootFS); err == nil {
		return rootFS, nil
	}
	if err := os.MkdirAll(store, storeMode); err != nil {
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
	if err := unpackLayers(partial, layers); err != nil {
		return "", errors.Join(err, os.RemoveAll(partial))
	}
	return rootFS, os.Rename(partial, rootFS)
}
