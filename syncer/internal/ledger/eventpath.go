package ledger

import "time"

const (
	// eventGrace is how long an event may take before its absence counts.
	eventGrace = 15 * time.Second
	// On a quiet node no event comes to end a suspicion, so each lasts only this long
	// after the last change that had none.
	oneMissMemory = 2 * time.Minute
	faultMemory   = 15 * time.Minute
)

// eventPath notices a broken EventBridge rule, which looks like an idle queue: every change
// learnt from a reply or a reconcile must be followed by an event.
type eventPath struct {
	// first, second and last are when changes were learnt of, since the last event.
	first, second, last time.Time
	queueFailing        time.Time
}

func (p *eventPath) expect(now time.Time) {
	if p.first.IsZero() {
		p.first = now
	} else if p.second.IsZero() {
		p.second = now
	}
	p.last = now
}

func (p *eventPath) heard() { *p = eventPath{queueFailing: p.queueFailing} }

func overdue(since, now time.Time) bool { return !since.IsZero() && now.Sub(since) >= eventGrace }

// missedOne reports whether one event is overdue. That is reason enough to read ECS
// more often, but not to call the path broken.
func (p *eventPath) missedOne(now time.Time) bool {
	return overdue(p.first, now) && now.Sub(p.last) < oneMissMemory
}

// QueueReachable records whether receives work.
func (l *Ledger) QueueReachable(ok bool, now time.Time) {
	if ok {
		l.path.queueFailing = time.Time{}
	} else if l.path.queueFailing.IsZero() {
		l.path.queueFailing = now
	}
}

// EventPathFault says why events are taken to be missing; empty if they are not.
func (l *Ledger) EventPathFault(now time.Time) string {
	switch {
	case overdue(l.path.queueFailing, now):
		return "The node cannot receive from its SQS queue"
	case overdue(l.path.second, now) && now.Sub(l.path.last) < faultMemory:
		return "Tasks have changed and no event has arrived: check the EventBridge rule, its target and the queue's policy"
	}
	return ""
}
