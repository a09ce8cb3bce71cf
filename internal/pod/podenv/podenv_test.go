package podenv

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
)

func podWith(t *testing.T, container string) *corev1.Pod {
	t.Helper()
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web-0", UID: "u1", Labels: map[string]string{"a/b": "$(X)"}},
		Spec:       corev1.PodSpec{NodeName: "fargate", Containers: make([]corev1.Container, 1)},
	}
	if err := yaml.UnmarshalStrict([]byte("{name: app, "+container+"}"), &pod.Spec.Containers[0]); err != nil {
		t.Fatal(err)
	}
	return pod
}

func service(namespace, name, ip string, ports ...corev1.ServicePort) *corev1.Service {
	return &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Spec: corev1.ServiceSpec{ClusterIP: ip, Ports: ports}}
}

var sources = Sources{
	Objects: podmodel.Objects{
		ConfigMaps: map[string]*corev1.ConfigMap{
			"one": {Data: map[string]string{"A": "1", "RAW": "$(A)"}, BinaryData: map[string][]byte{"BIN": {1}}},
			"two": {Data: map[string]string{"A": "2"}},
		},
		Secrets: map[string]*corev1.Secret{"db": {Data: map[string][]byte{"PASS": []byte("p$$(A)"), "EMPTY": nil}}},
	},
	Services: []*corev1.Service{service("shop", "db", "10.0.0.5", corev1.ServicePort{Port: 5432})},
}

func resolve(pod *corev1.Pod, s Sources) (Process, error) {
	m := podmodel.Parse(pod, podmodel.Options{}).Model
	s.Pod = pod
	return Resolve(m, m.Containers[0], s)
}

func TestEnvironment(t *testing.T) {
	for _, tc := range []struct {
		name, container string
		want            Value
	}{
		{"later envFrom wins", `envFrom: [{configMapRef: {name: one}}, {configMapRef: {name: two}}], env: [{name: V, value: $(A)}]`, Value{Text: "2"}},
		{"env beats envFrom", `envFrom: [{configMapRef: {name: one}}], env: [{name: A, value: $(A)x}, {name: V, value: $(A)}]`, Value{Text: "1x"}},
		{"prefix, and no second expansion", `envFrom: [{prefix: P_, configMapRef: {name: one}}], env: [{name: V, value: $(P_RAW)$(P_BIN)}]`, Value{Text: "$(A)$(P_BIN)"}},
		{"a later name stays", `env: [{name: V, value: $(W)}, {name: W, value: w}]`, Value{Text: "$(W)"}},
		{"key", `env: [{name: V, valueFrom: {configMapKeyRef: {name: two, key: A}}}]`, Value{Text: "2"}},
		{"optional things are skipped", `envFrom: [{configMapRef: {name: none, optional: true}}], env: [{name: V, value: kept},
			{name: V, valueFrom: {configMapKeyRef: {name: one, key: Z, optional: true}}}, {name: V, valueFrom: {configMapKeyRef: {name: none, key: Z, optional: true}}}]`, Value{Text: "kept"}},
		{"a Secret is not expanded", `envFrom: [{prefix: S_, secretRef: {name: db}}, {secretRef: {name: none, optional: true}}], env: [{name: V, value: $(S_PASS)}]`, Value{Text: "p$$(A)"}},
		{"an empty key is set", `env: [{name: E, valueFrom: {secretKeyRef: {name: db, key: EMPTY}}}, {name: V, value: a$(E)b}]`, Value{Text: "ab"}},
		{"service variable", `env: [{name: V, value: $(DB_PORT)}]`, Value{Text: "tcp://10.0.0.5:5432"}},
		{"env beats a service variable", `env: [{name: DB_PORT, value: mine}, {name: V, value: $(DB_PORT)}]`, Value{Text: "mine"}},
		{"HOSTNAME is not expanded", `env: [{name: V, value: $(HOSTNAME)}]`, Value{Text: "$(HOSTNAME)"}},
		{"per-pod spreads", `env: [{name: P, valueFrom: {fieldRef: {fieldPath: metadata.name}}}, {name: V, value: x$(P)}]`, Value{"xweb-0", true}},
		{"an escape does not spread it", `env: [{name: P, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}, {name: V, value: $$(P)}]`, Value{Text: "$(P)"}},
		{"label", `env: [{name: X, value: x}, {name: V, valueFrom: {fieldRef: {fieldPath: "metadata.labels['a/b']"}}}]`, Value{"$(X)", true}},
		{"node", `env: [{name: V, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]`, Value{Text: "fargate"}},
		{"cpu rounds up", `resources: {limits: {cpu: 250m}}, env: [{name: V, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}]`, Value{Text: "1"}},
		{"divisor", `resources: {limits: {cpu: 250m}}, env: [{name: V, valueFrom: {resourceFieldRef: {containerName: app, resource: limits.cpu, divisor: 1m}}}]`, Value{Text: "250"}},
		{"unset limit", `env: [{name: V, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: 1Mi}}}]`, Value{Text: "512"}},
		{"unset request", `env: [{name: V, valueFrom: {resourceFieldRef: {resource: requests.memory}}}]`, Value{Text: "0"}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			pod := podWith(t, tc.container)
			got, err := resolve(pod, sources)
			if err != nil || got.Env["V"] != tc.want {
				t.Errorf("V = %+v, %v; want %+v", got.Env["V"], err, tc.want)
			}
		})
	}
}

func TestErrors(t *testing.T) {
	doubling := "env: [{name: A, value: xx}" + strings.Repeat(", {name: A, value: $(A)$(A)}", 60) + "]"
	wide := "env: [{name: A, value: " + strings.Repeat("x", 100_000) + "}], args: [" + strings.Repeat("$(A), ", 30) + "]"
	for container, want := range map[string]string{
		`envFrom: [{configMapRef: {name: none}}]`:                                          `configmap "none" not found`,
		`env: [{name: V, valueFrom: {configMapKeyRef: {name: none, key: A}}}]`:             `configmap "none" not found`,
		`env: [{name: V, valueFrom: {configMapKeyRef: {name: one, key: BIN}}}]`:            "couldn't find key BIN in ConfigMap shop/one",
		`env: [{name: V, valueFrom: {fieldRef: {fieldPath: status.podIP}}}]`:               "status.podIP",
		`env: [{name: V, valueFrom: {secretKeyRef: {name: s, key: k}}}]`:                   `secret "s" not found`,
		`envFrom: [{secretRef: {name: s}}]`:                                                `secret "s" not found`,
		`env: [{name: V, valueFrom: {secretKeyRef: {name: db, key: k}}}]`:                  "couldn't find key k in Secret shop/db",
		`env: [{name: V, valueFrom: {resourceFieldRef: {containerName: x, resource: a}}}]`: "container x not found",
		doubling: "128 KiB",
		wide:     "2 MiB",
	} {
		pod := podWith(t, container)
		if _, err := resolve(pod, sources); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%.80s: got %v, want %q", container, err, want)
		}
	}
}

func TestServiceVariables(t *testing.T) {
	services := []*corev1.Service{
		service("default", "kubernetes", "10.0.0.1", corev1.ServicePort{Port: 443}),
		service("default", "elsewhere", "10.0.0.2", corev1.ServicePort{Port: 1}),
		service("shop", "headless", "None", corev1.ServicePort{Port: 1}),
		service("shop", "my-dns", "fd00::1", corev1.ServicePort{Name: "dns-udp", Port: 53, Protocol: corev1.ProtocolUDP}),
	}
	want := map[string]Value{
		"KUBERNETES_SERVICE_HOST": {Text: "10.0.0.1"}, "KUBERNETES_SERVICE_PORT": {Text: "443"},
		"KUBERNETES_PORT": {Text: "tcp://10.0.0.1:443"}, "KUBERNETES_PORT_443_TCP": {Text: "tcp://10.0.0.1:443"},
		"KUBERNETES_PORT_443_TCP_PROTO": {Text: "tcp"}, "KUBERNETES_PORT_443_TCP_PORT": {Text: "443"}, "KUBERNETES_PORT_443_TCP_ADDR": {Text: "10.0.0.1"},
	}
	pod := podWith(t, "")
	got, err := serviceVariables(podmodel.Read(pod), Sources{Services: services})
	if err != nil || len(got) != len(want)+8 || got["MY_DNS_PORT_53_UDP"].Text != "udp://[fd00::1]:53" || got["MY_DNS_SERVICE_PORT_DNS_UDP"].Text != "53" {
		t.Errorf("with links enabled: %v", got)
	}
	pod.Spec.EnableServiceLinks = new(false)
	got, _ = serviceVariables(podmodel.Read(pod), Sources{Services: services})
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("with links disabled (-want +got):\n%s", diff)
	}
}

func TestReachableAPIServer(t *testing.T) {
	s := Sources{APIHost: "api.example", APIPort: "6443", Services: []*corev1.Service{service("default", "kubernetes", "10.0.0.1", corev1.ServicePort{Port: 443})}}
	want := map[string]Value{
		"KUBERNETES_SERVICE_HOST": {Text: "api.example"}, "KUBERNETES_SERVICE_PORT": {Text: "6443"}, "KUBERNETES_SERVICE_PORT_HTTPS": {Text: "6443"},
		"KUBERNETES_PORT": {Text: "tcp://api.example:6443"}, "KUBERNETES_PORT_6443_TCP": {Text: "tcp://api.example:6443"},
		"KUBERNETES_PORT_6443_TCP_PROTO": {Text: "tcp"}, "KUBERNETES_PORT_6443_TCP_PORT": {Text: "6443"}, "KUBERNETES_PORT_6443_TCP_ADDR": {Text: "api.example"},
	}
	pod := podWith(t, "")
	for _, pod.Namespace = range []string{"shop", "default"} {
		got, err := serviceVariables(podmodel.Read(pod), s)
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("in %s: %v (-want +got):\n%s", pod.Namespace, err, diff)
		}
	}
}

func TestServiceVariablesAreBounded(t *testing.T) {
	var s Sources
	for i := range 10_000 {
		s.Services = append(s.Services, service("shop", fmt.Sprint("service-", i), "10.0.0.5", corev1.ServicePort{Port: 80}))
	}
	pod := podWith(t, "image: x")
	if _, err := resolve(pod, s); !strings.Contains(fmt.Sprint(err), "10000 Services; set enableServiceLinks to false") {
		t.Errorf("got %v", err)
	}
	s.Services = s.Services[:5000]
	if _, err := resolve(pod, s); err != nil {
		t.Error(err)
	}
}
