package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"

	"k8s.io/client-go/rest"
)

// apiProxy stands between a node and the API server, to record its requests or cut it off.
type apiProxy struct {
	// flag points a node at the proxy.
	flag   string
	server *httptest.Server
	down   atomic.Bool
	// podWritesGet, unless zero, is the HTTP status with which pods' status writes are answered.
	podWritesGet atomic.Int32

	mu   sync.Mutex
	seen []string
}

func (e *env) startAPIProxy() *apiProxy {
	e.t.Helper()
	config := e.Plane.RESTConfig()
	target, err := url.Parse(config.Host)
	must(e.t, err)
	transport, err := rest.TransportFor(config)
	must(e.t, err)
	forward := &httputil.ReverseProxy{
		Rewrite:      func(r *httputil.ProxyRequest) { r.SetURL(target) },
		Transport:    transport,
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) },
	}
	p := &apiProxy{}
	p.server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if p.down.Load() {
			panic(http.ErrAbortHandler)
		}
		p.mu.Lock()
		p.seen = append(p.seen, r.Method+" "+r.URL.RequestURI())
		p.mu.Unlock()
		if code := int(p.podWritesGet.Load()); code != 0 && r.Method == http.MethodPatch && strings.Contains(r.URL.Path, "/pods/") {
			w.WriteHeader(code)
			return
		}
		forward.ServeHTTP(w, r)
	}))
	e.t.Cleanup(func() {
		p.cut()
		p.server.Close()
	})

	path := filepath.Join(e.t.TempDir(), "kubeconfig")
	must(e.t, os.WriteFile(path, fmt.Appendf(nil, `
apiVersion: v1
kind: Config
current-context: proxy
contexts: [{name: proxy, context: {cluster: proxy}}]
clusters: [{name: proxy, cluster: {server: %q}}]
`, p.server.URL), 0o600))
	p.flag = "--kubeconfig=" + path
	return p
}

func (p *apiProxy) cut() {
	p.down.Store(true)
	p.server.CloseClientConnections()
}

func (p *apiProxy) restore() { p.down.Store(false) }

// requests returns the lines "METHOD /path?query" that match a pattern.
func (p *apiProxy) requests(pattern string) (found []string) {
	match := regexp.MustCompile(pattern)
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, line := range p.seen {
		if match.MatchString(line) {
			found = append(found, line)
		}
	}
	return found
}
