package agents

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
	"github.com/fargate-kubelet/fargate-kubelet/node/internal/sources"
)

const (
	sourcesTimeout = time.Minute
	pushRetry      = 10 * time.Second
)

// transfer is one round of sending a pod's volumes, and then perhaps the pod.
type transfer struct {
	*agent
	to *connection
	// small admits the reading of sources and the sending of small volumes, and large admits the rest.
	small, large semaphore
	permit       permit
	// problem is the first that the transfer met.
	problem *task.Problem
}

// push sends the agent whatever it lacks.
func (a *agent) push() {
	c, link := a.current()
	if c == nil || !link.Released || (!c.hasPod && !link.KillAt.IsZero()) {
		return
	}
	t := &transfer{agent: a, to: c, small: a.pool.senders.urgent, large: a.pool.senders.large}
	if a.started.Load() {
		t.small, t.large = a.pool.senders.updates, a.pool.senders.updates
		if !a.redactsItself.Load() {
			a.noteSecrets()
		}
	}
	defer t.permit.release()
	err := t.sendVolumes(func(string) bool { return true })
	if err == nil && !c.hasPod && t.problem == nil {
		err = t.sendPod()
	}
	if err != nil {
		// The channel has ended, or its next connection will begin with a push.
		return
	}
	var again time.Time
	if t.problem != nil {
		again = time.Now().Add(pushRetry)
	}
	a.pusher.WakeAt(again)
	a.reportProblem(c, t.problem)
}

// rotateTokens sends the volumes whose tokens are due, even while push waits for a permit.
func (a *agent) rotateTokens() {
	c, link := a.current()
	if c == nil {
		return
	}
	due := func(at time.Time) bool { return !at.IsZero() && !time.Now().Before(at) }
	if due(c.tokensDue()) && link.Released {
		t := &transfer{agent: a, to: c, small: a.pool.senders.urgent, large: a.pool.senders.large}
		defer t.permit.release()
		if t.sendVolumes(func(stamp string) bool { return due(sources.TokensDue(stamp)) }) != nil {
			return
		}
	}
	next := c.tokensDue()
	if due(next) {
		// A token could not be replaced, and push is what reports the cause.
		a.pusher.Wake()
		next = time.Now().Add(pushRetry)
	}
	a.rotator.WakeAt(next)
}

// tokensDue is when the first token needs replacing, or zero.
func (c *connection) tokensDue() (first time.Time) {
	c.stampsMu.Lock()
	defer c.stampsMu.Unlock()
	for _, stamp := range c.stamps {
		if at := sources.TokensDue(stamp); !at.IsZero() && (first.IsZero() || at.Before(first)) {
			first = at
		}
	}
	return first
}

func (c *connection) stamp(volume string) string {
	c.stampsMu.Lock()
	defer c.stampsMu.Unlock()
	return c.stamps[volume]
}

// sendVolumes sends each volume that is out of date and whose stamp is chosen, in a message of its own.
// An error means that the connection is of no more use.
func (t *transfer) sendVolumes(chosen func(stamp string) bool) error {
	if err := t.permit.acquire(t.ctx, t.small); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(t.ctx, sourcesTimeout)
	defer cancel()
	var drafts []sources.Draft
	drafts, t.problem = t.pool.cfg.Sources.Volumes(ctx, t.newestLink())
	for _, draft := range drafts {
		if !chosen(t.to.stamp(draft.Name)) {
			continue
		}
		from := t.small
		if draft.Size > smallVolume {
			from = t.large
		}
		if err := t.permit.acquire(t.ctx, from); err != nil {
			return err
		}
		if err := t.sendDraft(draft, chosen); err != nil {
			return err
		}
	}
	return nil
}

func (t *transfer) sendDraft(draft sources.Draft, chosen func(stamp string) bool) error {
	t.to.stampsMu.Lock()
	defer t.to.stampsMu.Unlock()
	if !chosen(t.to.stamps[draft.Name]) {
		// While this draft waited for a permit, another transfer sent a newer one.
		return nil
	}
	ctx, cancel := context.WithTimeout(t.ctx, sourcesTimeout)
	defer cancel()
	t.permit.willDigest(draft.Size)
	volume, problem := draft.Finish(ctx, t.to.stamps[draft.Name])
	if t.problem = cmp.Or(t.problem, problem); volume == nil {
		return nil
	}
	t.noteGiven("volume "+volume.Name, volume.Secrets())
	err := t.sendVolume(t.to, &t.permit, *volume)
	if errors.Is(err, channel.ErrTooLarge) {
		t.problem = cmp.Or(t.problem, &task.Problem{Reason: task.ReasonMountError, Message: fmt.Sprintf(
			"MountVolume.SetUp failed for volume %q : %v; mount fewer or smaller files", volume.Name, err)})
		return nil
	} else if err != nil {
		return err
	}
	if t.to.stamps[volume.Name] = volume.Stamp; !sources.TokensDue(volume.Stamp).IsZero() {
		t.rotator.Wake()
	}
	return nil
}

func (t *transfer) sendPod() error {
	if err := t.permit.acquire(t.ctx, t.small); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(t.ctx, sourcesTimeout)
	defer cancel()
	noServices, problem := t.whyNoServices(ctx, t.to)
	if t.problem = problem; problem != nil {
		return nil
	}
	pod, secrets, problem := t.pool.cfg.Sources.Pod(ctx, t.newestLink(), t.to.revision >= channel.RevisionServices && noServices == "")
	if problem == nil {
		problem = tooOld(t.to.revision, t.newestLink().Model, pod)
	}
	if problem == nil && pod.Network != nil && pod.Network.Cluster != nil {
		if t.beginServices(t.to); !t.sendDiscovery(t.to) {
			problem = servicesUnread()
		}
	}
	// The pod may have begun to end while its volumes were sent.
	if t.problem = problem; problem != nil || !t.newestLink().KillAt.IsZero() {
		return nil
	}
	t.noteGiven("environment", secrets)
	err := t.send(t.to, channel.ToAgent{Pod: pod})
	if errors.Is(err, channel.ErrTooLarge) {
		t.problem = &task.Problem{Reason: task.ReasonConfigError, Message: fmt.Sprintf("the containers' environments and arguments: %v; move large values into files", err)}
		return nil
	} else if err != nil {
		return err
	}
	t.to.hasPod = true
	t.started.Store(true)
	t.warnOfOldLauncher(t.to.revision, pod)
	t.warnOfNoServices(noServices)
	return nil
}

// reportProblem puts a problem in the status of a pod that waits for it. A running
// pod keeps the files that it has, as on any node, and gets an Event.
func (a *agent) reportProblem(c *connection, problem *task.Problem) {
	if problem == nil {
		problem = &task.Problem{}
	}
	// An empty problem clears the one that the pod waited for.
	if !c.hasPod || problem.Message == "" {
		a.changeReport(func(r *intent.Report) {
			if a.connection == c {
				r.Problem = *problem
			}
		})
	} else if problem.Message != c.warning && a.ctx.Err() == nil {
		if !a.limits.problems.Allow() {
			return
		}
		a.recordEvent(channel.Event{Warning: true, Reason: "FailedMount", Message: problem.Message})
	}
	c.warning = problem.Message
}
