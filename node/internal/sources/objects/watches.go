// Package objects reads the Kubernetes objects that pods refer to.
package objects

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
)

const (
	// readTimeout bounds the wait for a watch's first answer.
	readTimeout = 15 * time.Second
	// readsAtOnce bounds what one pod has in memory before its size is known.
	readsAtOnce = 16
)

var errClosed = errors.New("the node is shutting down")

// Watches keeps one watch for each object of a kind that some pod holds, so
// that nothing else in the cluster is ever read.
type Watches[T runtime.Object] struct {
	// lifetime is the context of every watch. A watch is shared, so it outlives the call that started it.
	lifetime context.Context
	client   cache.Getter
	resource string
	kind     T
	changed  func(types.UID)

	mu      sync.Mutex
	watched map[types.NamespacedName]*watched[T]
	held    map[types.UID][]types.NamespacedName
	// bytes is the size of the kept objects that each pod holds, which maxBytes bounds.
	bytes    map[types.UID]int
	maxBytes int
}

type watched[T runtime.Object] struct {
	*slot[T]
	cancel  context.CancelFunc
	holders map[types.UID]struct{}
	// size is that of the object as last seen. If no holder had room for it, droppedAt is set and the watch has ended.
	size      int
	droppedAt time.Time
}

// New returns watches, which all end with ctx, on a resource whose objects are like kind. They call
// changed, which must not block, for each pod that holds an object when it appears, changes or goes.
func New[T runtime.Object](ctx context.Context, client cache.Getter, resource string, kind T, changed func(types.UID)) *Watches[T] {
	return &Watches[T]{
		lifetime: ctx, client: client, resource: resource, kind: kind, changed: changed,
		watched: map[types.NamespacedName]*watched[T]{},
		held:    map[types.UID][]types.NamespacedName{},
		bytes:   map[types.UID]int{}, maxBytes: maxBytes,
	}
}

// Get returns those of the named objects that exist, which must not be
// changed. The pod holds all of them, present or not, until Release.
// With an error of type Unread it still returns the others.
func (w *Watches[T]) Get(ctx context.Context, pod types.UID, namespace string, names []string) (map[string]T, error) {
	found, unread := make(map[string]T, len(names)), Unread{}
	for some := range slices.Chunk(names, readsAtOnce) {
		if err := w.read(ctx, pod, namespace, some, found, unread); err != nil {
			return nil, err
		}
	}
	if len(unread) > 0 {
		return found, unread
	}
	return found, nil
}

func (w *Watches[T]) read(ctx context.Context, pod types.UID, namespace string, names []string, found map[string]T, unread Unread) error {
	slots, err := w.hold(ctx, pod, namespace, names)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	// No answer comes once the watches have ended.
	defer context.AfterFunc(w.lifetime, cancel)()
	for i, name := range names {
		switch object, exists, err := slots[i].read(ctx); {
		case errors.Is(err, errNoRoom):
			unread[name] = fmt.Errorf("%s/%s: with it, the pod's %ss come to more than %d MiB, %w", namespace, name, reflect.TypeFor[T]().Elem().Name(), w.maxBytes>>20, err)
		case err != nil:
			return fmt.Errorf("%s/%.253s: %w", namespace, name, err)
		case exists:
			found[name] = object
		}
	}
	return nil
}

func (w *Watches[T]) hold(ctx context.Context, pod types.UID, namespace string, names []string) ([]*slot[T], error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.lifetime.Err() != nil {
		return nil, errClosed
	}
	// A pod's calls are cancelled before its Release, so a cancelled call must hold nothing: it would never be released.
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	slots := make([]*slot[T], len(names))
	for i, name := range names {
		key := types.NamespacedName{Namespace: namespace, Name: name}
		entry := w.watched[key]
		if entry == nil {
			entry = w.start(key, map[types.UID]struct{}{})
		} else if w.worthRereading(entry, pod) {
			entry = w.start(key, entry.holders)
		}
		if _, holds := entry.holders[pod]; !holds {
			entry.holders[pod] = struct{}{}
			w.held[pod] = append(w.held[pod], key)
			w.bytes[pod] += entry.kept()
		}
		slots[i] = entry.slot
	}
	return slots, nil
}

func (w *Watches[T]) start(key types.NamespacedName, holders map[types.UID]struct{}) *watched[T] {
	ctx, cancel := context.WithCancel(w.lifetime)
	entry := &watched[T]{cancel: cancel, holders: holders}
	w.watched[key] = entry
	entry.slot = newSlot[T](func(size int) bool { return w.admit(entry, size) }, func() { w.notify(entry) })
	from := cache.NewListWatchFromClient(w.client, w.resource, key.Namespace, fields.OneTermEqualSelector(metav1.ObjectNameField, key.Name))
	reflector := cache.NewReflectorWithOptions(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) {
			ctx, cancel := context.WithTimeout(ctx, readTimeout)
			defer cancel()
			if o.ResourceVersion == "0" {
				o.ResourceVersion = "" // a lagging replica could miss an object made with the pod
			}
			list, err := from.ListWithContext(ctx, o)
			if err != nil {
				entry.fail(err)
			}
			return list, err
		},
		WatchFuncWithContext: from.WatchWithContext,
	}, w.kind, entry.slot, cache.ReflectorOptions{Name: key.String()})
	go reflector.RunWithContext(ctx)
	return entry
}

func (w *Watches[T]) notify(entry *watched[T]) {
	w.mu.Lock()
	pods := slices.Collect(maps.Keys(entry.holders))
	w.mu.Unlock()
	for _, pod := range pods {
		w.changed(pod)
	}
}

// Release lets go of the pod's objects, and ends each watch that no pod holds.
func (w *Watches[T]) Release(pod types.UID) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, key := range w.held[pod] {
		entry := w.watched[key]
		delete(entry.holders, pod)
		if len(entry.holders) == 0 {
			entry.cancel()
			entry.fail(context.Canceled)
			delete(w.watched, key)
		}
	}
	delete(w.held, pod)
	delete(w.bytes, pod)
}
