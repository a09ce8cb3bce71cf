package payload

import (
	"slices"
	"strings"
)

// nesting finds the path that another is inside, in one pass over clean paths in sorted order.
// It holds only those that begin the latest one, since no later path can be inside the others.
type nesting[T any] []nested[T]

type nested[T any] struct {
	path  string
	value T
}

// around returns the value of the longest path added that is strictly above this one.
func (n *nesting[T]) around(path string) (value T, found bool) {
	for len(*n) > 0 && !strings.HasPrefix(path, (*n)[len(*n)-1].path) {
		*n = (*n)[:len(*n)-1]
	}
	for _, outer := range slices.Backward(*n) {
		if len(path) > len(outer.path) && path[len(outer.path)] == '/' {
			return outer.value, true
		}
	}
	return value, false
}

// add takes the path that around was last asked about.
func (n *nesting[T]) add(path string, value T) {
	if last := len(*n) - 1; last >= 0 && (*n)[last].path == path {
		*n = (*n)[:last]
	}
	*n = append(*n, nested[T]{path, value})
}
