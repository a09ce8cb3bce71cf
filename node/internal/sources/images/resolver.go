// Package images reads what the launcher needs from an image's configuration, and
// carries pods' pull secrets to ECS through Secrets Manager.
package images

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/distribution/reference"
	"golang.org/x/sync/singleflight"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/utils/clock"
	"k8s.io/utils/lru"

	"github.com/fargate-kubelet/fargate-kubelet/infra"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

const (
	lookupTimeout   = 30 * time.Second
	tagLifetime     = time.Minute
	digestLifetime  = 12 * time.Hour
	failureLifetime = 5 * time.Second
	// An ECR token is replaced well before it expires.
	loginMargin     = 30 * time.Minute
	maxCachedImages = 1024
	maxCachedLogins = 64
)

// ResolverConfig sets up a Resolver.
type ResolverConfig struct {
	// Arch is amd64, the default, or arm64.
	Arch string
	// Mirrors maps a registry host, or * for all others, to a base URL; see CheckMirrors.
	// A mirror is sent the credentials of the registry that it stands for.
	Mirrors map[string]string
	// ECR may be nil, and then only pull secrets open ECR's images.
	ECR *infra.ECR
	// Clock ages the caches; the real one by default.
	Clock clock.PassiveClock
}

// Resolver reads image configurations. It is safe for concurrent use.
type Resolver struct {
	cfg                   ResolverConfig
	timeout               time.Duration
	images, logins        *cache.LRUExpireCache
	lookups, loginLookups singleflight.Group
	exposed               exposedCache
	// tags holds a tagged for each cacheKey that Digests was asked about.
	tags *lru.Cache
}

type lookup struct {
	image task.Image
	err   error
}

// NewResolver returns a Resolver with empty caches.
func NewResolver(cfg ResolverConfig) *Resolver {
	cfg.Arch = cmp.Or(cfg.Arch, "amd64")
	if cfg.Clock == nil {
		cfg.Clock = clock.RealClock{}
	}
	return &Resolver{
		cfg:     cfg,
		timeout: lookupTimeout,
		images:  cache.NewLRUExpireCacheWithClock(maxCachedImages, cfg.Clock),
		logins:  cache.NewLRUExpireCacheWithClock(maxCachedLogins, cfg.Clock),
		tags:    lru.New(maxCachedImages),
		exposed: exposedCache{known: lru.New(maxCachedImages)},
	}
}

// Config returns the image's configuration for this node's platform. Its errors
// are fit for a pod's status: the same on every try, and free of credentials.
func (r *Resolver) Config(ctx context.Context, image string, pullSecrets []*corev1.Secret) (task.Image, error) {
	named, err := parseImage(image)
	if err != nil {
		return task.Image{}, err
	}
	return r.config(ctx, image, named, credentialsFor(named, pullSecrets))
}

// cacheKey has the credentials in it, so a pod never gets a cached image that only another pod's credentials could read.
func cacheKey(image reference.Named, credentials []credential) string {
	return fmt.Sprintf("%s %x", image, sha256.Sum256(fmt.Appendf(nil, "%q", credentials)))
}

func (r *Resolver) config(ctx context.Context, image string, named reference.Named, credentials []credential) (task.Image, error) {
	key := cacheKey(named, credentials)
	found, err := shared(ctx, &r.lookups, key, r.timeout, func(ctx context.Context) (task.Image, error) {
		return r.cached(ctx, key, named, credentials)
	})
	if err != nil {
		return task.Image{}, fmt.Errorf("read the configuration of image %q: %w", image, err)
	}
	found.Entrypoint, found.Cmd = slices.Clone(found.Entrypoint), slices.Clone(found.Cmd)
	found.TCPPorts, found.UDPPorts = slices.Clone(found.TCPPorts), slices.Clone(found.UDPPorts)
	return found, nil
}

// shared runs one call for all who ask at once. It outlives a caller that gives up.
func shared[T any](ctx context.Context, group *singleflight.Group, key string, timeout time.Duration, call func(context.Context) (T, error)) (T, error) {
	done := group.DoChan(key, func() (any, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), timeout)
		defer cancel()
		return call(ctx)
	})
	select {
	case result := <-done:
		value, _ := result.Val.(T)
		return value, result.Err
	case <-ctx.Done():
		var none T
		return none, ctx.Err()
	}
}

func (r *Resolver) cached(ctx context.Context, key string, image reference.Named, credentials []credential) (task.Image, error) {
	value, _ := r.images.Get(key)
	if known, ok := value.(lookup); ok {
		return known.image, known.err
	}
	found, err := r.tryEach(ctx, image, credentials, tagged{})
	lifetime := tagLifetime
	if err != nil {
		lifetime = failureLifetime
	} else if _, pinned := image.(reference.Digested); pinned {
		lifetime = digestLifetime
	}
	r.images.Add(key, lookup{found.image, err}, lifetime)
	return found.image, err
}

// tryEach goes on to the next credential only when the registry refused the last.
func (r *Resolver) tryEach(ctx context.Context, image reference.Named, credentials []credential, last tagged) (found tagged, err error) {
	for _, login := range credentials {
		if found, err = r.fetch(ctx, image, login, last); !errors.Is(err, errDenied) && !errors.Is(err, errNotFound) {
			return found, err
		}
	}
	hint := "check the pod's imagePullSecrets"
	if region := ecrRegion(image); region != "" && r.cfg.ECR != nil {
		// The node's own login is tried even after a refused pull secret, because ECS uses no pull secret for ECR.
		var login credential
		if login, err = r.ecrLogin(ctx, region); err != nil {
			return found, err
		}
		found, err = r.fetch(ctx, image, login, last)
		hint = "allow ecr:BatchGetImage and ecr:GetDownloadUrlForLayer in the node's IAM role, or give the container a command"
	} else if len(credentials) == 0 {
		found, err = r.fetch(ctx, image, credential{}, last)
		hint = "check the name, or add an imagePullSecret for " + reference.Domain(image)
	}
	if errors.Is(err, errDenied) {
		err = fmt.Errorf("%w: %s", err, hint)
	}
	return found, err
}

func (r *Resolver) ecrLogin(ctx context.Context, region string) (credential, error) {
	return shared(ctx, &r.loginLookups, region, r.timeout, func(ctx context.Context) (credential, error) {
		value, _ := r.logins.Get(region)
		if known, ok := value.(credential); ok {
			return known, nil
		}
		username, password, expires, err := r.cfg.ECR.Login(ctx, region)
		if err != nil {
			return credential{}, err
		}
		login := credential{username, password}
		r.logins.Add(region, login, expires.Sub(r.cfg.Clock.Now())-loginMargin)
		return login, nil
	})
}
