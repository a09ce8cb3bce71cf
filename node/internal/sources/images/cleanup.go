package images

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"

	"github.com/fargate-kubelet/fargate-kubelet/infra"
	"github.com/fargate-kubelet/fargate-kubelet/node/internal/retention"
)

// Run removes this node's secrets once they have been unused for the retention, until ctx ends.
// After a restart the retention begins anew.
func (p *PullSecrets) Run(ctx context.Context) error {
	retention.Run(ctx, p.cfg.Retention, func() {
		if err := p.cleanUp(ctx); err != nil && ctx.Err() == nil {
			level := slog.LevelDebug
			if p.everStored.Load() {
				level = slog.LevelWarn
			}
			p.cfg.Log.Log(ctx, level, "cannot clean up pull secrets; trying again later", "error", err)
		}
	})
	return nil
}

// cleanUp lists AWS before the pods, so that a new pod's secret cannot look unused.
func (p *PullSecrets) cleanUp(ctx context.Context) error {
	listed, err := p.cfg.Secrets.List(ctx, p.prefix)
	if err != nil || len(listed) == 0 {
		return err
	}
	p.everStored.Store(true)
	used, complete := p.cfg.InUse(ctx)
	usedARNs := map[string]bool{}
	for name, arn := range listed {
		usedARNs[arn] = used[name] || used[arn]
	}
	expired := p.usage.Expired(slices.Collect(maps.Values(listed)), usedARNs, p.cfg.Retention)
	var refused error
	for name, arn := range listed {
		if !complete || !expired[arn] || !p.usage.Retire(arn) {
			continue
		}
		switch err := p.cfg.Secrets.Delete(ctx, arn); {
		case err == nil:
			p.cfg.Log.InfoContext(ctx, "deleted an unused pull secret", "secret", name)
		case infra.Permanent(err):
			p.usage.Restore(arn)
			refused = err
		default:
			return errors.Join(refused, err)
		}
	}
	return refused
}
