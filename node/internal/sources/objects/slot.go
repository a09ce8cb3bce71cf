package objects

import (
	"context"
	"fmt"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// slot is a reflector's store for a single object.
type slot[T any] struct {
	// admit says whether there is room to keep a new version of the object.
	admit   func(size int) bool
	changed func()
	// answered is closed at the first result or error.
	answered chan struct{}
	answer   sync.Once

	mu      sync.Mutex
	synced  bool
	err     error
	object  T
	exists  bool
	version string
}

func newSlot[T any](admit func(size int) bool, changed func()) *slot[T] {
	return &slot[T]{admit: admit, changed: changed, answered: make(chan struct{})}
}

func (s *slot[T]) read(ctx context.Context) (object T, exists bool, err error) {
	select {
	case <-s.answered:
	case <-ctx.Done():
		// The timeout is recorded, so that a late answer counts as a change.
		s.mu.Lock()
		defer s.mu.Unlock()
		if !s.synced && s.err == nil {
			s.err = ctx.Err()
		}
		return object, false, fmt.Errorf("no answer from the API server: %w", ctx.Err())
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.object, s.exists, s.err
}

// fail records an error only if there is no result yet. Otherwise the last result stays in use.
func (s *slot[T]) fail(err error) {
	s.mu.Lock()
	if !s.synced {
		s.err = err
	}
	s.mu.Unlock()
	s.answer.Do(func() { close(s.answered) })
}

func (s *slot[T]) set(item any) error {
	version := ""
	if meta, ok := item.(metav1.Object); ok {
		version = meta.GetResourceVersion()
	}
	var err error
	if !s.admit(trim(item)) {
		item, err = nil, errNoRoom
	}
	object, exists := item.(T)
	s.mu.Lock()
	changed := s.err != nil || (s.synced && version != s.version)
	s.object, s.exists, s.version, s.synced, s.err = object, exists, version, true, err
	s.mu.Unlock()
	s.answer.Do(func() { close(s.answered) })
	if changed {
		s.changed()
	}
	return nil
}

func (s *slot[T]) Add(item any) error    { return s.set(item) }
func (s *slot[T]) Update(item any) error { return s.set(item) }
func (s *slot[T]) Delete(any) error      { return s.set(nil) }
func (s *slot[T]) Resync() error         { return nil }

func (s *slot[T]) Replace(items []any, _ string) error {
	if len(items) == 0 {
		return s.set(nil)
	}
	return s.set(items[0])
}
