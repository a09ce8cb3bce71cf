package discovery

import (
	"context"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

// source caches all of the cluster's objects of one kind, each cut down to a T.
type source[T any] struct {
	cache.SharedIndexInformer
	// failure is the informer's last error.
	failure atomic.Pointer[error]
	// denial is why the node may not follow the objects. A watch that opens clears it.
	denial atomic.Pointer[error]
	// watched says that a watch has opened. With the right to list alone, a cache syncs and then goes stale.
	watched atomic.Bool
}

// newSource calls tried, which must not block, after each try to list or watch.
func newSource[Whole runtime.Object, T any](client cache.Getter, resource string, kind Whole, trim func(Whole) T, indexers cache.Indexers, tried func()) *source[T] {
	s := &source[T]{}
	note := func(err error) {
		if apierrors.IsForbidden(err) {
			s.denial.Store(&err)
		}
		tried()
	}
	from := cache.NewListWatchFromClient(client, resource, metav1.NamespaceAll, fields.Everything())
	s.SharedIndexInformer = cache.NewSharedIndexInformer(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) {
			list, err := from.ListWithContext(ctx, o)
			note(err)
			return list, err
		},
		WatchFuncWithContext: func(ctx context.Context, o metav1.ListOptions) (watch.Interface, error) {
			opened, err := from.WatchWithContext(ctx, o)
			if err == nil {
				s.watched.Store(true)
				s.denial.Store(nil)
			}
			note(err)
			return opened, err
		},
	}, kind, 0, indexers)
	// These two fail only once the informer has started.
	_ = s.SetTransform(func(item any) (any, error) {
		if whole, ok := item.(Whole); ok {
			return trim(whole), nil
		}
		return item, nil
	})
	_ = s.SetWatchErrorHandlerWithContext(func(ctx context.Context, r *cache.Reflector, err error) {
		s.failure.Store(&err)
		cache.DefaultWatchErrorHandler(ctx, r, err)
	})
	return s
}

// health says whether the cache has synced and is kept current, and whether that is denied.
func (s *source[T]) health() (current bool, denial error) {
	if err := s.denial.Load(); err != nil {
		return false, *err
	}
	return s.watched.Load() && s.HasSynced(), nil
}

// onChange calls changed with both versions of an object that changes, and with one that appears or goes.
func (s *source[T]) onChange(changed func(T)) {
	one := func(item any) {
		if gone, ok := item.(cache.DeletedFinalStateUnknown); ok {
			item = gone.Obj
		}
		if object, ok := item.(T); ok {
			changed(object)
		}
	}
	// This fails only once the informer has stopped.
	_, _ = s.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: one, DeleteFunc: one, UpdateFunc: func(old, now any) {
		one(old)
		one(now)
	}})
}

// get returns the zero T if there is no such object.
func (s *source[T]) get(namespace, name string) T {
	item, _, _ := s.GetIndexer().GetByKey(namespace + "/" + name)
	object, _ := item.(T)
	return object
}

func (s *source[T]) find(index, value string) []T {
	// This fails only for an index that does not exist.
	items, _ := s.GetIndexer().ByIndex(index, value)
	objects := make([]T, len(items))
	for i, item := range items {
		objects[i] = item.(T)
	}
	return objects
}
