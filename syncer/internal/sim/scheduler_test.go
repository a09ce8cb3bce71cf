package sim

import (
	"context"
	"errors"
	"iter"
	"runtime/debug"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// thread stands in for a goroutine of the driver. It is a coroutine, so it runs only
// when the world resumes it, and only until it next blocks.
type thread struct {
	next  func() (struct{}, bool)
	stop  func()
	yield func(struct{}) bool
}

// errKilled unwinds the stack of a thread whose process has died.
var errKilled = errors.New("killed")

func (p *process) Go(f func()) {
	t := &thread{}
	t.next, t.stop = iter.Pull(func(yield func(struct{}) bool) {
		defer func() {
			if cause := recover(); cause != nil && cause != any(errKilled) {
				p.broke("panic: %v\n%s", cause, debug.Stack())
			}
		}()
		t.yield = yield
		f()
	})
	p.threads = append(p.threads, t)
	p.then(0, func() { p.resume(t) })
}

func (p *process) resume(t *thread) {
	p.running = t
	if _, blocked := t.next(); !blocked {
		p.threads = slices.DeleteFunc(p.threads, func(other *thread) bool { return other == t })
	}
	p.running = nil
}

// block suspends the running thread until it is resumed.
func (p *process) block() {
	if !p.running.yield(struct{}{}) {
		panic(errKilled)
	}
}

// then schedules a step of this process, which it may not live to take.
func (p *process) then(delay time.Duration, do func()) {
	p.after(delay, func() {
		if p.node == p && p.beforeStep != nil {
			p.beforeStep()
		}
		if p.node == p && p.chance(p.faults.crash) {
			p.crash()
		}
		if p.node == p {
			do()
		}
	})
}

func (p *process) sleep(d time.Duration) {
	t := p.running
	p.then(d, func() { p.resume(t) })
	p.block()
}

// call sends a request and waits for the answer. The effect happens whether or not the process lives to hear it.
func (p *process) call(effect func()) {
	there := p.upTo(300 * time.Millisecond)
	p.after(there, effect)
	p.sleep(there + p.upTo(300*time.Millisecond))
}

// Lock may let anything happen first, as waiting for a real lock does. No thread
// blocks while it holds the lock, so there is nothing to exclude.
func (p *process) Lock() {
	if p.running != nil && p.chance(0.5) {
		p.sleep(p.upTo(200 * time.Millisecond))
	}
}

func (p *process) Unlock() {}

func (p *process) Now() time.Time { return p.now }

func (p *process) AwaitLaunchTurn(ctx context.Context) error {
	p.sleep(p.upTo(3 * time.Second))
	return ctx.Err()
}

// queue keeps the rules of client-go's work queue, on the virtual clock.
type queue struct {
	p     *process
	ready []types.UID
	// wanted has the pods that wait for a sync, and syncing those that are in one.
	wanted, syncing map[types.UID]bool
	timers          map[types.UID]time.Time
	idle            []*thread
}

func newQueue(p *process) *queue {
	return &queue{p: p, wanted: map[types.UID]bool{}, syncing: map[types.UID]bool{}, timers: map[types.UID]time.Time{}}
}

func (q *queue) Add(uid types.UID) {
	if q.wanted[uid] {
		return
	}
	if q.wanted[uid] = true; !q.syncing[uid] {
		q.push(uid)
	}
}

func (q *queue) push(uid types.UID) {
	q.ready = append(q.ready, uid)
	if last := len(q.idle) - 1; last >= 0 {
		worker := q.idle[last]
		q.idle = q.idle[:last]
		q.p.then(q.p.upTo(50*time.Millisecond), func() { q.p.resume(worker) })
	}
}

// AddAfter keeps only the earliest timer of a pod.
func (q *queue) AddAfter(uid types.UID, delay time.Duration) {
	at := q.p.now.Add(delay)
	if set, ok := q.timers[uid]; ok && !set.After(at) {
		return
	}
	q.timers[uid] = at
	q.p.then(delay, func() {
		if q.timers[uid].Equal(at) {
			delete(q.timers, uid)
			q.Add(uid)
		}
	})
}

func (q *queue) Get() (uid types.UID, shutDown bool) {
	for len(q.ready) == 0 {
		q.idle = append(q.idle, q.p.running)
		q.p.block()
	}
	uid, q.ready = q.ready[0], q.ready[1:]
	q.wanted[uid], q.syncing[uid] = false, true
	return uid, false
}

func (q *queue) Done(uid types.UID) {
	if q.syncing[uid] = false; q.wanted[uid] {
		q.push(uid)
	}
}
