package stats

import (
	"context"
	"net/http"
	"time"

	dto "github.com/prometheus/client_model/go"
	"github.com/virtual-kubelet/virtual-kubelet/node/api"
	statsapi "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
)

// ServeSummary answers /stats/summary.
func (s Source) ServeSummary(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	api.HandlePodStatsSummary(func(context.Context) (*statsapi.Summary, error) { return s.Summary(time.Now()), nil })(w, r)
}

// ServeResource answers /metrics/resource.
func (s Source) ServeResource(w http.ResponseWriter, r *http.Request) {
	api.HandlePodMetricsResource(func(context.Context) ([]*dto.MetricFamily, error) { return Resource(s.Summary(time.Now())), nil })(w, r)
}
