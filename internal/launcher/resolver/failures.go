package resolver

import (
	"maps"
	"strings"
	"sync"
	"time"
)

const (
	// searchTime is how long after one try a client may still be on the same search.
	searchTime  = 5 * time.Second
	maxFailures = 1024
)

// failures holds the names in the cluster whose look-ups have just failed, in lower case.
type failures struct {
	mu sync.Mutex
	at map[string]time.Time
}

func (f *failures) note(name string, now time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.at) >= maxFailures {
		maps.DeleteFunc(f.at, func(_ string, at time.Time) bool { return now.Sub(at) >= searchTime })
	}
	if len(f.at) < maxFailures {
		f.at[strings.ToLower(name)] = now
	}
}

func (f *failures) has(name string, now time.Time) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return now.Sub(f.at[name]) < searchTime
}
