package agent

import (
	"context"
	"time"
)

const (
	lookPeriod = 2 * time.Second
	// lookWindow is how long the agent keeps looking after a shim has connected.
	lookWindow = 3 * lookPeriod
)

// watchForLostSignals asks the task metadata endpoint whether ECS is stopping the task, while
// any launcher process is new. ECS signals only once, and the kernel drops a signal that reaches
// a container's first process before its handlers are in place. The node may not be there to tell.
func (a *agent) watchForLostSignals(endpoint string) {
	if endpoint == "" {
		return
	}
	for {
		a.await(nil, func() bool { return a.mayMissSignal(time.Now()) })
		time.Sleep(lookPeriod)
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

// mayMissSignal also holds while a container waits for its turn, since its shim does not yet know the image's STOPSIGNAL.
func (s *state) mayMissSignal(now time.Time) bool {
	return len(s.claims) == 0 || s.anyClaim(func(c *claim) bool {
		return now.Sub(c.at) < lookWindow || !c.ended() && !c.everStarted
	})
}
