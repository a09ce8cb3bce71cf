package e2e

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	statsapi "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
)

type resourcePoint struct {
	value float64
	at    time.Time
}

// scraper calls the node as metrics-server does: directly, with a service account's token.
func (e *env) scraper() (get func(path string) string) {
	e.t.Helper()
	name := "scraper-" + e.namespace
	e.kubectl("create", "clusterrole", name, "--verb=get", "--resource=nodes/metrics,nodes/stats")
	e.kubectl("create", "clusterrolebinding", name, "--clusterrole="+name, "--serviceaccount="+e.namespace+":default")
	client, err := kubernetes.NewForConfig(&rest.Config{
		Host: "https://" + e.node.KubeletAddress, TLSClientConfig: rest.TLSClientConfig{CAFile: e.Plane.CAFile()},
		BearerToken: strings.TrimSpace(e.kubectl("create", "token", "default")), Timeout: patience,
	})
	must(e.t, err)
	return func(path string) string {
		e.t.Helper()
		body, err := client.RESTClient().Get().RequestURI(path).DoRaw(e.t.Context())
		must(e.t, err)
		return string(body)
	}
}

// parseResources returns each series by its name and labels, and insists on a timestamp.
func (e *env) parseResources(text string) map[string]resourcePoint {
	e.t.Helper()
	points := map[string]resourcePoint{}
	for line := range strings.Lines(text) {
		if strings.HasPrefix(line, "#") {
			continue
		}
		fields := strings.Fields(line)
		if len(fields) != 3 {
			e.t.Fatalf("want a series, a value and a timestamp, got %q", line)
		}
		value, err := strconv.ParseFloat(fields[1], 64)
		must(e.t, err)
		at, err := strconv.ParseInt(fields[2], 10, 64)
		must(e.t, err)
		points[fields[0]] = resourcePoint{value, time.UnixMilli(at)}
	}
	return points
}

// busyPod has a container that holds 64 MiB and works by turns, beside one that does nothing.
const busyPod = `
apiVersion: v1
kind: Pod
metadata: {name: busy}
spec:
  terminationGracePeriodSeconds: 1
  initContainers:
  - {name: first, image: "busybox:1.36", command: ["true"]}
  - {name: idle, image: "busybox:1.36", command: [sleep, "1000"], restartPolicy: Always}
  containers:
  - name: burn
    image: busybox:1.36
    command:
    - sh
    - -c
    - |
      dd if=/dev/zero bs=64M count=1 | sleep 1000 &
      while :; do i=0; while [ $i -lt 30000 ]; do i=$((i+1)); done; sleep 0.2; done
`

func TestResourceMetrics(t *testing.T) {
	e := start(t, options{real: true})
	get := e.scraper()
	e.apply(busyPod)
	pod := e.waitPod("busy", ready)
	series := func(metric, container string) string {
		return fmt.Sprintf(`container_%s{container=%q,namespace=%q,pod="busy"}`, metric, container, e.namespace)
	}
	const cpu, memory, started, nodeCPU, nodeMemory = "cpu_usage_seconds_total", "memory_working_set_bytes", "start_time_seconds", "node_cpu_usage_seconds_total", "node_memory_working_set_bytes"
	scrapeUntil := func(what string, done func(map[string]resourcePoint) bool) (points map[string]resourcePoint) {
		e.eventually(what, func() bool {
			if points = e.parseResources(get("/metrics/resource")); done(points) {
				return true
			}
			time.Sleep(time.Second)
			return false
		})
		return points
	}
	first := scrapeUntil("the memory to show", func(p map[string]resourcePoint) bool { return p[series(memory, "burn")].value >= 64<<20 })
	version := e.pod("busy").ResourceVersion
	second := scrapeUntil("a later sample", func(p map[string]resourcePoint) bool {
		return p[series(cpu, "burn")].at.After(first[series(cpu, "burn")].at)
	})
	if e.pod("busy").ResourceVersion != version {
		t.Error("a sample caused a write to the pod")
	}

	// metrics-server drops a pod or node with a zero, and takes a rate only between two points of one start.
	if len(second) != 2*3+2+2 {
		t.Errorf("want two containers, the pod and the node, got %v", second)
	}
	for name, point := range second {
		if point.value <= 0 || time.Since(point.at).Abs() > 2*time.Minute {
			t.Errorf("%s is %v", name, point)
		}
	}
	cores := map[string]float64{}
	for _, name := range []string{"burn", "idle"} {
		before, after, start := first[series(cpu, name)], second[series(cpu, name)], second[series(started, name)].value
		if start != first[series(started, name)].value || start < float64(pod.CreationTimestamp.Unix()) || !time.UnixMilli(int64(start*1e3)).Before(before.at) {
			t.Errorf("%s started at %f, and was first read at %v", name, start, before.at)
		}
		cores[name] = (after.value - before.value) / after.at.Sub(before.at).Seconds()
	}
	held := second[series(memory, "burn")].value
	t.Logf("cores %v, working set %.1f MiB", cores, held/(1<<20))
	if cores["idle"] < 0 || cores["burn"] <= cores["idle"] || cores["burn"] > 1.1 || held > 128<<20 || second[series(memory, "idle")].value >= 64<<20 {
		t.Errorf("cores %v from %v", cores, second)
	}
	if second[nodeCPU].value <= first[nodeCPU].value || !second[nodeCPU].at.After(first[nodeCPU].at) || second[nodeMemory].value < held {
		t.Errorf("the node went from %v to %v", first, second)
	}

	var summary statsapi.Summary
	text := get("/stats/summary?only_cpu_and_memory=true")
	must(t, json.Unmarshal([]byte(text), &summary))
	if summary.Node.NodeName != e.nodeName || len(summary.Pods) != 1 || summary.Pods[0].PodRef.UID != string(pod.UID) || len(summary.Pods[0].Containers) != 2 {
		t.Fatalf("summary: %s", text)
	}
	if c := summary.Pods[0].Containers[1]; c.Name != "burn" || c.CPU.UsageNanoCores == nil || *c.CPU.UsageNanoCores == 0 || *c.Memory.WorkingSetBytes < 64<<20 {
		t.Errorf("summary: %s", text)
	}

	e.kubectl("delete", "pod", "busy", "--wait=false")
	e.waitGone(pod)
	last := scrapeUntil("only the node", func(p map[string]resourcePoint) bool { return len(p) == 2 })
	if last[nodeCPU].value < second[nodeCPU].value {
		t.Errorf("the node's CPU fell from %v to %v", second[nodeCPU], last[nodeCPU])
	}
}
