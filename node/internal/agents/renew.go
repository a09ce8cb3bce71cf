package agents

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

// queueRenewal notes that a container waits for its current environment. Each is queued at most once.
func (a *agent) queueRenewal(container string) {
	a.mu.Lock()
	if !slices.Contains(a.renewals, container) {
		a.renewals = append(a.renewals, container)
	}
	a.mu.Unlock()
	a.renewer.Wake()
}

// nextRenewal takes the oldest from the queue. It returns a nil connection if there is none, or none to answer on.
func (a *agent) nextRenewal() (c *connection, container string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.connection == nil || len(a.renewals) == 0 {
		return nil, ""
	}
	container, a.renewals = a.renewals[0], a.renewals[1:]
	return a.connection, container
}

func (a *agent) sendRenewals() {
	for c, container := a.nextRenewal(); c != nil; c, container = a.nextRenewal() {
		a.sendRenewal(c, container)
	}
}

// sendRenewal stays silent if the node cannot tell. The container then restarts as it was, as it does with the node down.
func (a *agent) sendRenewal(c *connection, container string) {
	var held permit
	defer held.release()
	if a.limits.renewals.Wait(a.ctx) != nil || held.acquire(a.ctx, a.pool.senders.urgent) != nil {
		return
	}
	link := a.newestLink()
	if !link.Released {
		return
	}
	ctx, cancel := context.WithTimeout(a.ctx, sourcesTimeout)
	defer cancel()
	renewal, problem := a.pool.cfg.Sources.Renewal(ctx, link, container, a.renewsWithServices(c))
	if problem != nil {
		a.pool.cfg.Log.Warn("cannot give a restarting container its current environment", "task", a.arn, "container", container, "error", problem.Message)
		return
	}
	if err := a.send(c, channel.ToAgent{Renewal: &renewal}); errors.Is(err, channel.ErrTooLarge) {
		_ = a.send(c, channel.ToAgent{Renewal: &channel.Renewal{
			Container: channel.Container{Name: container},
			Problem:   fmt.Sprintf("the container's environment and arguments: %v; move large values into files", err),
		}})
	}
}
