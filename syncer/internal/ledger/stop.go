package ledger

import (
	"math"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

var stopBackoff = wait.Backoff{Duration: time.Second, Factor: 2, Steps: math.MaxInt, Cap: 30 * time.Second}

// stopCall paces the StopTask calls for one task, which go on until ECS shows it stopping.
type stopCall struct {
	inFlight bool
	backoff  wait.Backoff
	notUntil time.Time
}

// startStops puts into the plan those of the decision's stops that are due.
func (e *entry) startStops(plan *Plan, now time.Time) {
	for _, stop := range plan.decision.Stops {
		if e.stops == nil {
			e.stops = map[string]*stopCall{}
		}
		call := e.stops[stop.ARN]
		if call == nil {
			call = &stopCall{backoff: stopBackoff}
			e.stops[stop.ARN] = call
		}
		switch {
		case call.inFlight:
		case !now.Before(call.notUntil):
			call.inFlight = true
			plan.Stops = append(plan.Stops, stop)
		default:
			plan.wakeBy(call.notUntil)
		}
	}
}

// StopAnswered ends a StopTask call. The reply is nil if the call failed.
func (l *Ledger) StopAnswered(uid types.UID, arn string, reply *task.Snapshot, now time.Time) {
	if reply != nil {
		l.observe(*reply, Change{Source: task.SourceReply}, now)
	}
	var call *stopCall
	if e := l.entries[uid]; e != nil {
		call = e.stops[arn]
	} else if s := l.spares.byARN[arn]; s != nil {
		call = &s.stop
	}
	if call != nil {
		call.inFlight, call.notUntil = false, now.Add(call.backoff.Step())
		l.cfg.Enqueue(uid)
	}
}
