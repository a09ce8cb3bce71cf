// Package worker runs background work with no goroutine while there is none.
package worker

import (
	"sync"
	"time"
)

// Worker runs a function in the background each time that it is woken. Runs never
// overlap, and any number of wakes during a run cause one more.
type Worker struct {
	Do func()

	mu                     sync.Mutex
	running, again, closed bool
	timer                  *time.Timer
}

// Wake asks for a run, and does not block.
func (w *Worker) Wake() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.again = true; w.running {
		return
	}
	w.running = true
	go func() {
		for w.next() {
			w.Do()
		}
	}()
}

func (w *Worker) next() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.running, w.again = w.again && !w.closed, false
	return w.running
}

// WakeAt sets the time of a later wake, in place of the last one set. Zero is never.
func (w *Worker) WakeAt(at time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.timer != nil {
		w.timer.Stop()
	}
	if !at.IsZero() && !w.closed {
		w.timer = time.AfterFunc(time.Until(at), w.Wake)
	}
}

// Close ends the worker, and stops its timer, which would keep its owner in memory.
func (w *Worker) Close() {
	w.mu.Lock()
	w.closed = true
	w.mu.Unlock()
	w.WakeAt(time.Time{})
}
