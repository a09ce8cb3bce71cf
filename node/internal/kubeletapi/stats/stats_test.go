package stats

import (
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/common/expfmt"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
	"github.com/fargate-kubelet/fargate-kubelet/node/internal/agents/usage"
)

type fixture struct {
	Source
	pods    []*corev1.Pod
	samples map[types.UID]*usage.Sample
}

func newFixture() *fixture {
	f := &fixture{samples: map[types.UID]*usage.Sample{}}
	f.Source = Source{Meter: &usage.Meter{}, Pods: func() []*corev1.Pod { return f.pods }, Sample: func(uid types.UID) *usage.Sample { return f.samples[uid] }}
	return f
}

func (f *fixture) addPod(name string, running ...string) {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name, UID: types.UID(name)}}
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "waiting"}}
	for _, c := range running {
		state := corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.Unix(5, 0)}}
		pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, corev1.ContainerStatus{Name: c, State: state})
	}
	f.pods = append(f.pods, pod)
}

func (f *fixture) take(pod string, now time.Time, containers ...channel.ContainerUsage) {
	f.samples[types.UID(pod)] = f.Meter.Take(f.samples[types.UID(pod)], &channel.Usage{Containers: containers}, now)
}

// used is a container that started at second 1000, and has a working set of 100 bytes.
func used(name string, at int64, cpuSeconds uint64) channel.ContainerUsage {
	return channel.ContainerUsage{Name: name, At: time.Unix(at, 0), StartedAt: time.Unix(1000, 0), CPU: cpuSeconds * 1e9, Memory: 150, WorkingSet: 100}
}

func TestResource(t *testing.T) {
	type sample = []channel.ContainerUsage
	noStart, absurd := used("app", 1010, 2), used("app", 1010, 2)
	noStart.StartedAt, absurd.WorkingSet = time.Time{}, math.MaxUint64
	nodeOnly := func(cpu, memory, at int) string {
		return fmt.Sprintf("node_cpu_usage_seconds_total %d %d000\nnode_memory_working_set_bytes %d %[2]d000\n", cpu, at, memory)
	}
	whole := func(at, start, cpu, podCPU, nodeCPU, podMemory int) string {
		return fmt.Sprintf(`container_cpu_usage_seconds_total{container="app",namespace="ns",pod="p"} %[3]d %[1]d000
container_memory_working_set_bytes{container="app",namespace="ns",pod="p"} 100 %[1]d000
container_start_time_seconds{container="app",namespace="ns",pod="p"} %[2]d %[1]d000
%[6]spod_cpu_usage_seconds_total{namespace="ns",pod="p"} %[4]d %[1]d000
pod_memory_working_set_bytes{namespace="ns",pod="p"} %[5]d %[1]d000
`, at, start, cpu, podCPU, podMemory, nodeOnly(nodeCPU, podMemory, at))
	}
	for name, c := range map[string]struct {
		samples []sample
		now     int64
		gone    bool
		want    string
	}{
		"plain pod": {now: 1010, want: nodeOnly(0, 0, 1010)},
		"injected and waiting containers count only in totals": {
			samples: []sample{{used("app", 1010, 2), used(task.AgentContainer, 1010, 1), used("waiting", 1010, 1)}}, now: 1012, want: whole(1010, 1000, 2, 4, 4, 300),
		},
		"a running container is missing": {samples: []sample{{used("app", 1010, 2)}, {used("waiting", 1020, 1)}}, now: 1020, want: nodeOnly(3, 100, 1020)},
		"and comes back": {
			samples: []sample{{used("app", 1010, 2)}, {used("waiting", 1020, 1)}, {used("app", 1030, 5)}}, now: 1030, want: whole(1030, 1000, 5, 6, 6, 100),
		},
		"stale":                {samples: []sample{{used("app", 1010, 2)}}, now: 1056, want: nodeOnly(2, 0, 1056)},
		"the pod has left":     {samples: []sample{{used("app", 1010, 2)}}, now: 1011, gone: true, want: nodeOnly(2, 0, 1010)},
		"a counter falls":      {samples: []sample{{used("app", 1010, 5)}, {used("app", 1020, 4)}}, now: 1020, want: whole(1020, 1000, 5, 5, 5, 100)},
		"an old task is found": {samples: []sample{{used("app", 9000, 700)}, {used("app", 9010, 703)}}, now: 9010, want: whole(9010, 1000, 703, 703, 3, 100)},
		"no start time":        {samples: []sample{{noStart}}, now: 1010, want: whole(1010, 5, 2, 2, 0, 100)},
		"listed twice":         {samples: []sample{{used("app", 1010, 2), used("app", 1010, 9)}}, now: 1010, want: whole(1010, 1000, 2, 2, 2, 100)},
		"impossible memory":    {samples: []sample{{absurd}}, now: 1010, want: nodeOnly(0, 0, 1010)},
		"impossible CPU in two containers": {
			samples: []sample{{used("app", 1010, 0), used("waiting", 1010, 0)}, {used("app", 1020, 600), used("waiting", 1020, 600)}}, now: 1020, want: whole(1020, 1000, 600, 1200, 640, 200),
		},
		"impossible CPU": {samples: []sample{{used("app", 1010, 9999)}}, now: 1010, want: whole(1010, 1000, 9999, 9999, 640, 100)},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture()
			if !c.gone {
				f.addPod("p", "app")
			}
			for _, s := range c.samples {
				f.take("p", s[0].At, s...)
			}
			var text strings.Builder
			for _, family := range resourceMetrics(f.summary(time.Unix(c.now, 0))) {
				if _, err := expfmt.MetricFamilyToText(&text, family); err != nil {
					t.Fatal(err)
				}
			}
			var got strings.Builder
			for line := range strings.Lines(text.String()) {
				if line[0] != '#' {
					got.WriteString(line)
				}
			}
			if got.String() != c.want {
				t.Errorf("got\n%swant\n%s", &got, c.want)
			}
		})
	}
}

func TestRateNeedsTwoReadingsAndOutlastsARepeat(t *testing.T) {
	f := newFixture()
	f.addPod("p", "app")
	for i, c := range []channel.ContainerUsage{used("app", 1010, 2), used("app", 1020, 7), used("app", 1020, 7)} {
		f.take("p", c.At, c)
		rate := f.summary(c.At).Pods[0].Containers[0].CPU.UsageNanoCores
		if (rate == nil) != (i == 0) || rate != nil && *rate != 5e8 {
			t.Errorf("reading %d has the wrong rate", i)
		}
	}
}

func BenchmarkScrapeOf5000Pods(b *testing.B) {
	f := newFixture()
	for i := range 5000 {
		f.addPod(fmt.Sprintf("web-5d8f7c6b9-%05d", i*7919%5000), "app", "proxy")
	}
	for name, serve := range map[string]http.HandlerFunc{"resource": f.ServeResource, "summary": f.ServeSummary} {
		b.Run(name, func(b *testing.B) {
			for _, pod := range f.pods {
				f.take(pod.Name, time.Now().Add(time.Hour), used("app", 1010, 2), used("proxy", 1010, 1), used(task.AgentContainer, 1010, 1))
			}
			b.ReportAllocs()
			var size int
			for b.Loop() {
				w := httptest.NewRecorder()
				serve(w, httptest.NewRequestWithContext(b.Context(), http.MethodGet, "/", nil))
				size = w.Body.Len()
			}
			b.ReportMetric(float64(size), "body-bytes")
		})
	}
}
