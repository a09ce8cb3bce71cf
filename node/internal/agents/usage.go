package agents

import (
	"k8s.io/apimachinery/pkg/types"

	"github.com/fargate-kubelet/fargate-kubelet/node/internal/kubeletapi/stats"
)

// Usage returns the last sample on a pod's link, or nil.
func (ls *Links) Usage(uid types.UID) *stats.Sample {
	if l := ls.find(uid); l != nil {
		return l.usage.Load()
	}
	return nil
}

// Meter has counted every link's samples.
func (ls *Links) Meter() *stats.Meter { return &ls.meter }
