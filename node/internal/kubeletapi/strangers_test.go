package kubeletapi

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"runtime"
	"strings"
	"testing"

	"k8s.io/client-go/rest"
	certutil "k8s.io/client-go/util/cert"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/controlplane/controlplanetest"
)

func (c cluster) testUnfinishedRequests(t *testing.T) {
	address := c.lead(t.Context(), t, must(New(c.config("crowded"))), func(w http.ResponseWriter, req *http.Request) {
		_, _ = fmt.Fprintln(w, len(req.URL.RawQuery))
	})
	c.allow(t, "system:serviceaccount:kube-system:crowded", "*", "proxy", "crowded")
	token := c.token(t, "crowded")
	secure := &tls.Config{RootCAs: must(certutil.NewPool(c.CAFile())), NextProtos: []string{"h2", "http/1.1"}}
	dial := func() *tls.Conn {
		conn := must(tls.Dial("tcp", strings.TrimPrefix(address, "https://"), secure))
		t.Cleanup(func() { _ = conn.Close() })
		return conn
	}
	known := dial()
	if protocol := known.ConnectionState().NegotiatedProtocol; protocol != "http/1.1" {
		t.Errorf("the server speaks %s, on which one connection can hold many calls", protocol)
	}
	replies := bufio.NewReader(known)
	call := func() {
		t.Helper()
		must(fmt.Fprintf(known, "GET /pods HTTP/1.1\r\nHost: node\r\nAuthorization: Bearer %s\r\n\r\n", token.BearerToken))
		response, err := http.ReadResponse(replies, nil)
		if err != nil {
			t.Fatal(err)
		}
		must(io.ReadAll(response.Body))
		if _ = response.Body.Close(); response.StatusCode != http.StatusOK {
			t.Errorf("a known caller got %s", response.Status)
		}
	}
	call()

	// Whichever of these is still held gets an answer once it is finished.
	const size, callers = 1_000_000, 10
	var held int
	var conns []*tls.Conn
	for range callers {
		conn := dial()
		_, _ = io.WriteString(conn, "GET /pods HTTP/1.1\r\nHost: node\r\nFiller: "+strings.Repeat("x", size))
		conns = append(conns, conn)
	}
	for name, credentials := range map[string]*rest.Config{"a token": token, "a certificate": c.RESTConfig()} {
		eventually(t, "a long command from "+name, func() bool {
			return status(t, c.caller(credentials), "POST", address+"/exec/a/b/c?command="+strings.Repeat("x", size)) == http.StatusOK
		})
	}
	call()
	for _, conn := range conns {
		_, _ = io.WriteString(conn, "\r\n\r\n")
		if line, _ := bufio.NewReader(conn).ReadString('\n'); strings.Contains(line, "401") {
			held++
		}
	}
	if held*size > strangerBudget {
		t.Errorf("%d unfinished requests of %d bytes were held", held, size)
	}

	for size, want := range map[int]int{maxCredentialBytes / 2: http.StatusUnauthorized, maxCredentialBytes: http.StatusRequestHeaderFieldsTooLarge} {
		if got := status(t, c.caller(&rest.Config{BearerToken: strings.Repeat("x", size)}), "GET", address+"/pods"); got != want {
			t.Errorf("a token of %d bytes gave %d, want %d", size, got, want)
		}
	}
}

// BenchmarkUnfinishedRequests reports the most memory that is in use, the callers' included, while they stall in their headers.
func BenchmarkUnfinishedRequests(b *testing.B) {
	c := cluster{controlplanetest.APIServer(b)}
	cfg := Config{Kube: c.RESTConfig(), Log: slog.New(slog.DiscardHandler), NodeName: "bench", IP: loopback, ReportExpiry: func(float64) {}}
	cfg.CertFile, cfg.KeyFile = c.KubeletKeyPair()
	secure := &tls.Config{RootCAs: must(certutil.NewPool(c.CAFile())), ServerName: loopback.String()}
	var short strings.Builder
	for i := 0; short.Len() < 1_000_000; i++ {
		fmt.Fprintf(&short, "%x:\n", i)
	}
	inUse := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc+stats.StackInuse) / (1 << 20)
	}
	for name, headers := range map[string]string{"one long header": "Filler: " + strings.Repeat("x", 1_000_000), "many short headers": short.String()} {
		for _, callers := range []int{10, 100} {
			b.Run(fmt.Sprint(name, "/", callers), func(b *testing.B) {
				ctx, cancel := context.WithCancel(b.Context())
				defer cancel()
				listener := must(net.Listen("tcp", "127.0.0.1:0"))
				go func() { _ = must(New(cfg)).Serve(ctx, listener) }()
				before, peak := inUse(), 0.0
				for b.Loop() {
					for i := range callers {
						raw := must(net.Dial("tcp", listener.Addr().String()))
						context.AfterFunc(ctx, func() { _ = raw.Close() })
						_, _ = io.WriteString(tls.Client(raw, secure), "GET /pods HTTP/1.1\r\nHost: node\r\n"+headers)
						if i%10 == 9 {
							peak = max(peak, inUse()-before)
						}
					}
				}
				b.ReportMetric(peak, "MiB")
			})
		}
	}
}
