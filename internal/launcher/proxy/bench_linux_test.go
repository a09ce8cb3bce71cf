package proxy

import (
	"io"
	"net"
	"net/netip"
	"runtime"
	"testing"
	"time"
)

// beside runs a step directly and through a Service by turns, so that both meet the same load, and returns the mean time of each.
func beside(b *testing.B, target netip.AddrPort, prepare func(netip.AddrPort) (step func())) (direct, proxied float64) {
	steps := []func(){prepare(target), prepare(serve(b, newProxy(b), serviceOf(tcpPort, target)))}
	var spent [2]time.Duration
	for b.Loop() {
		for i, step := range steps {
			began := time.Now()
			step()
			spent[i] += time.Since(began)
		}
	}
	b.ReportMetric(0, "ns/op")
	return spent[0].Seconds() / float64(b.N), spent[1].Seconds() / float64(b.N)
}

// BenchmarkThroughput has a target of half of direct.
func BenchmarkThroughput(b *testing.B) {
	const chunk, total = 128 << 10, 64 << 20
	sink := backend(b, func(conn *net.TCPConn) {
		for buffer := make([]byte, chunk); ; {
			for range total / chunk {
				if _, err := io.ReadFull(conn, buffer); err != nil {
					return
				}
			}
			_, _ = conn.Write(buffer[:1])
		}
	})
	direct, proxied := beside(b, sink, func(address netip.AddrPort) func() {
		conn, data := connect(b, "tcp", address), make([]byte, chunk)
		return func() {
			for range total / chunk {
				_, _ = conn.Write(data)
			}
			hear(b, conn, 1)
		}
	})
	b.ReportMetric(total/direct/1e6, "direct-MB/s")
	b.ReportMetric(total/proxied/1e6, "service-MB/s")
	b.ReportMetric(direct/proxied, "of-direct")
}

// BenchmarkRequest has a target of 0.2 ms added.
func BenchmarkRequest(b *testing.B) {
	request := string(make([]byte, 200))
	direct, proxied := beside(b, backend(b, echo), func(address netip.AddrPort) func() {
		conn := connect(b, "tcp", address)
		return func() {
			say(b, conn, request)
			hear(b, conn, len(request))
		}
	})
	b.ReportMetric(direct*1e3, "direct-ms")
	b.ReportMetric((proxied-direct)*1e3, "added-ms")
}

// BenchmarkIdleConnection also counts the two sockets that the benchmark itself holds for each.
func BenchmarkIdleConnection(b *testing.B) {
	const count = 500
	used := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc + stats.StackInuse)
	}
	var most float64
	for b.Loop() {
		p, before := newProxy(b), used()
		var conns []net.Conn
		for range count {
			client, server := pair(b, p)
			say(b, client, "x")
			hear(b, server, 1)
			conns = append(conns, client, server)
		}
		most = max(most, used()-before)
		for _, conn := range conns {
			_ = conn.Close()
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(most/count/1024, "KiB/connection")
}
