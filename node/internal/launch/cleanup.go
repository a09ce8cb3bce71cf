package launch

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/infra"
	"github.com/fargate-kubelet/fargate-kubelet/internal/pause"
	"github.com/fargate-kubelet/fargate-kubelet/internal/pod/taskdef"
)

const (
	passesPerRetention = 4
	maxPassGap         = 15 * time.Minute
)

// CleanUp removes this node's task definitions once they have been unused for
// retention, until ctx ends. inUse gives those of live tasks, and whether all are known.
func (l *Launcher) CleanUp(ctx context.Context, retention time.Duration, inUse func() (map[string]bool, bool)) {
	if retention <= 0 {
		return
	}
	for {
		if pause.For(ctx, min(retention/passesPerRetention, maxPassGap)) != nil {
			return
		}
		err := l.definitions.cleanUp(ctx, taskdef.FamilyPrefix(l.cfg.StartedBy), retention, inUse)
		if err != nil && ctx.Err() == nil {
			l.cfg.Log.WarnContext(ctx, "cannot clean up task definitions; trying again later", "error", err)
		}
	}
}

func (d *definitions) cleanUp(ctx context.Context, prefix string, retention time.Duration, inUse func() (map[string]bool, bool)) error {
	active, err := d.ecs.ListDefinitions(ctx, prefix, false)
	if err != nil {
		return err
	}
	inactive, err := d.ecs.ListDefinitions(ctx, prefix, true)
	if err != nil {
		return err
	}
	live, complete := inUse()
	if !complete {
		return nil
	}
	expired := d.usage.expired(slices.Concat(active, inactive), live, time.Now(), retention)
	kept := func(arn string) bool { return !expired[arn] }
	deregistered, err := d.deregister(ctx, slices.DeleteFunc(active, kept), inUse)
	return errors.Join(err, d.ecs.DeleteDefinitions(ctx, append(deregistered, slices.DeleteFunc(inactive, kept)...)))
}

// deregister stops at the first error, since the next call would meet it too.
func (d *definitions) deregister(ctx context.Context, arns []string, inUse func() (map[string]bool, bool)) (done []string, err error) {
	for _, arn := range arns {
		gone, err := d.ecs.DeregisterDefinition(ctx, arn, func() bool {
			live, complete := inUse()
			return complete && !live[arn] && d.usage.retire(arn)
		})
		if err != nil {
			if infra.Permanent(err) {
				// Or a role that may not deregister would pile up revisions.
				d.usage.reprieve(arn)
			}
			return done, err
		}
		if gone {
			d.log.InfoContext(ctx, "deregistered an unused task definition", "definition", arn)
			done = append(done, arn)
		}
	}
	return done, nil
}
