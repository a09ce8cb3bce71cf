package node

import (
	"net/http"

	"github.com/fargate-kubelet/fargate-kubelet/infra"
	"github.com/fargate-kubelet/fargate-kubelet/node/internal/kubeletapi/logs"
)

func logHandler(cfg Config) http.Handler {
	return logs.New(logs.Config{
		Logs: infra.NewLogs(cfg.AWS), Group: cfg.LogGroup, Cluster: cfg.Cluster, Rate: cfg.LogReadRate,
		Pod: cfg.Syncer.Pod, Report: cfg.Syncer.LastReport, Log: cfg.Log,
	})
}
