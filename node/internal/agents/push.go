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
	supplyTimeout = time.Minute
	pushRetry     = 10 * time.Second
)

// pass is one walk through a pod's volumes.
type pass struct {
	*link
	s *session
	// small is the lane for drafting and for small volumes, and large for the rest.
	small, large lane
	turn         turn
	// problem is the first that the pass met.
	problem *task.Problem
}

// push sends the agent whatever it lacks.
func (l *link) push() {
	s, want := l.current()
	if s == nil || !want.Released || (!s.hasPod && !want.KillAt.IsZero()) {
		return
	}
	p := &pass{link: l, s: s, small: l.lanes.urgent, large: l.lanes.large}
	if l.started.Load() {
		p.small, p.large = l.lanes.updates, l.lanes.updates
		if !l.agentRedacts.Load() {
			l.noteSecrets()
		}
	}
	defer p.turn.release()
	err := p.sendVolumes(func(string) bool { return true })
	if err == nil && !s.hasPod && p.problem == nil {
		err = p.sendPod()
	}
	if err != nil {
		// The link has ended, or its next connection will begin with a push.
		return
	}
	var again time.Time
	if p.problem != nil {
		again = time.Now().Add(pushRetry)
	}
	l.pushes.wakeAt(again)
	l.tellProblem(s, want, p.problem)
}

// rotate sends the volumes whose tokens are due, even while push waits for its turn.
func (l *link) rotate() {
	s, want := l.current()
	if s == nil {
		return
	}
	due := func(at time.Time) bool { return !at.IsZero() && !time.Now().Before(at) }
	if due(s.tokensDue()) && want.Released {
		p := &pass{link: l, s: s, small: l.lanes.urgent, large: l.lanes.large}
		defer p.turn.release()
		if p.sendVolumes(func(stamp string) bool { return due(sources.TokensDue(stamp)) }) != nil {
			return
		}
	}
	next := s.tokensDue()
	if due(next) {
		// A push will say why.
		l.pushes.wake()
		next = time.Now().Add(pushRetry)
	}
	l.rotations.wakeAt(next)
}

// tokensDue is when the first token needs replacing, or zero.
func (s *session) tokensDue() (first time.Time) {
	s.volumes.Lock()
	defer s.volumes.Unlock()
	for _, stamp := range s.stamps {
		if at := sources.TokensDue(stamp); !at.IsZero() && (first.IsZero() || at.Before(first)) {
			first = at
		}
	}
	return first
}

func (s *session) stamp(volume string) string {
	s.volumes.Lock()
	defer s.volumes.Unlock()
	return s.stamps[volume]
}

// sendVolumes sends, one message each, those that are chosen by their stamp and out of date.
// An error means that the connection is of no more use.
func (p *pass) sendVolumes(chosen func(stamp string) bool) error {
	if err := p.turn.take(p.ctx, p.small); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(p.ctx, supplyTimeout)
	defer cancel()
	var drafts []sources.Draft
	drafts, p.problem = p.cfg.Supply.Volumes(ctx, p.wanted())
	for _, draft := range drafts {
		if !chosen(p.s.stamp(draft.Name)) {
			continue
		}
		in := p.small
		if draft.Size > smallVolume {
			in = p.large
		}
		if err := p.turn.take(p.ctx, in); err != nil {
			return err
		}
		if err := p.sendDraft(draft, chosen); err != nil {
			return err
		}
	}
	return nil
}

func (p *pass) sendDraft(draft sources.Draft, chosen func(stamp string) bool) error {
	p.s.volumes.Lock()
	defer p.s.volumes.Unlock()
	if !chosen(p.s.stamps[draft.Name]) {
		// While this draft waited for its turn, another pass sent a newer one.
		return nil
	}
	ctx, cancel := context.WithTimeout(p.ctx, supplyTimeout)
	defer cancel()
	p.turn.willDigest(draft.Size)
	volume, problem := draft.Finish(ctx, p.s.stamps[draft.Name])
	if p.problem = cmp.Or(p.problem, problem); volume == nil {
		return nil
	}
	p.noteGiven("volume "+volume.Name, volume.Secrets())
	err := p.sendVolume(p.s, &p.turn, *volume)
	if errors.Is(err, channel.ErrTooLarge) {
		p.problem = cmp.Or(p.problem, &task.Problem{Reason: task.ReasonMountError, Message: fmt.Sprintf(
			"MountVolume.SetUp failed for volume %q : %v; mount fewer or smaller files", volume.Name, err)})
		return nil
	} else if err != nil {
		return err
	}
	if p.s.stamps[volume.Name] = volume.Stamp; !sources.TokensDue(volume.Stamp).IsZero() {
		p.rotations.wake()
	}
	return nil
}

func (p *pass) sendPod() error {
	if err := p.turn.take(p.ctx, p.small); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(p.ctx, supplyTimeout)
	defer cancel()
	pod, secrets, problem := p.cfg.Supply.Pod(ctx, p.wanted())
	// The pod may have begun to end while its volumes were sent.
	if p.problem = problem; problem != nil || !p.wanted().KillAt.IsZero() {
		return nil
	}
	p.noteGiven("environment", secrets)
	err := p.send(p.s, channel.ToAgent{Pod: pod})
	if errors.Is(err, channel.ErrTooLarge) {
		p.problem = &task.Problem{Reason: task.ReasonConfigError, Message: fmt.Sprintf("the containers' environments and arguments: %v; move large values into files", err)}
		return nil
	} else if err != nil {
		return err
	}
	p.s.hasPod = true
	p.started.Store(true)
	return nil
}

// tellProblem puts a problem in the status of a pod that waits for it. A running
// pod keeps the files that it has, as on any node, and gets an Event.
func (l *link) tellProblem(s *session, want *intent.Link, problem *task.Problem) {
	if problem == nil {
		problem = &task.Problem{}
	}
	// An empty problem clears the one that the pod waited for.
	if !s.hasPod || problem.Message == "" {
		l.tell(func(r *intent.Report) {
			if l.session == s {
				r.Problem = *problem
			}
		})
	} else if problem.Message != s.warning && l.ctx.Err() == nil {
		if !l.allowance.problems.Allow() {
			return
		}
		l.cfg.Announce(want.Owner.UID, channel.Event{Warning: true, Reason: "FailedMount", Message: problem.Message})
	}
	s.warning = problem.Message
}
