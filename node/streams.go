package node

import "github.com/fargate-kubelet/fargate-kubelet/node/internal/kubeletapi/streams"

// streams serves exec and port-forward. A node without a launcher refuses them, and says why.
func (t *tasks) streams(cfg Config) *streams.Server {
	if t.links == nil {
		return streams.New(cfg.Syncer.Pod, nil, cfg.ExecOrphanTimeout)
	}
	return streams.New(cfg.Syncer.Pod, t.links, cfg.ExecOrphanTimeout)
}
