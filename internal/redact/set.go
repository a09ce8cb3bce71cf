package redact

import (
	"hash/maphash"
	"maps"
	"slices"
	"sync"
)

// The bounds of a Set, in bytes.
const (
	// MaxPresent bounds the values that a pod has now. Past it no text can be checked, so all are withheld.
	MaxPresent = 16 << 20
	// MaxEarlier bounds the values that have been replaced. Past it the oldest are forgotten.
	MaxEarlier = 2 << 20
	// perValue is what it costs to keep a value, however short.
	perValue = 64
)

// Withheld replaces a text that cannot be checked.
const Withheld = "(withheld: it could not be checked against the pod's Secrets)"

var seed = maphash.MakeSeed()

// Set is the secret values that one pod has been given. It keeps them without copying.
// The zero value is empty, and it is safe for concurrent use.
type Set struct {
	mu      sync.Mutex
	present map[string]group
	// earlier has the oldest first.
	earlier []value
}

// group is the values of one source, by their hash. It has none if they did not fit.
type group struct {
	values   map[uint64][]byte
	size     int
	tooLarge bool
}

type value struct {
	hash uint64
	data []byte
}

// Put gives the values that a source, such as a volume, has now. A program may still
// hold those that it had before, so they stay secret for as long as there is room.
func (s *Set) Put(source string, values [][]byte) {
	next := group{values: map[uint64][]byte{}}
	for _, data := range values {
		if hash := maphash.Bytes(seed, data); len(data) >= Shortest && next.values[hash] == nil {
			next.values[hash], next.size = data, next.size+len(data)+perValue
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	last := s.present[source]
	delete(s.present, source)
	room := MaxPresent
	for _, other := range s.present {
		room -= other.size
	}
	if next.size > room {
		next = group{tooLarge: true}
	}
	s.earlier = slices.DeleteFunc(s.earlier, func(v value) bool { return last.values[v.hash] != nil })
	for hash, data := range last.values {
		if next.values[hash] == nil {
			s.earlier = append(s.earlier, value{hash, data})
		}
	}
	room = MaxEarlier
	for i, v := range slices.Backward(s.earlier) {
		if room -= len(v.data) + perValue; room < 0 {
			s.earlier = slices.Clone(s.earlier[i+1:])
			break
		}
	}
	if s.present == nil {
		s.present = map[string]group{}
	}
	s.present[source] = next
}

// Size is how many bytes a text is compared with, at most.
func (s *Set) Size() (size int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, g := range s.present {
		size += g.size
	}
	for _, v := range s.earlier {
		size += len(v.data) + perValue
	}
	return size
}

// Hide returns the first MaxText bytes of text, with a Marker in place of all that is secret.
func (s *Set) Hide(text string) string { return s.hide(text, false) }

// HideClipped is Hide for a text that was cut before anyone looked for secrets. It also hides
// the part of a value that is left at either end, and whatever has the shape of a token.
func (s *Set) HideClipped(text string) string { return s.hide(text, true) }

func (s *Set) hide(text string, clipped bool) string {
	if text == "" {
		return ""
	}
	values, complete := s.values()
	if !complete {
		return Withheld
	}
	return hide(text, values, clipped)
}

func (s *Set) values() (values [][]byte, complete bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := map[uint64][]byte{}
	for _, g := range s.present {
		if g.tooLarge {
			return nil, false
		}
		maps.Copy(all, g.values)
	}
	for _, v := range s.earlier {
		all[v.hash] = v.data
	}
	return slices.Collect(maps.Values(all)), true
}
