package infra

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/fargate-kubelet/fargate-kubelet/internal/metrics"
)

// TestMain fails the run if any request is addressed to another host. Loopback
// addresses bypass a proxy, so only such requests arrive at this one.
func TestMain(m *testing.M) {
	var strayed atomic.Bool
	trap := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		strayed.Store(true)
		fmt.Fprintln(os.Stderr, "a test addressed", r.Host)
		w.WriteHeader(http.StatusForbidden)
	}))
	restore := map[string]string{}
	for name, value := range map[string]string{"HTTP_PROXY": trap.URL, "HTTPS_PROXY": trap.URL, "NO_PROXY": "localhost"} {
		restore[name] = os.Getenv(name)
		_ = os.Setenv(name, value)
	}
	// net/http reads the variables once. Installers started later need the user's own.
	_, _ = http.ProxyFromEnvironment(httptest.NewRequest(http.MethodGet, trap.URL, nil))
	for name, value := range restore {
		_ = os.Setenv(name, value)
	}
	code := m.Run()
	trap.Close()
	if strayed.Load() {
		code = 1
	}
	os.Exit(code)
}

// isolateAWS replaces the user's AWS settings with local ones.
func isolateAWS(t *testing.T, endpoint string) {
	t.Helper()
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	none := filepath.Join(t.TempDir(), "none")
	for name, value := range map[string]string{
		"AWS_REGION": "us-east-1", "AWS_ENDPOINT_URL": endpoint, "AWS_EC2_METADATA_DISABLED": "true",
		// The SDK does not apply AWS_ENDPOINT_URL to the STS client that fetches credentials.
		"AWS_ENDPOINT_URL_STS": endpoint,
		"AWS_ACCESS_KEY_ID":    "test", "AWS_SECRET_ACCESS_KEY": "test",
		"AWS_CONFIG_FILE": none, "AWS_SHARED_CREDENTIALS_FILE": none,
	} {
		t.Setenv(name, value)
	}
}

func loadAWS(t *testing.T) (aws.Config, *metrics.Set) {
	t.Helper()
	m := metrics.New()
	cfg, err := LoadAWS(t.Context(), m)
	if err != nil {
		t.Fatal(err)
	}
	return cfg, m
}

// script answers requests in turn, repeating its last answer.
type script struct {
	*httptest.Server
	mu       sync.Mutex
	requests []map[string]any
}

// serveScript starts a script and points the SDK's settings at it.
func serveScript(t *testing.T, answers ...http.HandlerFunc) *script {
	t.Helper()
	s := &script{}
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var request map[string]any
		body, _ := io.ReadAll(r.Body)
		_ = json.Unmarshal(body, &request)
		s.mu.Lock()
		answer := answers[min(len(s.requests), len(answers)-1)]
		s.requests = append(s.requests, request)
		s.mu.Unlock()
		answer(w, r)
	}))
	t.Cleanup(s.Close)
	isolateAWS(t, s.URL)
	return s
}

func (s *script) seen() []map[string]any {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.requests
}

func scriptedECS(t *testing.T, answers ...http.HandlerFunc) (*ECS, *script) {
	t.Helper()
	s := serveScript(t, answers...)
	cfg, _ := loadAWS(t)
	return NewECS(cfg, "pods"), s
}

func reply(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-Amzn-Requestid", "0a1b2c3d")
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

func refuse(status int, code, message string) http.HandlerFunc {
	body, _ := json.Marshal(map[string]string{"__type": code, "message": message})
	return reply(status, string(body))
}

func cutConnection(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }

func wantOneLine(t *testing.T, err error, parts ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("no error, want one with %q", parts)
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			t.Errorf("error %q lacks %q", err, part)
		}
	}
	for _, noise := range []string{"\n", "operation error", "0a1b2c3d"} {
		if strings.Contains(err.Error(), noise) {
			t.Errorf("error %q holds %q", err, noise)
		}
	}
}
