package sim

import (
	"container/heap"
	"fmt"
	"math/rand/v2"
	"time"
)

// world is one seed's universe. Everything in it happens on one goroutine, in time order.
type world struct {
	rand   *rand.Rand
	now    time.Time
	agenda agenda
	steps  int
	trace  func(format string, args ...any)
	// violation is the first rule broken.
	violation string
	// seen counts what happened, so that a run in which nothing does cannot pass.
	seen map[string]int

	faults faults
	// wrapped has every pod run through the launcher.
	wrapped bool
	// calm is set once faults and pod operations have ended.
	calm bool
	// scripted has app containers run until the script ends them.
	scripted bool
	kube     *kube
	ecs      *ecs
	node     *process
	spares   *spareWorld
}

// faults are the chances of mishaps, which differ from seed to seed.
type faults struct {
	dropEvent, repeatEvent, delayEvent         float64
	throttle, lostReply, refusal               float64
	staleRead, slowWatch, writeError           float64
	failedStart, crash                         float64
	refusedWrite, missingObject, failedPrepare float64
	sidecarCrash, programFailure               float64
}

type appointment struct {
	at    time.Time
	order int
	do    func()
}

type agenda struct {
	items []appointment
	made  int
}

func (a *agenda) Len() int      { return len(a.items) }
func (a *agenda) Swap(i, j int) { a.items[i], a.items[j] = a.items[j], a.items[i] }
func (a *agenda) Push(x any)    { a.items = append(a.items, x.(appointment)) }

func (a *agenda) Less(i, j int) bool {
	if order := a.items[i].at.Compare(a.items[j].at); order != 0 {
		return order < 0
	}
	return a.items[i].order < a.items[j].order
}

func (a *agenda) Pop() any {
	last := a.items[len(a.items)-1]
	a.items = a.items[:len(a.items)-1]
	return last
}

func (w *world) after(delay time.Duration, do func()) {
	w.agenda.made++
	heap.Push(&w.agenda, appointment{w.now.Add(max(delay, 0)), w.agenda.made, do})
}

func (w *world) runFor(d time.Duration) {
	end := w.now.Add(d)
	for w.violation == "" && w.agenda.Len() > 0 && !w.agenda.items[0].at.After(end) {
		next := heap.Pop(&w.agenda).(appointment)
		w.now = next.at
		next.do()
		if w.steps++; w.steps > 500_000 {
			w.broke("the node never comes to rest")
		}
	}
	w.now = end
}

func (w *world) chance(p float64) bool { return w.rand.Float64() < p }

// upTo returns a time from a millisecond to d, more often short than long.
func (w *world) upTo(d time.Duration) time.Duration {
	share := w.rand.Float64()
	return time.Millisecond + time.Duration(share*share*float64(d)).Truncate(time.Millisecond)
}

func pick[T any](w *world, options ...T) T { return options[w.rand.IntN(len(options))] }

func (w *world) note(what, format string, args ...any) {
	w.seen[what]++
	if w.trace != nil {
		w.trace("%s %s: %s", w.now.Format("15:04:05.000"), what, fmt.Sprintf(format, args...))
	}
}

func (w *world) broke(format string, args ...any) {
	if w.violation == "" {
		w.violation = w.now.Format("15:04:05.000 ") + fmt.Sprintf(format, args...)
	}
}
