package infra

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/fargate-kubelet/fargate-kubelet/internal/metrics"
	"github.com/fargate-kubelet/fargate-kubelet/internal/strangers"
)

func TestServe(t *testing.T) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var ready atomic.Bool
	ended := make(chan error, 1)
	go func() {
		ended <- Serve(ctx, listener, metrics.New(), func() error {
			if !ready.Load() {
				return errors.New("caches are filling")
			}
			return nil
		})
	}()
	expect := func(path string, status int, text string) {
		t.Helper()
		req, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+listener.Addr().String()+path, nil)
		resp, err := http.DefaultClient.Do(req)
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = resp.Body.Close() }()
		if body, _ := io.ReadAll(resp.Body); resp.StatusCode != status || !strings.Contains(string(body), text) {
			t.Errorf("%s = %d %q, want %d with %q", path, resp.StatusCode, body, status, text)
		}
	}
	expect("/healthz", 200, "ok")
	expect("/readyz", 503, "caches are filling")
	ready.Store(true)
	expect("/readyz", 200, "ok")
	expect("/metrics", 200, `fargate_kubelet_events_total{outcome="applied"} 0`)

	expect("/debug/pprof/heap", 404, "not found")

	// Callers that stall make room for those that do not.
	var stalled []net.Conn
	for range 2 * serveBudget / strangers.ConnectionCost {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = conn.Close() }()
		stalled = append(stalled, conn)
	}
	http.DefaultClient.CloseIdleConnections()
	expect("/healthz", 200, "ok")
	_, _ = io.WriteString(stalled[0], "GET /healthz HTTP/1.0\r\n\r\n")
	if answer, _ := io.ReadAll(stalled[0]); len(answer) > 0 {
		t.Errorf("the oldest of %d idle connections was kept", len(stalled))
	}

	// A scraper's connection outlasts any number of requests.
	scraper, err := new(net.Dialer).DialContext(ctx, "tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = scraper.Close() }()
	replies := bufio.NewReader(scraper)
	for range 2 * serveBudget / (32 << 10) {
		_, _ = io.WriteString(scraper, "HEAD /healthz HTTP/1.1\r\nHost: node\r\nFiller: "+strings.Repeat("x", 32<<10)+"\r\n\r\n")
		resp, err := http.ReadResponse(replies, &http.Request{Method: http.MethodHead})
		if err != nil {
			t.Fatal(err)
		}
		_ = resp.Body.Close()
	}

	cancel()
	if err := <-ended; err != nil {
		t.Errorf("Serve = %v", err)
	}
	if _, err := listener.Accept(); !errors.Is(err, net.ErrClosed) {
		t.Errorf("the listener is still open: %v", err)
	}
}

func TestServeProfiles(t *testing.T) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	go func() { _ = ServeProfiles(t.Context(), listener) }()
	req, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+listener.Addr().String()+"/debug/pprof/goroutine?debug=1", nil)
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = resp.Body.Close() }()
	if body, _ := io.ReadAll(resp.Body); !strings.Contains(string(body), "TestServeProfiles") {
		t.Errorf("the goroutine profile lacks this test: %d %q", resp.StatusCode, body)
	}
}
