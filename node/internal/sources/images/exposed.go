package images

import (
	"context"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/lru"

	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// A registry may count each read as a pull, and an image's ports seldom change.
const (
	rereadPorts  = 6 * time.Hour
	retryPorts   = 5 * time.Minute
	maxPortReads = 64
)

// exposedCache holds an *exposed for each cacheKey. Its lock guards those too.
type exposedCache struct {
	mu      sync.Mutex
	known   *lru.Cache
	reading int
}

type exposed struct {
	// ports has no other field set.
	ports    task.Image
	nextRead time.Time
}

// Exposed returns an Image that has only the ports last read, which must not be changed. It never
// waits: if they are unknown or old, it has them read in the background for a later call.
func (r *Resolver) Exposed(ctx context.Context, image string, pullSecrets []*corev1.Secret) task.Image {
	named, err := parseImage(image)
	if err != nil {
		return task.Image{}
	}
	credentials := credentialsFor(named, pullSecrets)
	key, now, c := cacheKey(named, credentials), r.cfg.Clock.Now(), &r.exposed
	c.mu.Lock()
	defer c.mu.Unlock()
	entry := &exposed{}
	if value, found := c.known.Get(key); found {
		entry = value.(*exposed)
	}
	if now.Before(entry.nextRead) || c.reading >= maxPortReads {
		return entry.ports
	}
	entry.nextRead = now.Add(retryPorts)
	c.known.Add(key, entry)
	c.reading++
	go func() {
		found, err := r.config(context.WithoutCancel(ctx), image, named, credentials)
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.reading--; err == nil {
			*entry = exposed{task.Image{TCPPorts: found.TCPPorts, UDPPorts: found.UDPPorts}, now.Add(rereadPorts)}
		}
	}()
	return entry.ports
}
