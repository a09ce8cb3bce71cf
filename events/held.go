package events

import (
	"context"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/semaphore"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/fargate-kubelet/fargate-kubelet/infra"
)

// heldMessage is a message received and not yet deleted. The set's lock guards it.
type heldMessage struct {
	id            string
	receipt       string
	hiddenUntil   time.Time
	finished      bool
	deleteRetries wait.Backoff
}

// heldSet is the bounded set of held messages. It does no I/O.
type heldSet struct {
	room  *semaphore.Weighted
	gauge prometheus.Gauge
	// toDelete has a place for every message and holds each at most once, so a send never blocks.
	toDelete chan *heldMessage

	mu   sync.Mutex
	byID map[string]*heldMessage
}

func newHeldSet(limit int, gauge prometheus.Gauge) *heldSet {
	return &heldSet{
		room:     semaphore.NewWeighted(int64(limit)),
		gauge:    gauge,
		toDelete: make(chan *heldMessage, limit),
		byID:     map[string]*heldMessage{},
	}
}

// reserve waits for n places. Each goes to a new message or back through unreserve.
func (s *heldSet) reserve(ctx context.Context, n int) error { return s.room.Acquire(ctx, int64(n)) }
func (s *heldSet) unreserve(n int)                          { s.room.Release(int64(n)) }

// add holds a message. If it is held already, only its receipt is renewed.
func (s *heldSet) add(message infra.Message, hiddenUntil time.Time) (held *heldMessage, isNew bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	held, known := s.byID[message.ID]
	if !known {
		held = &heldMessage{id: message.ID, deleteRetries: deleteBackoff}
		s.byID[message.ID] = held
		s.gauge.Inc()
	}
	held.receipt, held.hiddenUntil = message.Receipt, hiddenUntil
	return held, !known
}

// finish queues the message for deletion, and reports whether this was the first call.
func (s *heldSet) finish(held *heldMessage) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if held.finished {
		return false
	}
	held.finished = true
	s.toDelete <- held
	return true
}

func (s *heldSet) isFinished(held *heldMessage) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return held.finished
}

// receipts returns the newest receipt of each message.
func (s *heldSet) receipts(batch []*heldMessage) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	receipts := make([]string, len(batch))
	for i, held := range batch {
		receipts[i] = held.receipt
	}
	return receipts
}

// afterDelete drops the message, or says when to try again. A delete with
// an outdated receipt reports success and may do nothing, so it is repeated.
func (s *heldSet) afterDelete(held *heldMessage, receipt string, deleted bool) (delay time.Duration, again bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if (!deleted || receipt != held.receipt) && held.deleteRetries.Steps > 0 {
		return held.deleteRetries.Step(), true
	}
	delete(s.byID, held.id)
	s.gauge.Dec()
	s.room.Release(1)
	return 0, false
}

// expiring returns the messages that reappear within margin. Those that have
// reappeared are left out: their next delivery brings a receipt that works.
func (s *heldSet) expiring(now time.Time, margin time.Duration) []*heldMessage {
	s.mu.Lock()
	defer s.mu.Unlock()
	var due []*heldMessage
	for _, held := range s.byID {
		if left := held.hiddenUntil.Sub(now); left > 0 && left <= margin {
			due = append(due, held)
		}
	}
	return due
}

func (s *heldSet) extended(held *heldMessage, hiddenUntil time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	held.hiddenUntil = hiddenUntil
}

// drain empties the set and returns its receipts.
func (s *heldSet) drain() (finished, unfinished []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, held := range s.byID {
		if held.finished {
			finished = append(finished, held.receipt)
		} else {
			unfinished = append(unfinished, held.receipt)
		}
	}
	s.gauge.Sub(float64(len(s.byID)))
	clear(s.byID)
	return finished, unfinished
}
