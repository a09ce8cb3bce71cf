package registry

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"
)

var errNotAnImage = errors.New("it is neither an archive from docker save nor an OCI layout")

// Load publishes the image at path under a name, in place of any that has it. The path is an archive
// from docker save or an OCI layout: a folder, or a tar file that gzip or zstd may have compressed.
// Of several images Load takes the one of that name, and of several platforms this machine's.
// It copies and unpacks the image, so the path is not needed afterwards.
func (r *Registry) Load(name, path string) error {
	if err := r.load(name, path); err != nil {
		return fmt.Errorf("load image %s from %s: %w", name, path, err)
	}
	return nil
}

func (r *Registry) load(imageName, path string) error {
	ref, err := name.ParseReference(imageName)
	if err != nil {
		return err
	}
	info, err := os.Stat(path)
	if err != nil {
		return errors.Unwrap(err) // without the path, which Load gives
	}
	if err := os.MkdirAll(r.options.Dir, storeMode); err != nil {
		return err
	}
	folder := path
	if !info.IsDir() {
		if folder, err = os.MkdirTemp(r.options.Dir, "archive-"); err != nil {
			return err
		}
		defer func() { _ = os.RemoveAll(folder) }()
		if err := extractArchive(path, folder); err != nil {
			return err
		}
	}
	root, err := os.OpenRoot(folder)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	images, err := listSaved(root)
	if err != nil {
		return err
	}
	chosen, err := choose(images, ref, runtime.GOARCH)
	if err != nil {
		return err
	}
	image, err := r.keep(root, chosen)
	if err != nil {
		return err
	}
	return r.publish(ref, image)
}

func extractArchive(path, folder string) error {
	root, err := os.OpenRoot(folder)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	archive, err := partial.CompressedToLayer(blobFile{path: path}) // for its decompression
	if err != nil {
		return err
	}
	stream, err := archive.Uncompressed()
	if err == nil {
		err = errors.Join(unpack(root, stream), stream.Close())
	}
	extracted, _ := os.ReadDir(folder)
	switch {
	case len(extracted) == 0 && (errors.Is(err, tar.ErrHeader) || errors.Is(err, io.ErrUnexpectedEOF)):
		return fmt.Errorf("%w: it is no tar file, plain or compressed with gzip or zstd", errNotAnImage)
	case errors.Is(err, io.ErrUnexpectedEOF):
		return errors.New("the archive is cut short: save it again")
	}
	return err
}

// choose takes the image of that name, or else the only one, for Linux on an architecture.
func choose(images []savedImage, ref name.Reference, arch string) (variant, error) {
	named := slices.DeleteFunc(slices.Clone(images), func(image savedImage) bool { return !image.isNamed(ref) })
	if len(named) == 0 {
		named = images
	}
	if len(named) == 0 {
		return variant{}, errors.New("it holds no image")
	}
	if len(named) > 1 {
		var names []string
		for _, image := range named {
			names = append(names, image.String())
		}
		return variant{}, fmt.Errorf("it holds %d images (%s): load one under its own name, or save it alone", len(named), strings.Join(names, ", "))
	}
	var platforms []string
	for _, v := range named[0].variants {
		if v.config.OS == "linux" && v.config.Architecture == arch {
			return v, nil
		}
		platforms = append(platforms, v.config.OS+"/"+v.config.Architecture)
	}
	if len(platforms) == 0 {
		return variant{}, errors.New("it lists an image, but lacks its files: save it again")
	}
	return variant{}, fmt.Errorf("the image is for %s, and this machine runs linux/%s: build or pull it with --platform linux/%[2]s",
		strings.Join(platforms, " and "), arch)
}

// keep copies an image's layers into the registry's folder.
func (r *Registry) keep(root *os.Root, v variant) (*built, error) {
	diffIDs := v.config.RootFS.DiffIDs
	if len(diffIDs) != len(v.layers) {
		return nil, fmt.Errorf("the image has %d layers, and its configuration lists %d: save it again", len(v.layers), len(diffIDs))
	}
	image := &built{oci: v.oci, config: *v.config}
	for i, saved := range v.layers {
		layer, err := r.keepLayer(root, saved, diffIDs[i])
		if err != nil {
			return nil, fmt.Errorf("layer %d of %d: %w", i+1, len(v.layers), err)
		}
		image.layers = append(image.layers, layer)
	}
	if image.oci == nil {
		return build(image, Image{})
	}
	return image, checkConfig(image.oci)
}

func (r *Registry) keepLayer(root *os.Root, saved savedLayer, diffID v1.Hash) (v1.Layer, error) {
	file, err := root.Open(saved.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s is missing: save the image again", saved.path)
	} else if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	blob, err := keepBlob(r.options.Dir, file)
	if err != nil {
		return nil, err
	}
	if saved.digest != (v1.Hash{}) && saved.digest != blob.digest {
		return nil, damaged("its file", blob.digest.String(), saved.digest.String())
	}
	blob.diffID = diffID
	return partial.CompressedToLayer(blob)
}

// checkConfig finds a configuration that was edited in place, which no client could then fetch.
func checkConfig(image v1.Image) error {
	manifest, err := image.Manifest()
	if err != nil {
		return err
	}
	raw, err := image.RawConfigFile()
	if err != nil {
		return err
	}
	digest, _, err := v1.SHA256(bytes.NewReader(raw))
	if err == nil && digest != manifest.Config.Digest {
		return damaged("the configuration", digest.String(), manifest.Config.Digest.String())
	}
	return err
}

// publish unpacks first, so that a bad image replaces no good one.
func (r *Registry) publish(ref name.Reference, image *built) error {
	digest, err := image.oci.Digest()
	if err != nil {
		return err
	}
	if _, pinned := ref.(name.Digest); pinned && ref.Identifier() != digest.String() {
		return fmt.Errorf("this machine's image has the digest %s: name it by that, or by a tag", digest)
	}
	if _, err := unpackOnce(context.Background(), r.options.Dir, image.layers); err != nil {
		return err
	}
	return r.repository(ref.Context().Name(), true).putImage(ref.Identifier(), image)
}
