package node

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/fargate-kubelet/fargate-kubelet/node/internal/kubeletapi/stats"
)

// usage is the source of resource metrics. A node without a launcher has no samples.
func (t *tasks) usage(cfg Config) stats.Source {
	source := stats.Source{
		NodeName: cfg.Name, Since: time.Now(), Pods: cfg.Syncer.Pods,
		Meter: &stats.Meter{}, Sample: func(types.UID) *stats.Sample { return nil },
	}
	if t.links != nil {
		source.Meter, source.Sample = t.links.Meter(), t.links.Usage
	}
	return source
}
