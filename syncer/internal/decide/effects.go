package decide

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
	"github.com/fargate-kubelet/fargate-kubelet/internal/podevents"
)

// Effects is all that a decision asks for besides the write of a status and a state.
type Effects struct {
	Stops  []Stop
	Launch *intent.LaunchRequest
	Delete bool
	// Link is the channel to keep after the write; nil for none.
	Link *intent.Link
	// Events go with the write. Notices need no write, and are sent once each.
	Events  []Event
	Notices []Event
	// Partial says that the status leaves out something that ECS has reported, for now.
	Partial bool
	// Unheard says that a container runs whose readiness the node cannot learn.
	Unheard bool
	Read    Read
	// Wake is when time alone will change the decision; zero if never.
	Wake time.Time
}

// Read is how much a decision needs ECS to be read again.
type Read int

// The kinds of read, each including the one before.
const (
	ReadNothing Read = iota
	ReadOwnTasks
	ReadCluster
)

// Stop asks for a task to be stopped.
type Stop struct {
	ARN   string
	Cause StopCause
}

// Event is a Kubernetes Event about the pod.
type Event = podevents.Event

// merge joins the effects of several steps. Events keep their order, a task is stopped
// for the first cause given, and the widest read and the earliest wake time win.
func merge(steps ...Effects) (all Effects) {
	for _, step := range steps {
		for _, stop := range step.Stops {
			if !slices.ContainsFunc(all.Stops, func(s Stop) bool { return s.ARN == stop.ARN }) {
				all.Stops = append(all.Stops, stop)
			}
		}
		all.Launch, all.Link = cmp.Or(all.Launch, step.Launch), cmp.Or(all.Link, step.Link)
		all.Events, all.Notices = append(all.Events, step.Events...), append(all.Notices, step.Notices...)
		all.Delete, all.Partial, all.Unheard = all.Delete || step.Delete, all.Partial || step.Partial, all.Unheard || step.Unheard
		all.Read = max(all.Read, step.Read)
		if all.Wake.IsZero() || (!step.Wake.IsZero() && step.Wake.Before(all.Wake)) {
			all.Wake = step.Wake
		}
	}
	return all
}

// after returns the decision with the effects of the steps that led to it.
func (d Decision) after(earlier ...Effects) Decision {
	d.Effects = merge(merge(earlier...), d.Effects)
	return d
}

// wakeAt asks for another decision at a time, unless that time has passed or is zero.
func wakeAt(at, now time.Time) Effects {
	if !at.After(now) {
		return Effects{}
	}
	return Effects{Wake: at}
}

// readAt waits for a time, and from then on asks for a read.
func readAt(at, now time.Time, read Read) Effects {
	if at.After(now) {
		return Effects{Wake: at}
	}
	return Effects{Read: read}
}

// stopAllBut stops the tasks that are not yet stopping, except for keep, which may be nil.
func stopAllBut(tasks []*Task, keep *Task, cause StopCause) (fx Effects) {
	for _, t := range tasks {
		if t != keep && !t.Stopping() && !t.Lost {
			fx.Stops = append(fx.Stops, Stop{ARN: t.ARN, Cause: cause})
		}
	}
	return fx
}

func emit(events ...Event) Effects { return Effects{Events: events} }

func notice(e Event) Effects { return Effects{Notices: []Event{e}} }

func normal(reason, message string) Event {
	return Event{Type: corev1.EventTypeNormal, Reason: reason, Message: message}
}

// Warning returns a warning about the pod as a whole.
func Warning(reason, message string) Event {
	return Event{Type: corev1.EventTypeWarning, Reason: reason, Message: message}
}
