package images

import (
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/distribution/reference"
	"github.com/google/go-containerregistry/pkg/name"
)

const anyRegistry = "*"

// CheckMirrors refuses a map that a Resolver could not use. The mirror of one host serves its
// repositories under the URL's path; that of * serves them under the path and then the host's name.
func CheckMirrors(mirrors map[string]string) error {
	for _, host := range slices.Sorted(maps.Keys(mirrors)) {
		if host == "" || host != anyRegistry && strings.ContainsAny(host, "/* ") {
			return fmt.Errorf("registry mirror for %q: name a host, such as docker.io, or *", host)
		}
		if _, err := parseMirror(host, mirrors[host]); err != nil {
			return err
		}
	}
	return nil
}

func parseMirror(host, base string) (*url.URL, error) {
	parsed, err := url.Parse(strings.TrimSpace(base))
	if err != nil || parsed.Host == "" || parsed.User != nil || parsed.RawQuery != "" || parsed.Scheme != "https" && parsed.Scheme != "http" {
		return nil, fmt.Errorf("registry mirror for %q: give a URL such as https://mirror.example.com/path, with no user or query", host)
	}
	return parsed, nil
}

// locate says where to ask for an image, and whether the operator chose plain HTTP for that.
func locate(image reference.Named, mirrors map[string]string) (ref name.Reference, plainHTTP bool, err error) {
	registry, err := name.NewRegistry(reference.Domain(image))
	if err != nil {
		return nil, false, err
	}
	repository := registry.Repo(reference.Path(image))
	key, path := anyRegistry, repository.Name()
	for _, host := range slices.Sorted(maps.Keys(mirrors)) {
		if canonicalHost(host) == canonicalHost(reference.Domain(image)) {
			key, path = host, reference.Path(image)
		}
	}
	if base, mirrored := mirrors[key]; mirrored {
		mirror, err := parseMirror(key, base)
		if err != nil {
			return nil, false, err
		}
		var options []name.Option
		if plainHTTP = mirror.Scheme == "http"; plainHTTP {
			options = append(options, name.Insecure)
		}
		if registry, err = name.NewRegistry(mirror.Host, options...); err != nil {
			return nil, false, err
		}
		repository = registry.Repo(strings.Trim(strings.TrimPrefix(mirror.Path+"/", "/v2/"), "/"), path)
	}
	if pinned, ok := image.(reference.Digested); ok {
		return repository.Digest(pinned.Digest().String()), plainHTTP, nil
	}
	// parseImage gives a tag to every image without a digest.
	return repository.Tag(image.(reference.Tagged).Tag()), plainHTTP, nil
}
