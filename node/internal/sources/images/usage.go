package images

import (
	"maps"
	"sync"
	"time"

	"k8s.io/utils/clock"
)

const (
	// arnLifetime is how long a secret that somebody else deleted can go unnoticed.
	arnLifetime = time.Minute
	maxRecords  = 20_000
)

// usage settles, by name, the race between launches and the clean-up. A secret
// with no record counts as just used, so losing a record only delays its removal.
type usage struct {
	clock   clock.PassiveClock
	mu      sync.Mutex
	records map[string]*record
}

type record struct {
	arn             string
	confirmed, used time.Time
	// retired is an ARN that the clean-up has set out to delete, whatever AWS still says of it.
	retired string
}

func (u *usage) record(name string) *record {
	if u.records[name] == nil {
		for other := range u.records {
			if len(u.records) < maxRecords {
				break
			}
			delete(u.records, other)
		}
		u.records[name] = &record{used: u.clock.Now()}
	}
	return u.records[name]
}

// use notes a use, and returns the ARN if it was confirmed lately.
func (u *usage) use(name string) string {
	u.mu.Lock()
	defer u.mu.Unlock()
	r := u.record(name)
	r.used = u.clock.Now()
	if r.used.Sub(r.confirmed) >= arnLifetime {
		return ""
	}
	return r.arn
}

// confirm reports whether an ARN that AWS gave may be handed out.
func (u *usage) confirm(name, arn string) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	r := u.record(name)
	if r.retired == arn {
		return false
	}
	r.arn, r.confirmed, r.used = arn, u.clock.Now(), u.clock.Now()
	return true
}

// retire reports whether a secret has been idle for retention, and if so stops it from being handed out.
func (u *usage) retire(name, arn string, retention time.Duration) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	r := u.record(name)
	if u.clock.Since(r.used) < retention {
		return false
	}
	r.arn, r.retired = "", arn
	return true
}

// reprieve undoes retire, for a deletion that surely did not happen.
func (u *usage) reprieve(name string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.record(name).retired = ""
}

// forgetAbsent drops the idle records of secrets that are no longer listed.
func (u *usage) forgetAbsent(listed map[string]string, retention time.Duration) {
	u.mu.Lock()
	defer u.mu.Unlock()
	maps.DeleteFunc(u.records, func(name string, r *record) bool {
		return listed[name] == "" && u.clock.Since(r.used) >= retention
	})
}
