package stats

import (
	"encoding/json"
	"net/http"
	"time"

	"github.com/prometheus/common/expfmt"
)

// ServeSummary answers /stats/summary.
func (s Source) ServeSummary(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(s.summary(time.Now()))
}

// ServeResource answers /metrics/resource.
func (s Source) ServeResource(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "text/plain; version="+expfmt.TextVersion)
	for _, family := range resourceMetrics(s.summary(time.Now())) {
		_, _ = expfmt.MetricFamilyToText(w, family)
	}
}
