package agent

import (
	"context"
	"time"
)

const (
	pollPeriod = 2 * time.Second
	// pollWindow is how long the agent keeps polling after a shim has connected.
	pollWindow = 3 * pollPeriod
)

// watchForLostSignals asks the task metadata endpoint whether ECS is stopping the task, while
// any launcher process is new. ECS signals only once, and the kernel drops a signal that reaches
// a container's first process before its handlers are in place. The node may be down, and so unable to send a Stop.
func (a *agent) watchForLostSignals(endpoint string) {
	if endpoint == "" {
		return
	}
	for {
		a.await(nil, func() bool { return a.mayMissSignal(time.Now()) })
		time.Sleep(pollPeriod)
		var task taskMetadata
		ctx, cancel := context.WithTimeout(context.Background(), metadataTimeout)
		err := getMetadata(ctx, endpoint+"/task", &task)
		cancel()
		if err == nil && task.DesiredStatus == "STOPPED" {
			a.update(func() { a.taskStops(time.Now()) })
			return
		}
	}
}

// mayMissSignal reports whether a shim is new or yet to come. It also holds while a container
// waits to start, since its shim does not yet know the image's STOPSIGNAL.
func (s *state) mayMissSignal(now time.Time) bool {
	return len(s.shims) == 0 || s.anyShim(func(c *shim) bool {
		return now.Sub(c.connectedAt) < pollWindow || !c.ended() && !c.everStarted
	})
}
