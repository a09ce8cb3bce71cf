package agents

import (
	"sync"
	"time"
)

// worker runs a function in the background each time that it is woken. Runs never
// overlap, and any number of wakes during a run cause one more.
type worker struct {
	do func()

	mu                     sync.Mutex
	running, again, closed bool
	timer                  *time.Timer
}

func (w *worker) wake() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.again = true; w.running {
		return
	}
	w.running = true
	go func() {
		for w.next() {
			w.do()
		}
	}()
}

func (w *worker) next() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.running, w.again = w.again && !w.closed, false
	return w.running
}

// wakeAt sets the time of a later wake, in place of the last one set. Zero is never.
func (w *worker) wakeAt(at time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.timer != nil {
		w.timer.Stop()
	}
	if !at.IsZero() && !w.closed {
		w.timer = time.AfterFunc(time.Until(at), w.wake)
	}
}

// close ends the worker, and stops its timer, which would keep its agent in memory.
func (w *worker) close() {
	w.mu.Lock()
	w.closed = true
	w.mu.Unlock()
	w.wakeAt(time.Time{})
}
