package streams

import (
	"runtime"
	"testing"

	frames "github.com/moby/spdystream/spdy"
	corev1 "k8s.io/api/core/v1"
)

func liveHeapMiB() float64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc) / (1 << 20)
}

func BenchmarkOpenCalls(b *testing.B) {
	const calls = 100
	for _, c := range []struct{ name, path, protocol, stream string }{
		{"exec", "/exec/ns/box/app?command=x&output=1", spdyV4, corev1.StreamTypeStdout},
		{"port-forward", "/portForward/ns/box", "portforward.k8s.io", corev1.StreamTypeData},
	} {
		b.Run(c.name, func(b *testing.B) {
			n := startNode(b)
			before := liveHeapMiB()
			for range calls {
				client, err := frames.NewFramer(n.upgrade(c.path, c.protocol), nil)
				must(b, err)
				must(b, client.WriteFrame(opening(1, corev1.StreamTypeError, "80", 0)))
				must(b, client.WriteFrame(opening(3, c.stream, "80", 0)))
				n.launcher()
			}
			b.ReportMetric((liveHeapMiB()-before)/calls, "MiB/call")
			b.ReportMetric(0, "ns/op")
		})
	}
}
