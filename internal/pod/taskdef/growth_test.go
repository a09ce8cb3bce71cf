package taskdef

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
	"github.com/fargate-kubelet/fargate-kubelet/internal/pod/payload"
	"github.com/fargate-kubelet/fargate-kubelet/internal/pod/podenv"
)

// BenchmarkGrowth does all that the node does with a wrapped pod's spec, at a usual size along
// one dimension, and at 10 and 100 times that. Each step should cost at most ten times more.
func BenchmarkGrowth(b *testing.B) {
	app := func(fields string) string { return inContainer("name: a, image: x, command: [a], " + fields) }
	volume := func(source, mounts string) string {
		return "volumes: [{name: v, " + source + "}], " + app("env: [{name: A, value: a}], volumeMounts: [{name: v, mountPath: /v}, "+mounts+"]")
	}
	for _, d := range []struct {
		name  string
		usual int
		spec  func(n int) string
	}{
		{"subPaths", 15, func(n int) string {
			return volume("emptyDir: {}", numbered(n, "{name: v, mountPath: /#, subPath: s#, readOnly: true}"))
		}},
		{"subPathExprs", 15, func(n int) string {
			return volume("emptyDir: {}", numbered(n, "{name: v, mountPath: /#, subPathExpr: $(A)#}"))
		}},
		{"separateSubPaths", 15, func(n int) string {
			return "volumes: [{name: v, emptyDir: {}}], " + app("volumeMounts: ["+numbered(n, "{name: v, mountPath: /#, subPath: s#}")+"]")
		}},
		{"nestedMounts", 10, func(n int) string { return volume("emptyDir: {}", numbered(n, "{name: v, mountPath: /v/#}")) }},
		{"volumes", 10, func(n int) string {
			return "securityContext: {fsGroup: 1}, volumes: [" + numbered(n, "{name: v#, configMap: {name: big}}") + "], " + app("volumeMounts: ["+numbered(n, "{name: v#, mountPath: /#}")+"]")
		}},
		{"items", 20, func(n int) string {
			return volume("configMap: {name: big, items: ["+numbered(n, "{key: k, path: p#}")+"]}", "")
		}},
		{"downwardItems", 10, func(n int) string {
			return volume("downwardAPI: {items: ["+numbered(n, "{path: p#, fieldRef: {fieldPath: metadata.annotations}}")+"]}", "")
		}},
		{"tokens", 1, func(n int) string {
			return volume("projected: {sources: ["+numbered(n, "{serviceAccountToken: {path: p#, audience: a#}}")+"]}", "")
		}},
		{"containers", 3, func(n int) string { return "containers: [" + numbered(n, "{name: c#, image: x, command: [a]}") + "]" }},
		{"env", 50, func(n int) string {
			return app("env: [" + numbered(n, "{name: E#, valueFrom: {secretKeyRef: {name: big, key: small}}}") + "]")
		}},
		{"envFrom", 4, func(n int) string {
			return app("envFrom: [" + numbered(n, "{secretRef: {name: s#, optional: true}}") + "]")
		}},
		{"ports", 10, func(n int) string { return app("ports: [" + numbered(n, "{containerPort: 2#}") + "]") }},
	} {
		for _, n := range []int{d.usual, 10 * d.usual, 100 * d.usual} {
			b.Run(fmt.Sprint(d.name, "/", n), func(b *testing.B) {
				large := strings.Repeat("x", 10_000)
				pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "p", Annotations: map[string]string{"a": large}}}
				if err := yaml.UnmarshalStrict([]byte("{"+d.spec(n)+"}"), &pod.Spec); err != nil {
					b.Fatal(err)
				}
				sources := payload.Sources{Sources: podenv.Sources{
					Pod: pod,
					Objects: podmodel.Objects{
						ConfigMaps: map[string]*corev1.ConfigMap{"big": {Data: map[string]string{"k": large}}},
						Secrets:    map[string]*corev1.Secret{"big": {Data: map[string][]byte{"k": []byte(large), "small": {'x'}}}},
					},
					Addresses: []string{"10.0.0.1"},
				}}
				b.ReportAllocs()
				before := cpuTime(b)
				for b.Loop() {
					// Parse refuses some of the largest pods, whose payloads are still made here.
					verdict := podmodel.Parse(pod, wrapping)
					if verdict.Problem == nil {
						Build(verdict.Model, Input{Pod: pod}, wrapping)
					}
					if _, err := payload.Pod(verdict.Model, sources); err != nil {
						b.Fatal(err)
					}
					if _, err := payload.Files(verdict.Model, sources); err != nil {
						b.Fatal(err)
					}
				}
				b.ReportMetric(float64(cpuTime(b)-before)/float64(b.N), "cpu-ns/op")
			})
		}
	}
}

// cpuTime is in nanoseconds. Unlike the clock, it holds steady on a busy machine.
func cpuTime(b *testing.B) int64 {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		b.Fatal(err)
	}
	return usage.Utime.Nano() + usage.Stime.Nano()
}
