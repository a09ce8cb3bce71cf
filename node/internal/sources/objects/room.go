package objects

import (
	"errors"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const (
	// maxBytes bounds the objects of one kind that are kept for one pod.
	maxBytes = 64 << 20
	// An object this small is always kept, so that large ones cannot cost a pod its token's CA bundle.
	smallBytes = 16 << 10
	// rereadAfter is how soon a dropped object is read again, in case it has shrunk.
	rereadAfter = time.Minute
)

var errNoRoom = errors.New("which is all that the node holds for one pod; use fewer or smaller ones")

// Unread says, by name, which objects exist but would take the pod past maxBytes.
type Unread map[string]error

func (u Unread) Error() string { return u[slices.Min(slices.Collect(maps.Keys(u)))].Error() }

// trim drops the parts of an object that repeat its data, and returns the size of the rest.
func trim(item any) int {
	object, ok := item.(interface {
		metav1.Object
		Size() int
	})
	if !ok {
		return 0
	}
	object.SetManagedFields(nil)
	delete(object.GetAnnotations(), corev1.LastAppliedConfigAnnotation)
	return object.Size()
}

func (e *watched[T]) kept() int {
	if e.droppedAt.IsZero() {
		return e.size
	}
	return 0
}

// admit counts a new version of an object, and reports whether any of its holders has room for it.
// If none has, it ends the watch, whose buffers are as large as the object.
func (w *Watches[T]) admit(entry *watched[T], size int) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !entry.droppedAt.IsZero() {
		return false
	}
	before := entry.size
	fits := size <= max(before, smallBytes)
	for pod := range entry.holders {
		fits = fits || w.bytes[pod]-before+size <= w.maxBytes
	}
	if entry.size = size; !fits {
		entry.droppedAt = time.Now()
		entry.cancel()
	}
	for pod := range entry.holders {
		w.bytes[pod] += entry.kept() - before
	}
	return fits
}

func (w *Watches[T]) worthRereading(entry *watched[T], pod types.UID) bool {
	return !entry.droppedAt.IsZero() && (w.bytes[pod]+entry.size <= w.maxBytes || time.Since(entry.droppedAt) > rereadAfter)
}
