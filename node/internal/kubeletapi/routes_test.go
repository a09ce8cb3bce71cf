package kubeletapi

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestRouting(t *testing.T) {
	router := newRouter(func(w http.ResponseWriter, req *http.Request, _ route) {
		w.Header().Set("Names", req.PathValue("namespace")+" "+req.PathValue("pod")+" "+req.PathValue("container"))
	})
	for request, want := range map[string]string{
		"GET /pods":                    "200",
		"GET /pods/":                   "200",
		"GET /stats/summary/":          "200",
		"POST /exec/a/b/c":             "200 a b c",
		"GET /portForward/a/b%2Ec":     "200 a b.c",
		"GET /exec/a%2Fb/c":            "200 a b c",
		"GET /exec/a/b%2Fc/d":          "404",
		"GET /exec/a/b":                "404",
		"GET /exec/a/b/":               "404",
		"GET /exec/a/b/c/":             "404",
		"GET /pods/a":                  "404",
		"GET /metrics":                 "404",
		"GET /":                        "404",
		"HEAD /pods":                   "405",
		"HEAD /exec/a/b/c":             "405",
		"POST /containerLogs/a/b/c":    "405",
		"PUT /exec/a/b/c":              "405",
		"GET //pods/":                  "301 /pods/",
		"GET /exec/a/b/%2E%2E":         "301 /exec/a",
		"POST /pods/../exec/a/b/c?x=1": "301 /exec/a/b/c?x=1",
	} {
		method, target, _ := strings.Cut(request, " ")
		w := httptest.NewRecorder()
		router.ServeHTTP(w, httptest.NewRequestWithContext(t.Context(), method, target, nil))
		if got := strings.TrimSpace(fmt.Sprint(w.Code, " ", w.Header().Get("Names"), w.Header().Get("Location"))); got != want {
			t.Errorf("%s gave %q, want %q", request, got, want)
		}
	}
}
