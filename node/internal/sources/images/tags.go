package images

import (
	"context"
	"slices"

	"github.com/distribution/reference"
	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// tagged is what a tag stood for when it was last read.
type tagged struct {
	// digests run from the tag's own manifest to that of this node's platform. ECS may show any of them.
	digests []string
	image   task.Image
}

// Digests returns those that a task would now have for the image, or nil if they cannot be read or its name pins one.
// It renews what Config has cached too. While the tag stands it costs a HEAD request, which registries do not count as a pull.
func (r *Resolver) Digests(ctx context.Context, image string, pullSecrets []*corev1.Secret) []string {
	named, err := parseImage(image)
	if _, pinned := named.(reference.Digested); pinned || err != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, r.timeout)
	defer cancel()
	credentials := credentialsFor(named, pullSecrets)
	key := cacheKey(named, credentials)
	value, _ := r.tags.Get(key)
	last, _ := value.(tagged)
	now, err := r.tryEach(ctx, named, credentials, last)
	if err != nil {
		return nil
	}
	r.tags.Add(key, now)
	r.images.Add(key, lookup{image: now.image}, tagLifetime)
	return slices.Clone(now.digests)
}
