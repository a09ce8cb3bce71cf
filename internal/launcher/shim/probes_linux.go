package shim

import (
	"fmt"
	"strings"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/probe"
)

type probeKind string

const (
	startup   probeKind = "Startup"
	readiness probeKind = "Readiness"
	liveness  probeKind = "Liveness"
)

type probeResult struct {
	probe.Evaluation
	kind  probeKind
	grace *int64
}

// watch runs a probe in the background. A startup probe ends once it passes or fails, and a liveness probe once it fails.
func (p *process) watch(kind probeKind, spec *channel.Probe) {
	if spec == nil {
		return
	}
	ctx := p.untilEnding
	if kind == readiness {
		ctx = p.untilExit
	}
	go p.runner.Watch(ctx, *spec, p.startedAt, func(r probe.Evaluation) bool {
		select {
		case p.probeResults <- probeResult{r, kind, spec.GraceSeconds}:
			return kind == readiness || !r.Failed && (kind == liveness || !r.Passed)
		case <-ctx.Done():
			return false
		}
	})
}

func (p *process) takeProbeResult(r probeResult) {
	if r.kind != readiness && (p.ending() || p.stopBegun) {
		return
	}
	switch r.Outcome {
	case probe.Failure:
		p.warn("Unhealthy", "%s probe failed: %s", r.kind, r.Message)
	case probe.Unknown:
		p.warn("Unhealthy", "%s probe errored and resulted in unknown state: %s", r.kind, r.Message)
	case probe.Warning:
		p.warn("ProbeWarning", "%s probe warning: %s", r.kind, r.Message)
	}
	switch {
	case r.kind == readiness:
		if (r.Passed || r.Failed) && p.report.Ready != r.Passed {
			p.setReady(r.Passed)
		}
	case r.Failed:
		why := fmt.Sprintf("Container %s failed %s probe", p.spec.Name, strings.ToLower(string(r.kind)))
		if p.spec.RestartPolicy().OnFailure {
			why += ", will be restarted"
		}
		p.stopAsFailed(why, r.grace)
	case r.Passed && r.kind == startup:
		p.started()
	}
}
