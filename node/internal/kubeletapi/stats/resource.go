package stats

import (
	"net/http"
	"slices"
	"time"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	statsapi "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
)

// ServeResource answers /metrics/resource.
func (s Source) ServeResource(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "text/plain; version="+expfmt.TextVersion)
	for _, family := range resourceMetrics(s.summary(time.Now())) {
		_, _ = expfmt.MetricFamilyToText(w, family)
	}
}

// resourceMetrics restates a summary as the kubelet's resource metrics.
func resourceMetrics(summary *statsapi.Summary) []*dto.MetricFamily {
	node, pods, containers := newLevel("node"), newLevel("pod"), newLevel("container")
	starts := family("container_start_time_seconds", "When the container started, in seconds since the Unix epoch.", dto.MetricType_GAUGE)
	node.add(nil, summary.Node.CPU, summary.Node.Memory)
	for i := range summary.Pods {
		pod := &summary.Pods[i]
		namespace, name := label("namespace", pod.PodRef.Namespace), label("pod", pod.PodRef.Name)
		pods.add([]*dto.LabelPair{namespace, name}, pod.CPU, pod.Memory)
		for _, c := range pod.Containers {
			labels := []*dto.LabelPair{label("container", c.Name), namespace, name}
			containers.add(labels, c.CPU, c.Memory)
			starts.Metric = append(starts.Metric, gauge(labels, float64(c.StartTime.UnixMilli())/1e3, c.CPU.Time.Time))
		}
	}
	all := []*dto.MetricFamily{containers.cpu, containers.memory, starts, node.cpu, node.memory, pods.cpu, pods.memory}
	// The text format cannot hold an empty family.
	return slices.DeleteFunc(all, func(f *dto.MetricFamily) bool { return len(f.Metric) == 0 })
}

// level is the two metrics that nodes, pods and containers all have.
type level struct{ cpu, memory *dto.MetricFamily }

func newLevel(of string) level {
	return level{
		cpu:    family(of+"_cpu_usage_seconds_total", "CPU time that the "+of+" has used, in core-seconds.", dto.MetricType_COUNTER),
		memory: family(of+"_memory_working_set_bytes", "The "+of+"'s working set, in bytes.", dto.MetricType_GAUGE),
	}
}

func (l level) add(labels []*dto.LabelPair, cpu *statsapi.CPUStats, memory *statsapi.MemoryStats) {
	l.cpu.Metric = append(l.cpu.Metric, &dto.Metric{
		Label: labels, Counter: &dto.Counter{Value: new(float64(*cpu.UsageCoreNanoSeconds) / 1e9)}, TimestampMs: new(cpu.Time.UnixMilli()),
	})
	l.memory.Metric = append(l.memory.Metric, gauge(labels, float64(*memory.WorkingSetBytes), memory.Time.Time))
}

func family(name, help string, kind dto.MetricType) *dto.MetricFamily {
	return &dto.MetricFamily{Name: &name, Help: &help, Type: &kind}
}

func gauge(labels []*dto.LabelPair, value float64, at time.Time) *dto.Metric {
	return &dto.Metric{Label: labels, Gauge: &dto.Gauge{Value: &value}, TimestampMs: new(at.UnixMilli())}
}

func label(name, value string) *dto.LabelPair { return &dto.LabelPair{Name: &name, Value: &value} }
