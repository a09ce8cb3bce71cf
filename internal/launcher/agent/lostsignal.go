package agent

import (
	"context"
	"time"
)

const (
	pollPeriod = 2 * time.Second
	// pollWindow is how long the agent keeps polling after a shim has connected.
	pollWindow = 3 * pollPeriod
	// checkTimeout is short, since a shim may be holding a signal back meanwhile.
	checkTimeout = 2 * time.Second
)

// watchForLostSignals asks the task metadata endpoint whether ECS is stopping the task, while
// any launcher process is new. ECS signals only once, and the kernel drops a signal that reaches
// a container's first process before its handlers are in place. The node may be down, and so unable to send a Stop.
func (a *agent) watchForLostSignals() {
	for a.metadata != "" {
		a.await(nil, func() bool { return a.mayMissSignal(time.Now()) })
		time.Sleep(pollPeriod)
		if a.checkStop() {
			return
		}
	}
}

// checkStop finds out from the task metadata endpoint whether ECS is stopping the task, and if so notes it.
func (a *agent) checkStop() bool {
	ctx, cancel := context.WithTimeout(context.Background(), checkTimeout)
	defer cancel()
	var task taskMetadata
	if a.metadata == "" || getMetadata(ctx, a.metadata+"/task", &task) != nil || task.DesiredStatus != "STOPPED" {
		return false
	}
	a.update(func() { a.taskStops(ecsStopLag, time.Now()) })
	return true
}

// mayMissSignal reports whether a shim is new or yet to come.
func (s *state) mayMissSignal(now time.Time) bool {
	return len(s.shims) == 0 || s.anyShim(func(c *shim) bool { return now.Sub(c.connectedAt) < pollWindow })
}
