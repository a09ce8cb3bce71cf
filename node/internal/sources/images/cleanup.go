package images

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/infra"
	"github.com/fargate-kubelet/fargate-kubelet/internal/pause"
)

const (
	passesPerRetention = 4
	maxPassGap         = 15 * time.Minute
)

// Run removes this node's secrets once they have been unused for the retention, until ctx ends.
// After a restart the retention begins anew.
func (p *PullSecrets) Run(ctx context.Context) error {
	if p.cfg.Retention <= 0 {
		<-ctx.Done()
		return nil
	}
	for {
		if pause.For(ctx, min(p.cfg.Retention/passesPerRetention, maxPassGap)) != nil {
			return nil
		}
		if err := p.cleanUp(ctx); err != nil && ctx.Err() == nil {
			level := slog.LevelDebug
			if p.everStored.Load() {
				level = slog.LevelWarn
			}
			p.cfg.Log.Log(ctx, level, "cannot clean up pull secrets; trying again later", "error", err)
		}
	}
}

// cleanUp lists AWS before the pods, so that a new pod's secret cannot look unused.
func (p *PullSecrets) cleanUp(ctx context.Context) error {
	listed, err := p.cfg.Secrets.List(ctx, p.prefix)
	if err != nil {
		return err
	}
	p.usage.forgetAbsent(listed, p.cfg.Retention)
	if len(listed) == 0 {
		return nil
	}
	p.everStored.Store(true)
	used, complete := p.cfg.InUse(ctx)
	var refused error
	for name, arn := range listed {
		if used[name] || used[arn] {
			p.usage.use(name)
			continue
		}
		if !complete || !p.usage.retire(name, arn, p.cfg.Retention) {
			continue
		}
		switch err := p.cfg.Secrets.Delete(ctx, arn); {
		case err == nil:
			p.cfg.Log.InfoContext(ctx, "deleted an unused pull secret", "secret", name)
		case infra.Permanent(err):
			p.usage.reprieve(name)
			refused = err
		default:
			return errors.Join(refused, err)
		}
	}
	return refused
}
