package events

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/fence"
	"github.com/fargate-kubelet/fargate-kubelet/internal/metrics"
)

const (
	receiveCall    = "ReceiveMessage"
	deleteCall     = "DeleteMessageBatch"
	visibilityCall = "ChangeMessageVisibilityBatch"
)

// patient limits leave nothing to the speed of the machine.
var patient = limits{held: 10_000, visibility: 10 * time.Minute, flush: time.Minute}

func withVisibility(d time.Duration) limits {
	l := patient
	l.visibility = d
	return l
}

func failing(action string) fault {
	return func(w http.ResponseWriter, c call) bool {
		if c.action == action {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		return c.action == action
	}
}

// scenarios hold for any implementation of SQS.
var scenarios = map[string]func(*testing.T, *rig){
	"each kind of message gets its outcome": func(t *testing.T, r *rig) {
		r.send("not JSON "+secret, eventWith(`"x":"`+secret+`","y":`+strings.Repeat("[", 99)),
			eventWith(`"startedBy":"someone-else"`), `{"source":"aws.ecs","detail-type":"ECS Service Action"}`)
		r.sendEvents(25)
		if err := r.config.Queue.Check(t.Context()); err != nil {
			t.Fatal(err)
		}
		r.start(t.Context(), patient)
		for outcome, want := range map[metrics.EventOutcome]int{
			metrics.EventApplied: 25, metrics.EventForeign: 1, metrics.EventIgnored: 1, metrics.EventMalformed: 1, metrics.EventOversized: 1,
		} {
			r.await(fmt.Sprint(want, " ", outcome), func() bool { return r.counted(outcome) == want })
		}
		r.await("the bad messages alone", func() bool { return r.inFlight() == 0 && r.remaining() == 2 })
		if log := r.logged(); strings.Count(log, "dead-letter") < 2 || strings.Contains(log, secret) {
			t.Errorf("want both bad messages logged, without their bodies:\n%s", log)
		}
	},
	"receiving goes on while syncs are pending, and nothing is deleted early": func(t *testing.T, r *rig) {
		r.holding.Store(true)
		r.start(t.Context(), patient)
		r.sendEvents(45)
		r.await("every offer", func() bool { return r.offers() == 45 })
		if r.remaining() != 45 || r.inFlight() != 45 || r.entries(deleteCall) != 0 {
			t.Errorf("%d in the queue, %d in flight, %d deletes; want 45, 45, 0", r.remaining(), r.inFlight(), r.entries(deleteCall))
		}
		r.finishAll()
		r.awaitEmpty()
		if calls := len(r.callsOf(deleteCall)); calls > 22 {
			t.Errorf("45 messages took %d delete calls", calls)
		}
	},
	"a backlog's superseded events are all deleted, and each task's newest is applied": func(t *testing.T, r *rig) {
		const tasks, newest = 10, 5
		for _, version := range []int{2, 1, newest, 3, 4} {
			for i := range tasks {
				r.send(eventWith(fmt.Sprintf(`"taskArn":"task/%d","version":%d`, i, version)))
			}
		}
		r.start(t.Context(), patient)
		r.awaitEmpty()
		// A standard queue may deliver a message twice, and the second counts as stale.
		if applied, stale := r.counted(metrics.EventApplied), r.counted(metrics.EventStale); applied > tasks*newest || applied+stale < tasks*newest {
			t.Errorf("%d applied and %d stale, of %d messages", applied, stale, tasks*newest)
		}
		r.locked(func() {
			for i := range tasks {
				if got := r.versions[fmt.Sprint("task/", i)]; got != newest {
					t.Errorf("task %d is at version %d, want %d", i, got, newest)
				}
			}
		})
	},
	"held messages use up no receives": func(t *testing.T, r *rig) {
		r.holding.Store(true)
		r.sendEvents(3)
		r.start(t.Context(), withVisibility(6*time.Second))
		// An extension comes every third of the visibility, so four outlast the first period.
		r.await("four extensions each", func() bool { return r.entries(visibilityCall) >= 12 })
		if repeats := r.counted(metrics.EventStale); repeats != 0 || r.offers() != 3 {
			t.Errorf("%d redeliveries and %d offers, want 0 and 3", repeats, r.offers())
		}
		r.finishAll()
		r.awaitEmpty()
	},
	"a redelivered message is offered once and deleted with its newest receipt": func(t *testing.T, r *rig) {
		r.holding.Store(true)
		r.inject(failing(visibilityCall))
		r.sendEvents(1)
		r.start(t.Context(), withVisibility(2*time.Second))
		r.await("a failed extension, then a redelivery", func() bool {
			return r.entries(visibilityCall) > 0 && r.counted(metrics.EventStale) > 0
		})
		first, repeats := r.callsOf(visibilityCall)[0].Entries[0].ReceiptHandle, r.counted(metrics.EventStale)
		r.await("a later redelivery", func() bool { return r.counted(metrics.EventStale) > repeats })
		if r.offers() != 1 || r.inFlight() != 1 {
			t.Errorf("%d offers and %d in flight, want 1 of each", r.offers(), r.inFlight())
		}
		r.finishAll()
		r.awaitEmpty()
		if r.callsOf(deleteCall)[0].Entries[0].ReceiptHandle == first {
			t.Error("deleted with an outdated receipt")
		}
	},
	"failed delete entries are tried again": func(t *testing.T, r *rig) {
		var calls atomic.Int32
		r.inject(func(w http.ResponseWriter, c call) bool {
			if c.action != deleteCall || calls.Add(1) > 3 {
				return false
			}
			var failed []string
			for _, entry := range c.Entries {
				failed = append(failed, fmt.Sprintf(`{"Id":%q,"Code":"InternalError"}`, entry.ID))
			}
			_, _ = fmt.Fprintf(w, `{"Failed":[%s]}`, strings.Join(failed, ","))
			return true
		})
		r.sendEvents(15)
		r.start(t.Context(), patient)
		r.awaitEmpty()
		if r.offers() != 15 {
			t.Errorf("%d offers, want 15", r.offers())
		}
	},
	"a delete that keeps failing is given up": func(t *testing.T, r *rig) {
		r.inject(failing(deleteCall))
		r.sendEvents(1)
		r.start(t.Context(), patient)
		r.await("the warning", func() bool { return strings.Contains(r.logged(), "cannot delete") })
		if r.entries(deleteCall) != 5 || r.inFlight() != 0 || r.remaining() != 1 {
			t.Errorf("%d tries, %d in flight, %d in the queue; want 5, 0, 1", r.entries(deleteCall), r.inFlight(), r.remaining())
		}
	},
	"receiving pauses at the bound": func(t *testing.T, r *rig) {
		r.holding.Store(true)
		r.sendEvents(50)
		l := withVisibility(9 * time.Second)
		l.held = 20
		r.start(t.Context(), l)
		r.await("time enough to overshoot", func() bool { return r.entries(visibilityCall) > 0 })
		if offers := r.offers(); offers <= 10 || offers > 20 {
			t.Errorf("%d offers, want 11 to 20", offers)
		}
		r.finishAll()
		r.awaitEmpty()
	},
	"the sink hears of an outage and of its end": func(t *testing.T, r *rig) {
		lastHeard := func(want bool) func() bool {
			return func() (heard bool) {
				r.locked(func() { heard = len(r.reachable) > 0 && r.reachable[len(r.reachable)-1] == want })
				return heard
			}
		}
		r.inject(failing(receiveCall))
		r.start(t.Context(), patient)
		r.await("unreachable", lastHeard(false))
		r.heal()
		r.sendEvents(1)
		r.awaitEmpty()
		r.await("reachable", lastHeard(true))
		if !strings.Contains(r.logged(), "HTTP 503") {
			t.Errorf("the log lacks the cause:\n%s", r.logged())
		}
	},
	"a clean stop deletes the finished and releases the rest": func(t *testing.T, r *rig) {
		r.holding.Store(true)
		r.sendEvents(15)
		// With no room for another batch, no abandoned poll is left to take what is released.
		l := patient
		l.held = 20
		stop := r.start(t.Context(), l)
		r.await("every offer", func() bool { return r.offers() == 15 })
		r.finish(4)
		stop()
		if visible, hidden := r.depth(); visible != 11 || hidden != 0 || r.inFlight() != 0 {
			t.Errorf("%d visible, %d hidden, %d in flight; want 11, 0, 0", visible, hidden, r.inFlight())
		}
		r.finishAll() // a late done must not block
	},
	"a deposed leader sends nothing as it stops": func(t *testing.T, r *rig) {
		var deposed atomic.Bool
		r.holding.Store(true)
		r.sendEvents(2)
		stop := r.start(fence.With(t.Context(), func() error {
			if deposed.Load() {
				return errors.New("deposed")
			}
			return nil
		}), patient)
		r.await("both offers", func() bool { return r.offers() == 2 })
		deposed.Store(true)
		r.finish(1)
		stop()
		if sent := r.entries(deleteCall) + r.entries(visibilityCall); sent != 0 {
			t.Errorf("%d entries sent past the fence", sent)
		}
	},
	"a stop does not wait for a hung queue": func(t *testing.T, r *rig) {
		r.holding.Store(true)
		r.sendEvents(1)
		l := patient
		l.flush = 100 * time.Millisecond
		stop := r.start(t.Context(), l)
		r.await("the offer", func() bool { return r.offers() == 1 })
		r.inject(func(http.ResponseWriter, call) bool { <-t.Context().Done(); return true })
		stop()
		if !strings.Contains(r.logged(), "stay hidden") {
			t.Errorf("log:\n%s", r.logged())
		}
	},
}

func TestRunRefusesAnIncompleteConfig(t *testing.T) {
	if err := Run(t.Context(), Config{}); err == nil {
		t.Error("no error")
	}
}
