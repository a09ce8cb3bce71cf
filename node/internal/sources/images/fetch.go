package images

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/distribution/reference"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

const (
	maxDocumentBytes = 8 << 20
	// maxKeptBytes and maxExposedPorts bound what one image adds to the cache.
	maxKeptBytes    = 128 << 10
	maxExposedPorts = 1024
	maxIndexDepth   = 3
)

// An imageError is an error in our own words. A registry's words may quote
// credentials or differ between tries, so they are never passed on.
type imageError string

func (v imageError) Error() string { return string(v) }

const (
	errDenied    imageError = "the registry denied access"
	errNotFound  imageError = "the registry has no such image or tag"
	errPlainHTTP imageError = "the registry does not answer over HTTPS"
)

// fetch reads the image, unless the registry shows that it is still the last one, which may be zero.
func (r *Resolver) fetch(ctx context.Context, image reference.Named, login credential, last tagged) (tagged, error) {
	ref, plainHTTP, err := locate(image, r.cfg.Mirrors)
	if err != nil {
		return tagged{}, err
	}
	// The credentials are always explicit, so that this machine's Docker configuration is never read.
	auth := authn.Anonymous
	if login != (credential{}) {
		auth = &authn.Basic{Username: login.Username, Password: login.Password}
	}
	// The library must not retry, because the caller has a loop of its own.
	puller, err := remote.NewPuller(remote.WithAuth(auth), remote.WithUserAgent("fargate-kubelet"),
		remote.WithTransport(guardedTransport{plainHTTP}),
		remote.WithRetryStatusCodes(), remote.WithRetryPredicate(func(error) bool { return false }))
	if err != nil {
		return tagged{}, err
	}
	if len(last.digests) > 0 {
		head, err := puller.Head(ctx, ref)
		if err != nil {
			return tagged{}, explain(err, ref.Context().RegistryStr())
		} else if head.Digest.String() == last.digests[0] {
			return last, nil
		}
	}
	file, digests, err := readConfig(ctx, puller, ref, r.cfg.Arch)
	if err != nil {
		return tagged{}, explain(err, ref.Context().RegistryStr())
	}
	config, err := fromConfig(file, r.cfg.Arch)
	return tagged{digests, config}, err
}

// readConfig also returns the digest of each manifest on its way.
func readConfig(ctx context.Context, puller *remote.Puller, ref name.Reference, arch string) (_ *v1.ConfigFile, digests []string, _ error) {
	for range maxIndexDepth + 1 {
		manifest, err := puller.Get(ctx, ref)
		if err != nil {
			return nil, nil, err
		}
		if manifest.MediaType.IsSchema1() {
			return nil, nil, imageError("it has a schema 1 manifest: push it again with a current tool")
		}
		digests = append(digests, manifest.Digest.String())
		if !manifest.MediaType.IsIndex() {
			image, err := manifest.Image()
			if err != nil {
				return nil, nil, err
			}
			file, err := image.ConfigFile()
			return file, digests, err
		}
		index, err := v1.ParseIndexManifest(bytes.NewReader(manifest.Manifest))
		if err != nil {
			return nil, nil, err
		}
		child, ok := choose(index.Manifests, arch)
		if !ok {
			return nil, nil, noPlatform(arch)
		}
		ref = ref.Context().Digest(child.Digest.String())
	}
	return nil, nil, imageError(fmt.Sprintf("its manifest lists are nested more than %d deep", maxIndexDepth))
}

// choose prefers the architecture's baseline, then any variant of it, then an entry that names no platform.
func choose(entries []v1.Descriptor, arch string) (v1.Descriptor, bool) {
	fits := func(d v1.Descriptor) bool {
		return d.Platform != nil && d.Platform.OS == "linux" && d.Platform.Architecture == arch
	}
	for _, wanted := range []func(v1.Descriptor) bool{
		func(d v1.Descriptor) bool {
			return fits(d) && slices.Contains([]string{"", "v1", "v8"}, d.Platform.Variant)
		},
		fits,
		func(d v1.Descriptor) bool { return d.Platform == nil },
	} {
		if i := slices.IndexFunc(entries, wanted); i >= 0 {
			return entries[i], true
		}
	}
	return v1.Descriptor{}, false
}

func noPlatform(arch string) error {
	return imageError("it is not built for linux/" + arch + ", this node's platform")
}

func fromConfig(file *v1.ConfigFile, arch string) (task.Image, error) {
	if file.OS != "" && file.OS != "linux" || file.Architecture != "" && file.Architecture != arch {
		return task.Image{}, noPlatform(arch)
	}
	c := file.Config
	if len(strings.Join(slices.Concat(c.Entrypoint, c.Cmd, []string{c.User, c.StopSignal}), " ")) > maxKeptBytes {
		return task.Image{}, fmt.Errorf("its ENTRYPOINT and CMD exceed %d KiB: give the container a command", maxKeptBytes>>10)
	}
	return task.Image{
		Entrypoint: c.Entrypoint, Cmd: c.Cmd, User: c.User, StopSignal: c.StopSignal,
		TCPPorts: exposedPorts(c.ExposedPorts, "tcp"), UDPPorts: exposedPorts(c.ExposedPorts, "udp"),
	}, nil
}

// exposedPorts reads keys such as 80, 53/udp and 7000-7010/tcp. It passes over any other.
func exposedPorts(exposed map[string]struct{}, wanted string) (ports []uint16) {
	for _, key := range slices.Sorted(maps.Keys(exposed)) {
		numbers, protocol, _ := strings.Cut(strings.ToLower(key), "/")
		from, to, _ := strings.Cut(numbers, "-")
		first, firstErr := strconv.ParseUint(from, 10, 16)
		last, lastErr := strconv.ParseUint(cmp.Or(to, from), 10, 16)
		if firstErr != nil || lastErr != nil || cmp.Or(protocol, "tcp") != wanted {
			continue
		}
		for number := max(first, 1); number <= last && len(ports) < maxExposedPorts; number++ {
			ports = append(ports, uint16(number))
		}
	}
	return ports
}

func explain(err error, host string) error {
	if answer, ok := errors.AsType[*transport.Error](err); ok {
		switch answer.StatusCode {
		case http.StatusUnauthorized, http.StatusForbidden:
			return errDenied
		case http.StatusNotFound:
			return errNotFound
		case http.StatusTooManyRequests:
			return fmt.Errorf("%s is limiting requests: add an imagePullSecret, or give the container a command", host)
		}
		return fmt.Errorf("%s answered HTTP %d", host, answer.StatusCode)
	}
	if dns, ok := errors.AsType[*net.DNSError](err); ok {
		return errors.New("cannot resolve " + dns.Name)
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return fmt.Errorf("the certificate of %s is not trusted", host)
	}
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return fmt.Errorf("its manifest or configuration exceeds %d MiB", maxDocumentBytes>>20)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("%s did not answer in time", host)
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return fmt.Errorf("cannot reach %s: %w", host, errno)
	}
	if ours, ok := errors.AsType[imageError](err); ok {
		return ours
	}
	if _, ok := errors.AsType[net.Error](err); ok {
		return fmt.Errorf("no answer from %s", host)
	}
	return fmt.Errorf("unreadable answer from %s", host)
}

// guardedTransport bounds every answer, and stops the library from falling
// back to plain HTTP, with credentials, for a registry at a private address.
type guardedTransport struct{ plainHTTP bool }

func (t guardedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Scheme != "https" && !t.plainHTTP {
		if request.Body != nil {
			_ = request.Body.Close()
		}
		return nil, errPlainHTTP
	}
	response, err := remote.DefaultTransport.RoundTrip(request)
	if err == nil {
		response.Body = http.MaxBytesReader(nil, response.Body, maxDocumentBytes)
	}
	return response, err
}
