package registry

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"sync"

	ociregistry "github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// apiPrefix is the one name under which a repository's own API knows it.
const apiPrefix = "/v2/repository/"

type credentials struct{ username, password string }

// repository has an API of its own, so that a private layer cannot be read
// through a public name.
type repository struct {
	api http.Handler

	mu        sync.Mutex
	login     credentials
	manifests map[string]manifest // by tag and by digest
	blobs     map[v1.Hash]v1.Layer
}

type manifest struct {
	digest   string
	variants []*built
	isIndex  bool
}

type publishable interface {
	Digest() (v1.Hash, error)
	MediaType() (types.MediaType, error)
	RawManifest() ([]byte, error)
}

func newRepository() *repository {
	p := &repository{manifests: map[string]manifest{}, blobs: map[v1.Hash]v1.Layer{}}
	p.api = ociregistry.New(ociregistry.Logger(log.New(io.Discard, "", 0)), ociregistry.WithBlobHandler(p))
	return p
}

func (p *repository) protect(login credentials) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.login = login
}

func (p *repository) admits(login credentials) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.login == credentials{} || p.login == login
}

func (p *repository) has(identifier string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	_, ok := p.manifests[identifier]
	return ok
}

// image chooses from an index by architecture. The digest is the index's.
func (p *repository) image(identifier, arch string) (image *built, digest string, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	m, ok := p.manifests[identifier]
	if !ok {
		return nil, "", ErrNotFound
	}
	for _, variant := range m.variants {
		if !m.isIndex || variant.config.Architecture == arch {
			return variant, m.digest, nil
		}
	}
	return nil, "", fmt.Errorf("no match for platform linux/%s in manifest: %w", arch, ErrNotFound)
}

func (p *repository) putImage(tag string, image *built) error {
	config, err := image.oci.RawConfigFile()
	if err != nil {
		return err
	}
	for _, blob := range append([]v1.Layer{static.NewLayer(config, types.OCIConfigJSON)}, image.layers...) {
		digest, err := blob.Digest()
		if err != nil {
			return err
		}
		p.mu.Lock()
		p.blobs[digest] = blob
		p.mu.Unlock()
	}
	return p.putManifest(tag, image.oci, manifest{variants: []*built{image}})
}

func (p *repository) putIndex(tag string, variants []*built) error {
	var index v1.ImageIndex = empty.Index
	for _, variant := range variants {
		if err := p.putImage("", variant); err != nil {
			return err
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{
			Add: variant.oci, Descriptor: v1.Descriptor{Platform: variant.config.Platform()},
		})
	}
	return p.putManifest(tag, index, manifest{variants: variants, isIndex: true})
}

// putManifest publishes by digest alone when the tag is empty.
func (p *repository) putManifest(tag string, source publishable, m manifest) error {
	raw, err := source.RawManifest()
	if err != nil {
		return err
	}
	mediaType, err := source.MediaType()
	if err != nil {
		return err
	}
	digest, err := source.Digest()
	if err != nil {
		return err
	}
	m.digest = digest.String()
	if tag == "" {
		tag = m.digest
	}
	request, err := http.NewRequestWithContext(context.Background(), http.MethodPut, apiPrefix+"manifests/"+tag, bytes.NewReader(raw))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", string(mediaType))
	response := httptest.NewRecorder()
	p.api.ServeHTTP(response, request)
	if response.Code != http.StatusCreated {
		return fmt.Errorf("publish manifest %s: %s", tag, response.Body)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.manifests[tag], p.manifests[m.digest] = m, m
	return nil
}

func (p *repository) blob(digest v1.Hash) (blob v1.Layer, ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	blob, ok = p.blobs[digest]
	return blob, ok
}

// Get gives the API a blob, without a copy for each registry.
func (p *repository) Get(_ context.Context, _ string, digest v1.Hash) (io.ReadCloser, error) {
	blob, ok := p.blob(digest)
	if !ok {
		return nil, ErrNotFound
	}
	return blob.Compressed()
}

// Stat saves the API from reading a blob into memory to learn its size.
func (p *repository) Stat(_ context.Context, _ string, digest v1.Hash) (int64, error) {
	blob, ok := p.blob(digest)
	if !ok {
		return 0, ErrNotFound
	}
	return blob.Size()
}
