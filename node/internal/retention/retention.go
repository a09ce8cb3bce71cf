// Package retention decides when something that the node made in AWS, a task
// definition or a pull secret, has been unused for long enough to be removed.
package retention

import (
	"context"
	"maps"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"
	"k8s.io/utils/lru"

	"github.com/fargate-kubelet/fargate-kubelet/internal/pause"
)

const (
	passesPerPeriod = 4
	maxPassGap      = 15 * time.Minute
	maxRecords      = 20_000
)

// Run calls pass a few times in each retention period, until ctx ends.
// A period of zero keeps everything, so Run then only waits.
func Run(ctx context.Context, period time.Duration, pass func()) {
	if period <= 0 {
		<-ctx.Done()
		return
	}
	for pause.For(ctx, min(period/passesPerPeriod, maxPassGap)) == nil {
		pass()
	}
}

// Tracker settles the race between launches and the clean-up: an ARN is either
// used or retired, whichever comes first. It is safe for concurrent use.
type Tracker struct {
	clock clock.PassiveClock

	mu sync.Mutex
	// held is the ARN that each pod keeps in use.
	held map[types.UID]string
	// An ARN that lastUsed lacks counts as just used, so a lost record only delays a removal.
	lastUsed map[string]time.Time
	// expired holds the ARNs that Expired last returned and that nothing has used since.
	expired map[string]bool
	// retired outlasts the removal, which AWS's reads can miss for minutes.
	retired *lru.Cache
}

// NewTracker returns a Tracker for which every ARN has just been used.
func NewTracker(clock clock.PassiveClock) *Tracker {
	return &Tracker{clock: clock, held: map[types.UID]string{}, lastUsed: map[string]time.Time{}, retired: lru.New(maxRecords)}
}

// Use restarts an ARN's retention period. It fails if the ARN is retired.
func (t *Tracker) Use(arn string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.use(arn)
}

func (t *Tracker) use(arn string) bool {
	if t.IsRetired(arn) {
		return false
	}
	if _, known := t.lastUsed[arn]; known || len(t.lastUsed) < maxRecords {
		t.lastUsed[arn] = t.clock.Now()
	}
	delete(t.expired, arn)
	return true
}

// Hold keeps an ARN in use until the pod's next Hold or its Release. It fails if the
// ARN is retired, or if ctx has ended, since the pod's Release may then have come already.
func (t *Tracker) Hold(ctx context.Context, pod types.UID, arn string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if ctx.Err() != nil || !t.use(arn) {
		return false
	}
	t.release(pod)
	t.held[pod] = arn
	return true
}

// Release starts the retention period of the ARN that a pod holds.
func (t *Tracker) Release(pod types.UID) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.release(pod)
}

func (t *Tracker) release(pod types.UID) {
	if arn, holds := t.held[pod]; holds {
		t.use(arn)
		delete(t.held, pod)
	}
}

// Expired returns those of the existing ARNs that have been unused for period.
// It forgets those that no longer exist.
func (t *Tracker) Expired(existing []string, inUse map[string]bool, period time.Duration) map[string]bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	held := map[string]bool{}
	for _, arn := range t.held {
		held[arn] = true
	}
	now, before := t.clock.Now(), t.lastUsed
	t.lastUsed, t.expired = map[string]time.Time{}, map[string]bool{}
	for _, arn := range existing {
		last, known := before[arn]
		used := held[arn] || inUse[arn]
		if used || !known {
			last = now
		}
		t.lastUsed[arn] = last
		if !used && now.Sub(last) >= period {
			t.expired[arn] = true
		}
	}
	return maps.Clone(t.expired)
}

// Retire bars an expired ARN from use, so that it can be removed.
// It fails if the ARN has been used since it expired.
func (t *Tracker) Retire(arn string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.expired[arn] {
		t.retired.Add(arn, nil)
	}
	return t.expired[arn]
}

// Restore undoes Retire after a removal that surely did not happen.
func (t *Tracker) Restore(arn string) { t.retired.Remove(arn) }

// IsRetired reports whether an ARN is barred from use.
func (t *Tracker) IsRetired(arn string) bool {
	_, retired := t.retired.Get(arn)
	return retired
}
