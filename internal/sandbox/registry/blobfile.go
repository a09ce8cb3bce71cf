package registry

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// blobFile is a layer on disk, compressed or not, for partial.CompressedToLayer.
// tarball.LayerFromFile would read it all once more, and compress it to find a digest.
type blobFile struct {
	path           string
	size           int64
	digest, diffID v1.Hash
}

func (b blobFile) Compressed() (io.ReadCloser, error) { return os.Open(b.path) }
func (b blobFile) Size() (int64, error)               { return b.size, nil }
func (b blobFile) Digest() (v1.Hash, error)           { return b.digest, nil }
func (b blobFile) DiffID() (v1.Hash, error)           { return b.diffID, nil }

func (b blobFile) MediaType() (types.MediaType, error) {
	if b.digest == b.diffID {
		return types.OCIUncompressedLayer, nil
	}
	return types.OCILayer, nil
}

// keepBlob copies a layer into a store, so that its source may change or go.
func keepBlob(store string, content io.Reader) (b blobFile, err error) {
	file, err := os.CreateTemp(store, "blob-")
	if err != nil {
		return b, err
	}
	defer func() { _ = os.Remove(file.Name()) }()
	b.digest, b.size, err = v1.SHA256(io.TeeReader(content, file))
	if err := errors.Join(err, file.Close()); err != nil {
		return b, err
	}
	b.path = filepath.Join(store, "blob-"+b.digest.Hex)
	return b, os.Rename(file.Name(), b.path)
}

func damaged(what, got, want string) error {
	return fmt.Errorf("%s has the digest %s, not %s, so the image is damaged: save it again", what, got, want)
}
