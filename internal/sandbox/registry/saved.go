package registry

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

const maxIndexDepth = 8

// savedImage is one of the images in an archive or a layout.
type savedImage struct {
	id       string
	names    []string // whole names, or bare tags
	variants []variant
}

// variant is a saved image for one platform.
type variant struct {
	oci    v1.Image // nil in Docker's old format, which keeps no manifest
	config *v1.ConfigFile
	layers []savedLayer
}

type savedLayer struct {
	path   string
	digest v1.Hash // zero in Docker's old format
}

func (s savedImage) String() string { return cmp.Or(strings.Join(s.names, " or "), "one with no name") }

func (s savedImage) isNamed(ref name.Reference) bool {
	return s.id == ref.Identifier() || slices.ContainsFunc(s.names, func(saved string) bool {
		whole, err := name.ParseReference(saved)
		return saved == ref.Identifier() || err == nil && whole.Name() == ref.Name()
	})
}

// listSaved prefers the layout, which has the image's own digest. Since version 25, Docker writes both formats.
func listSaved(root *os.Root) ([]savedImage, error) {
	_, noLayout := root.Stat("index.json")
	_, noDocker := root.Stat("manifest.json")
	if noLayout == nil {
		if images, err := listLayout(root.Name()); err != nil || len(images) > 0 || noDocker != nil {
			return images, err
		}
	}
	switch {
	case noDocker == nil:
		return listDocker(root)
	case !errors.Is(noDocker, fs.ErrNotExist):
		return nil, noDocker
	}
	return nil, fmt.Errorf("%w: it has no manifest.json or index.json at its top. Make one with docker save, not docker export", errNotAnImage)
}

func listDocker(root *os.Root) (images []savedImage, err error) {
	text, err := root.ReadFile("manifest.json")
	if err != nil {
		return nil, err
	}
	var manifest tarball.Manifest
	if err := json.Unmarshal(text, &manifest); err != nil {
		return nil, fmt.Errorf("%w: manifest.json: %w", errNotAnImage, err)
	}
	for _, entry := range manifest {
		var v variant
		if text, err = root.ReadFile(entry.Config); err == nil {
			v.config, err = v1.ParseConfigFile(bytes.NewReader(text))
		}
		if err != nil {
			return nil, fmt.Errorf("read the configuration %q: %w", entry.Config, err)
		}
		for _, file := range entry.Layers {
			v.layers = append(v.layers, savedLayer{path: file})
		}
		images = append(images, savedImage{id: entry.Config, names: entry.RepoTags, variants: []variant{v}})
	}
	return images, nil
}

func listLayout(folder string) (images []savedImage, err error) {
	index, err := layout.ImageIndexFromPath(folder)
	if err != nil {
		return nil, err
	}
	manifest, err := index.IndexManifest()
	if err != nil {
		return nil, fmt.Errorf("%w: index.json: %w", errNotAnImage, err)
	}
	for _, entry := range manifest.Manifests {
		variants, err := variantsOf(index, entry, maxIndexDepth)
		if err != nil {
			return nil, fmt.Errorf("read %s: %w", entry.Digest, err)
		}
		id := entry.Digest.String()
		saved := cmp.Or(entry.Annotations["io.containerd.image.name"], entry.Annotations["org.opencontainers.image.ref.name"])
		if saved == "" && len(variants) == 0 {
			continue
		}
		// An image is listed once for each of its names, or once for each of its platforms.
		at := slices.IndexFunc(images, func(image savedImage) bool {
			return image.id == id || entry.Platform != nil && image.takesPlatform(saved, variants)
		})
		if at < 0 {
			at, images = len(images), append(images, savedImage{id: id})
		}
		if image := &images[at]; saved != "" && !slices.Contains(image.names, saved) {
			image.names = append(image.names, saved)
		}
		images[at].variants = append(images[at].variants, variants...)
	}
	return images, nil
}

// takesPlatform reports whether variants under a name, which may be empty, are this image's for another platform.
func (s savedImage) takesPlatform(saved string, variants []variant) bool {
	for _, v := range variants {
		if slices.ContainsFunc(s.variants, func(own variant) bool { return v.platform() == own.platform() }) {
			return false
		}
	}
	return slices.Contains(s.names, saved) || saved == "" && len(s.names) == 0
}

func (v variant) platform() string {
	return path.Join(v.config.OS, v.config.Architecture, v.config.Variant)
}

// variantsOf leaves out attestations, and the platforms that an index lists but Docker never pulled.
func variantsOf(index v1.ImageIndex, entry v1.Descriptor, depth int) (variants []variant, err error) {
	switch {
	case entry.MediaType.IsImage():
		variants, err = variantsOfImage(index, entry.Digest)
	case entry.MediaType.IsIndex() && depth > 0:
		variants, err = variantsOfIndex(index, entry.Digest, depth-1)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return variants, err
}

func variantsOfIndex(parent v1.ImageIndex, digest v1.Hash, depth int) (variants []variant, err error) {
	index, err := parent.ImageIndex(digest)
	if err != nil {
		return nil, err
	}
	manifest, err := index.IndexManifest()
	if err != nil {
		return nil, err
	}
	for _, entry := range manifest.Manifests {
		more, err := variantsOf(index, entry, depth)
		if err != nil {
			return nil, err
		}
		variants = append(variants, more...)
	}
	return variants, nil
}

func variantsOfImage(index v1.ImageIndex, digest v1.Hash) ([]variant, error) {
	image, err := index.Image(digest)
	if err != nil {
		return nil, err
	}
	manifest, err := image.Manifest()
	if err != nil || !manifest.Config.MediaType.IsConfig() {
		return nil, err
	}
	config, err := image.ConfigFile()
	if err != nil || config.OS == "unknown" {
		return nil, err
	}
	v := variant{oci: image, config: config}
	for _, layer := range manifest.Layers {
		v.layers = append(v.layers, savedLayer{path.Join("blobs", layer.Digest.Algorithm, layer.Digest.Hex), layer.Digest})
	}
	return []variant{v}, nil
}
