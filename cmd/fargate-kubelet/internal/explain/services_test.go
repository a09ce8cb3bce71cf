package explain

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fargate-kubelet/fargate-kubelet/cmd/fargate-kubelet/internal/explain/manifest"
	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
)

// aboutServices returns, by workload, what is said beyond the table of fields.
func aboutServices(t *testing.T, text []byte, opts podmodel.Options) map[string]string {
	t.Helper()
	file, err := manifest.Read(text)
	if err != nil {
		t.Fatal(err)
	}
	said := map[string]string{}
	for _, w := range explainFile(file, opts).Workloads {
		for _, line := range slices.Concat(w.Different, w.Assumed) {
			if !strings.HasPrefix(line, "spec.") && !strings.HasPrefix(line, "container ") {
				said[w.Name] += line
			}
		}
	}
	return said
}

func getsEndpoints(calls string) string {
	return calls + " on a port that the pod has itself: the name gives the endpoints' own addresses, so the pod must look it up again when they change, and has no session affinity."
}

func TestServicesOfPublicWorkloads(t *testing.T) {
	bookinfo := func(names ...string) string {
		return getsEndpoints("if it calls Service " + strings.Join(names, " (port 9080), ") + " (port 9080)")
	}
	reviews := bookinfo("details", "ratings", "productpage")
	for name, want := range map[string]map[string]string{
		"istio-bookinfo.yaml": {
			"details-v1":     bookinfo("ratings", "reviews", "productpage"),
			"ratings-v1":     bookinfo("details", "reviews", "productpage"),
			"productpage-v1": bookinfo("details", "ratings", "reviews"),
			"reviews-v1":     reviews, "reviews-v2": reviews, "reviews-v3": reviews,
		},
		"kex-guestbook.yaml": {
			"redis-master":  getsEndpoints("if it calls Service redis-replica (port 6379)"),
			"redis-replica": getsEndpoints("if it calls Service redis-master (port 6379)"),
		},
		"microservices-demo.yaml": {"frontend": getsEndpoints("it calls Service recommendationservice (port 8080)")},
	} {
		text, err := os.ReadFile(filepath.Join(publicWorkloads, name))
		if err != nil {
			t.Skip(err)
		}
		if diff := cmp.Diff(want, aboutServices(t, text, withServices)); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

func TestServicesOfAFile(t *testing.T) {
	const tiers = `
{apiVersion: v1, kind: Service, metadata: {name: api}, spec: {clusterIP: 172.20.0.5, selector: {app: api}, ports: [{port: 80, targetPort: http}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: api, labels: {app: api}}, spec: {containers: [{name: a, image: a, ports: [{name: http, containerPort: 8080}]}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: web}, spec: {containers: [{name: a, image: a, ports: [{containerPort: 80}], envFrom: [{configMapRef: {name: web}}]}]}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: web}, data: {URL: "http://HOST"}}`
	for _, c := range []struct {
		host string
		opts podmodel.Options
		want string
	}{
		{"api", withServices, "it calls Service api (port 80) on a port that the pod has itself: the look-up fails, since"},
		{"api", podmodel.Options{}, `the pod cannot reach api (in ConfigMap "web"): a plain task`},
		{"api.default.svc.cluster.local", podmodel.Options{Launcher: withServices.Launcher}, "--services=false"},
		{"172.20.0.5", withServices, `172.20.0.5 of Service api (in ConfigMap "web")`},
		{"example.com", podmodel.Options{}, "no image has the name of Service api built in"},
	} {
		said := aboutServices(t, []byte(strings.Replace(tiers, "HOST", c.host, 1)), c.opts)
		if len(said) != 1 || !strings.Contains(said["web"], c.want) {
			t.Errorf("%s: got %q, want only web to have %q", c.host, said, c.want)
		}
	}
}
