package shim

import (
	"slices"
	"syscall"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/local"
)

const (
	// A signal is held for so long before the agent is asked, since ECS may signal the agent a little
	// later than the shim. Any signal can be an image's STOPSIGNAL, but few are likely to be.
	likelyStopHold = time.Second
	otherHold      = 100 * time.Millisecond
	// answerWait outlasts the agent's own wait for the task metadata endpoint.
	answerWait = 3 * time.Second
	maxHeld    = 64
)

// heldSignals are those that may be ECS's request to stop, or else are for the program. Go does not say who sent a signal.
type heldSignals struct {
	queue []heldSignal
	// asked is how many at the front of the queue wait for the agent's answer, until answerDue.
	asked     int
	answerDue time.Time
	// questions and answers count local.Update's CheckStop, and local.Order's Checks.
	questions, answers int
}

type heldSignal struct {
	signal     syscall.Signal
	likelyStop bool
	askAt      time.Time
}

func (h *heldSignals) add(signal, ownStop syscall.Signal, now time.Time) {
	held := heldSignal{signal: signal, askAt: now.Add(otherHold)}
	if slices.Contains([]syscall.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGQUIT, ownStop}, signal) {
		held.likelyStop, held.askAt = true, now.Add(likelyStopHold)
	}
	// A flood must not crowd the stop out.
	if len(h.queue) < maxHeld || !slices.ContainsFunc(h.queue, func(other heldSignal) bool { return other.signal == signal }) {
		h.queue = append(h.queue, held)
	}
}

// takeStop removes the signal that is most likely to be ECS's. The queue must not be empty.
func (h *heldSignals) takeStop() syscall.Signal {
	best := 0
	for i, held := range h.queue {
		if held.likelyStop || !h.queue[best].likelyStop {
			best = i
		}
	}
	signal := h.queue[best].signal
	h.queue = slices.Delete(h.queue, best, best+1)
	return signal
}

func (h *heldSignals) release(count int) (signals []syscall.Signal) {
	for _, held := range h.queue[:count] {
		signals = append(signals, held.signal)
	}
	h.queue, h.asked = slices.Delete(h.queue, 0, count), 0
	return signals
}

func (h *heldSignals) releaseAll() []syscall.Signal { return h.release(len(h.queue)) }

// advance returns the signals that have proved to be the program's, whether to ask the agent about more, and when to look again.
func (h *heldSignals) advance(now time.Time) (pass []syscall.Signal, ask bool, next time.Time) {
	if h.asked > 0 && h.answers < h.questions && now.Before(h.answerDue) {
		return nil, false, h.answerDue
	}
	pass = h.release(h.asked)
	for h.asked < len(h.queue) && !now.Before(h.queue[h.asked].askAt) {
		h.asked++
	}
	if h.asked > 0 {
		h.questions, h.answerDue = h.questions+1, now.Add(answerWait)
		return pass, true, h.answerDue
	}
	if len(h.queue) > 0 {
		next = h.queue[0].askAt
	}
	return pass, false, next
}

// sortSignals begins the stop if a held signal is ECS's. It returns those that are for the program, and when to look again.
func (s *shim) sortSignals(now time.Time) ([]syscall.Signal, time.Time) {
	if s.ecsStops && s.ecsSignal == 0 && len(s.held.queue) > 0 {
		s.ecsSignal, s.stopping = s.held.takeStop(), true
		if s.run != nil && s.killAt.IsZero() {
			s.shortenGrace(s.run.Grace)
		}
	}
	// ECS sends only one, so any later signal is for the program, such as one from a preStop hook.
	if s.ecsSignal != 0 {
		return s.held.releaseAll(), time.Time{}
	}
	pass, ask, next := s.held.advance(now)
	if ask {
		s.agent.send(local.Update{CheckStop: true})
	}
	return pass, next
}

// alarm never rings for the zero time.
func alarm(at time.Time) <-chan time.Time {
	if at.IsZero() {
		return nil
	}
	return time.After(time.Until(at))
}
