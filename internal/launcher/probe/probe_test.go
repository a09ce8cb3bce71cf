package probe

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

func serve(w http.ResponseWriter, r *http.Request) {
	switch r.URL.Path {
	case "/plain":
		if r.UserAgent() != "kube-probe/"+kubeletVersion || r.Header.Get("Accept") != "*/*" || r.URL.RawQuery != "a=b" {
			w.WriteHeader(http.StatusBadRequest)
		}
	case "/custom":
		if r.Host != "app.test" || r.UserAgent() != "mine" || r.Header["Accept"] != nil {
			w.WriteHeader(http.StatusBadRequest)
		}
	case "/redirect":
		http.Redirect(w, r, r.URL.RawQuery, http.StatusFound)
	case "/grpc.health.v1.Health/Check":
		body, _ := io.ReadAll(r.Body)
		answer, known := map[string]string{"\x00\x00\x00\x00\x00": "\x01", "\x00\x00\x00\x00\x06\x0a\x04down": "\x02"}[string(body)]
		if !known || r.ProtoMajor != 2 {
			w.Header().Set("Grpc-Status", "5")
			return
		}
		w.Header().Set("Trailer", "Grpc-Status")
		_, _ = io.WriteString(w, "\x00\x00\x00\x00\x02\x08"+answer)
		w.Header().Set("Grpc-Status", "0")
	default:
		w.WriteHeader(http.StatusServiceUnavailable)
	}
}

func TestProbe(t *testing.T) {
	plain, secure := httptest.NewUnstartedServer(http.HandlerFunc(serve)), httptest.NewTLSServer(http.HandlerFunc(serve))
	defer secure.Close()
	plain.Config.Protocols = new(http.Protocols)
	plain.Config.Protocols.SetHTTP1(true)
	plain.Config.Protocols.SetUnencryptedHTTP2(true)
	plain.Start()
	defer plain.Close()
	at := func(s *httptest.Server) channel.Endpoint {
		return channel.Endpoint{Port: int32(s.Listener.Addr().(*net.TCPAddr).Port)}
	}
	get := func(path string, headers ...[2]string) channel.Action {
		return channel.Action{HTTP: &channel.HTTPAction{Endpoint: at(plain), Path: path, Headers: headers}}
	}
	grpc := func(service string) channel.Action {
		return channel.Action{GRPC: &channel.GRPCAction{Endpoint: at(plain), Service: service}}
	}
	runner := Runner{Address: "127.0.0.1", Exec: func(_ context.Context, argv []string) (int, string, error) {
		return 0, "", map[string]error{"slow": context.DeadlineExceeded, "absent": errors.New("not found")}[argv[0]]
	}}
	for name, test := range map[string]struct {
		action channel.Action
		want   Result
	}{
		"default headers": {get("plain?a=b"), Result{}},
		"own headers":     {get("/custom", [2]string{"host", "app.test"}, [2]string{"user-agent", "mine"}, [2]string{"Accept", ""}), Result{}},
		"local redirect":  {get("/redirect?/down"), Result{Failure, "statuscode: 503"}},
		"other host":      {get("/redirect?http://localhost:0/"), Result{Warning, `Probe terminated redirects, Response body: <a href="http://localhost:0/">Found</a>.`}},
		"long redirect":   {get("/redirect?http://localhost:0/" + strings.Repeat("x", maxBody)), Result{Warning, "Response body: (not shown"}},
		"https":           {channel.Action{HTTP: &channel.HTTPAction{Endpoint: at(secure), TLS: true, Path: "/plain?a=b"}}, Result{}},
		"tcp":             {channel.Action{TCP: new(at(plain))}, Result{}},
		"tcp closed":      {channel.Action{TCP: &channel.Endpoint{}}, Result{Failure, "dial tcp"}},
		"grpc":            {grpc(""), Result{}},
		"grpc down":       {grpc("down"), Result{Failure, "NOT_SERVING"}},
		"grpc unknown":    {grpc("other"), Result{Failure, "code 5"}},
		"exec timeout":    {channel.Action{Exec: []string{"slow"}}, Result{Failure, `command timed out: "slow" timed out after 1m0s`}},
		"exec absent":     {channel.Action{Exec: []string{"absent"}}, Result{Unknown, "not found"}},
	} {
		if got := runner.Probe(t.Context(), test.action, time.Minute); got.Outcome != test.want.Outcome || !strings.Contains(got.Message, test.want.Message) {
			t.Errorf("%s: got %+v, want %+v", name, got, test.want)
		}
	}
}

func TestThresholdsCountResultsInARow(t *testing.T) {
	var run streak
	for i, step := range []struct {
		outcome        Outcome
		passed, failed bool
	}{{outcome: Success}, {outcome: Failure}, {outcome: Success}, {outcome: Warning, passed: true}, {outcome: Failure}, {outcome: Unknown}, {outcome: Failure, failed: true}} {
		if got := run.add(Result{Outcome: step.outcome}, channel.Probe{Successes: 2, Failures: 2}); got.Passed != step.passed || got.Failed != step.failed {
			t.Errorf("step %d gave %+v", i, got)
		}
	}
}

func TestAnHTTPSHookFallsBackWithoutItsLogin(t *testing.T) {
	headers := make(chan http.Header, 1)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { headers <- r.Header }))
	defer server.Close()
	var reasons []string
	runner := Runner{Address: "127.0.0.1", Warn: func(reason, _ string) { reasons = append(reasons, reason) }}
	action := channel.Action{HTTP: &channel.HTTPAction{
		Endpoint: channel.Endpoint{Port: int32(server.Listener.Addr().(*net.TCPAddr).Port)}, TLS: true,
		Headers: [][2]string{{"authorization", "Bearer x"}, {"X-Kept", "yes"}},
	}}
	if err := runner.Hook(t.Context(), action); err != nil {
		t.Fatal(err)
	}
	if got := <-headers; got.Get("Authorization") != "" || got.Get("X-Kept") != "yes" {
		t.Errorf("the plain request had the headers %v", got)
	}
	if len(reasons) != 1 || reasons[0] != "LifecycleHTTPFallback" {
		t.Errorf("the Events are %v", reasons)
	}
	if result := runner.Probe(t.Context(), action, time.Minute); result.Outcome != Failure {
		t.Errorf("a probe fell back too: %+v", result)
	}
}
