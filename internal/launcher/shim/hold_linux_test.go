package shim

import (
	"slices"
	"syscall"
	"testing"
	"time"
)

func TestASignalIsHeldUntilTheAgentAnswers(t *testing.T) {
	start := time.Unix(1000, 0)
	for signal, hold := range map[syscall.Signal]time.Duration{syscall.SIGHUP: otherHold, syscall.SIGQUIT: likelyStopHold, syscall.SIGWINCH: likelyStopHold} {
		for _, answered := range []bool{true, false} {
			var h heldSignals
			h.add(signal, syscall.SIGWINCH, start)
			pass, ask, next := h.advance(start)
			if pass != nil || ask || next.Sub(start) != hold {
				t.Fatalf("%v at first: passed %v, asked %t, held for %s", signal, pass, ask, next.Sub(start))
			}
			now := next
			if pass, ask, next = h.advance(now); pass != nil || !ask {
				t.Fatalf("%v after the hold: passed %v, asked %t", signal, pass, ask)
			}
			// The open question does not cover this one.
			h.add(syscall.SIGUSR1, 0, now)
			if pass, ask, _ = h.advance(now); pass != nil || ask {
				t.Fatalf("%v before the answer: passed %v, asked %t", signal, pass, ask)
			}
			if answered {
				h.answers++
			} else {
				now = next
			}
			if pass, _, _ = h.advance(now); !slices.Equal(pass, []syscall.Signal{signal}) {
				t.Errorf("%v, answered %t: passed %v", signal, answered, pass)
			}
		}
	}
}

func TestAFloodOfSignalsDoesNotHideTheStop(t *testing.T) {
	var h heldSignals
	for range 1000 {
		h.add(syscall.SIGHUP, 0, time.Time{})
	}
	h.add(syscall.SIGTERM, 0, time.Time{})
	h.add(syscall.SIGUSR1, 0, time.Time{})
	if stop := h.takeStop(); stop != syscall.SIGTERM || len(h.queue) != maxHeld+1 {
		t.Errorf("the stop is %v, and %d are held", stop, len(h.queue))
	}
}
