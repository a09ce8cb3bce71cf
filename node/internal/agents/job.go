package agents

import (
	"sync"
	"time"
)

// job runs a function in the background, once at a time, and once more if it is woken meanwhile.
type job struct {
	do func()

	mu                     sync.Mutex
	running, again, closed bool
	timer                  *time.Timer
}

func (j *job) wake() {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.again = true; j.running {
		return
	}
	j.running = true
	go func() {
		for j.next() {
			j.do()
		}
	}()
}

func (j *job) next() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.running, j.again = j.again && !j.closed, false
	return j.running
}

// wakeAt replaces the last such time. Zero is never.
func (j *job) wakeAt(at time.Time) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.timer != nil {
		j.timer.Stop()
	}
	if !at.IsZero() && !j.closed {
		j.timer = time.AfterFunc(time.Until(at), j.wake)
	}
}

// close lets go of the timer, which would keep an ended link in memory.
func (j *job) close() {
	j.mu.Lock()
	j.closed = true
	j.mu.Unlock()
	j.wakeAt(time.Time{})
}
