package ledger

import (
	"maps"
	"slices"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// These bound the pools that pods can describe.
const (
	maxPools          = 128
	maxNamespacePools = 16
)

// pool is the unclaimed, live spares of one key.
type pool struct {
	key, namespace string
	cpu            int
	spares         []*spare
	// described is from the latest pod to use the pool. It is nil in a pool that a new leader has
	// only found, which keeps what it has, and in one that has ended, which keeps nothing.
	described *intent.Pool
	ended     bool
	usedAt    time.Time

	failures int
	failedAt time.Time

	// digests are what the registries have said since digestsSince. They were last asked at askedAt.
	digests               map[string][]string
	digestsSince, askedAt time.Time
	asking                bool
}

func (l *Ledger) poolFor(id task.Spare) *pool {
	if l.spares.pools[id.Pool] == nil {
		l.spares.pools[id.Pool] = &pool{key: id.Pool, namespace: id.Namespace, cpu: id.CPU, digests: map[string][]string{}}
	}
	return l.spares.pools[id.Pool]
}

// learn takes in a pod's description of its pool. It returns nil if there is no room for another.
func (l *Ledger) learn(described *intent.Pool, namespace string, now time.Time) *pool {
	l.cfg.Enqueue(intent.SparesKey)
	if known := l.spares.pools[described.Key]; described.CPU < 1 || ((known == nil || known.described == nil) && !l.makeRoom(namespace)) {
		return nil
	}
	p := l.poolFor(task.Spare{Pool: described.Key, Namespace: namespace, CPU: described.CPU})
	p.described, p.ended, p.usedAt = described, false, now
	return p
}

// makeRoom reports whether a namespace may have one more pool. It ends only that namespace's own, the least recently used.
func (l *Ledger) makeRoom(namespace string) bool {
	var stalest *pool
	all, own := 0, 0
	for _, key := range slices.Sorted(maps.Keys(l.spares.pools)) {
		p := l.spares.pools[key]
		if p.described == nil {
			continue
		}
		if all++; p.namespace == namespace {
			if own++; stalest == nil || p.usedAt.Before(stalest.usedAt) {
				stalest = p
			}
		}
	}
	if all < maxPools && own < maxNamespacePools {
		return true
	}
	if stalest != nil {
		stalest.end()
	}
	return stalest != nil
}

func (p *pool) end() { p.described, p.ended = nil, true }

// outdated reports whether a tag has moved since a spare pulled it. A spare that is younger than the
// registry's answer never is, or a mirror that disagrees with ECS would have spares replaced without end.
func (p *pool) outdated(s *spare) bool {
	return !s.seenAt.After(p.digestsSince) && slices.ContainsFunc(s.Containers, func(c task.Container) bool {
		current := p.digests[c.Name]
		return c.ImageDigest != "" && len(current) > 0 && !slices.Contains(current, c.ImageDigest)
	})
}

// DigestsRead takes in the registries' answer for a pool. What they left out stays as it was.
func (l *Ledger) DigestsRead(key string, digests map[string][]string, now time.Time) {
	p := l.spares.pools[key]
	if p == nil {
		return
	}
	for name, current := range digests {
		if len(current) > 0 && !slices.Equal(current, p.digests[name]) {
			p.digests[name], p.digestsSince = current, now
		}
	}
	p.asking, p.askedAt = false, now
	l.cfg.Enqueue(intent.SparesKey)
}
