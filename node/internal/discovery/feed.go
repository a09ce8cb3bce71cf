package discovery

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/node/internal/worker"
)

// After a change a feed rests for each subscriber that it woke, and each byte that they were due. The changes
// of that time go out as one, so that a busy object with many subscribers takes a bounded share of the node.
const (
	restPerSubscriber = 200 * time.Microsecond
	restPerByte       = 20 * time.Nanosecond
)

// feeds has a feed for each key that has a subscriber.
type feeds[K comparable, V any] struct {
	// build returns last, which may be nil, if nothing has changed. Otherwise it also says how much a subscriber will be sent.
	build func(key K, last *V) (next *V, bytes int)
	// gather is how long a change waits for others.
	gather time.Duration

	mu   sync.Mutex
	open map[K]*feed[V]
}

// feed is the newest state of one thing, which is built once for all its subscribers and never changed.
// They are only woken, and each reads it when it is able to send, so that nothing queues for a slow one.
type feed[V any] struct {
	build       func(last *V) (*V, int)
	subscribers sync.Map
	// count is guarded by the lock of the feeds.
	count     int
	publisher worker.Worker

	building sync.Mutex
	// state is nil until it is first read.
	state atomic.Pointer[V]
}

func (all *feeds[K, V]) join(key K, s *Subscriber) *feed[V] {
	all.mu.Lock()
	defer all.mu.Unlock()
	f := all.open[key]
	if f == nil {
		f = &feed[V]{build: func(last *V) (*V, int) { return all.build(key, last) }}
		f.publisher.Do = func() {
			time.Sleep(all.gather)
			time.Sleep(f.publish())
		}
		if all.open == nil {
			all.open = map[K]*feed[V]{}
		}
		all.open[key] = f
	}
	f.count++
	f.subscribers.Store(s, nil)
	return f
}

func (all *feeds[K, V]) leave(key K, s *Subscriber) {
	all.mu.Lock()
	defer all.mu.Unlock()
	f := all.open[key]
	f.subscribers.Delete(s)
	if f.count--; f.count == 0 {
		delete(all.open, key)
	}
}

// find returns nil if the key has no subscriber.
func (all *feeds[K, V]) find(key K) *feed[V] {
	all.mu.Lock()
	defer all.mu.Unlock()
	return all.open[key]
}

func (all *feeds[K, V]) changed(key K) {
	if f := all.find(key); f != nil {
		f.publisher.Wake()
	}
}

func (f *feed[V]) newest() *V {
	if state := f.state.Load(); state != nil {
		return state
	}
	f.building.Lock()
	defer f.building.Unlock()
	if f.state.Load() == nil {
		first, _ := f.build(nil)
		f.state.Store(first)
	}
	return f.state.Load()
}

// publish builds the state again, and returns how long to rest.
func (f *feed[V]) publish() time.Duration {
	began := time.Now()
	f.building.Lock()
	last := f.state.Load()
	next, bytes := last, 0
	if last != nil {
		next, bytes = f.build(last)
		f.state.Store(next)
	}
	f.building.Unlock()
	rest := time.Since(began)
	if next != last {
		rest += restAfter(f.wakeAll(), bytes)
	}
	return rest
}

func restAfter(woken, bytes int) time.Duration {
	return time.Duration(woken) * (restPerSubscriber + time.Duration(bytes)*restPerByte)
}

func (f *feed[V]) wakeAll() (woken int) {
	for s := range f.subscribers.Range {
		s.(*Subscriber).wake()
		woken++
	}
	return woken
}
