package reach

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
	"github.com/fargate-kubelet/fargate-kubelet/internal/pod/payload"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

const services = `
- {metadata: {namespace: shop, name: redis}, spec: {clusterIP: 172.20.0.5, ports: [{port: 6379}]}}
- {metadata: {namespace: shop, name: api}, spec: {ports: [{port: 80, targetPort: 8080}]}}
- {metadata: {namespace: shop, name: both}, spec: {ports: [{port: 81, targetPort: 8081}, {port: 9090}]}}
- {metadata: {namespace: shop, name: named}, spec: {ports: [{port: 82, targetPort: http}]}}
- {metadata: {namespace: shop, name: members}, spec: {clusterIP: None, ports: [{port: 80}]}}
- {metadata: {namespace: shop, name: own}, spec: {selector: {app: web}, ports: [{port: 83, targetPort: 7000}, {port: 84, targetPort: admin}]}}
- {metadata: {namespace: shop, name: peer}, spec: {ports: [{port: 7000}]}}
- {metadata: {namespace: shop, name: signals}, spec: {selector: {app: web}, ports: [{port: 80, protocol: SCTP}]}}
- {metadata: {namespace: kube-system, name: kube-dns}, spec: {clusterIP: 172.20.0.10, ports: [{port: 53, protocol: UDP}]}}
`

const (
	optedOut = podmodel.ServicesAnnotation
	plain    = "fargate-kubelet.io/launcher"
)

// noticesOf takes the inside of a flow-style spec, and an annotation to set to false.
func noticesOf(t *testing.T, spec, off string) []string {
	t.Helper()
	var s payload.Sources
	s.Pod = &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web", Labels: map[string]string{"app": "web"}, Annotations: map[string]string{off: "false"}}}
	if err := yaml.UnmarshalStrict([]byte("{"+spec+"}"), &s.Pod.Spec); err != nil {
		t.Fatalf("%s: %v", spec, err)
	}
	if err := yaml.UnmarshalStrict([]byte(services), &s.Services); err != nil {
		t.Fatal(err)
	}
	s.ServiceAt = func(address netip.Addr) *corev1.Service {
		return map[string]*corev1.Service{"172.20.0.5": s.Services[0], "172.20.0.10": s.Services[len(s.Services)-1]}[address.String()]
	}
	s.ConfigMaps = map[string]*corev1.ConfigMap{"conf": {Data: map[string]string{"app.yaml": "# api.shop.svc\ncache:\n  host: redis\n"}}}
	s.Secrets = map[string]*corev1.Secret{"db": {Data: map[string][]byte{"URL": []byte("db.shop.svc")}}}
	s.Images = map[string]task.Image{"dnsmasq": {UDPPorts: []uint16{53}}, "nginx": {TCPPorts: []uint16{80}}}
	return Notices(podmodel.Parse(s.Pod, podmodel.Options{Launcher: &podmodel.Launcher{}, ClusterDomain: "cluster.local"}).Model, s)
}

func inContainer(fields string) string { return "containers: [{name: app, " + fields + "}]" }

func TestWhatCountsAsAClusterName(t *testing.T) {
	for fields, want := range map[string]string{
		"env: [{name: A, value: 'https://DB.other.svc.cluster.local./x'}]": `DB.other.svc.cluster.local. (in env A of container "app")`,
		"env: [{name: CACHE_HOST, value: redis}]":                          "redis (in env CACHE_HOST",
		"env: [{name: A, value: 'x:1,redis.shop:6379'}]":                   "redis.shop (",
		"args: ['redis://user:word@redis/0']":                              "redis (in args",
		"args: ['db.$(NAMESPACE).svc']":                                    "db.$(NAMESPACE).svc (",
		"args: ['http://m-0.members']":                                     "m-0.members (",
		"command: [redis-cli, -h, redis]":                                  "redis (in command",
		"command: [sh, -c, 'nc $REDIS_SERVICE_HOST']":                      "REDIS_SERVICE_HOST (",
		"readinessProbe: {tcpSocket: {host: api, port: 80}}":               "api (in readinessProbe",
		"lifecycle: {preStop: {exec: {command: [curl, 'http://api']}}}":    "api (in lifecycle.preStop",
		"envFrom: [{configMapRef: {name: conf}}]":                          `redis (in ConfigMap "conf"):`,

		"command: [redis, api, /api/v1, 'redis:7', Orders.svc, 'https://api.example.com']": "",
		"args: ['amqp://api:word@example.com', '$(KUBERNETES_SERVICE_HOST)']":              "",
		"env: [{name: CACHE_ADDR, value: 'redis://example.com'}]":                          "",
		"env: [{name: NO_PROXY, value: 'kubernetes.default.svc,172.20.0.5'}]":              "",
		"args: [.svc.cluster.local, 172.20.0.5/16, 172.20.0.50]":                           "",
		"envFrom: [{secretRef: {name: db}}]":                                               "",
	} {
		for off, why := range map[string]string{plain: "a plain task", optedOut: optedOut} {
			got := strings.Join(noticesOf(t, inContainer(fields), off), "\n")
			if want == "" && got != "" || want != "" && (!strings.HasPrefix(got, "the pod cannot reach "+want) || !strings.Contains(got, why)) {
				t.Errorf("%s: got %q, want %q", fields, got, want)
			}
		}
		if got := noticesOf(t, inContainer(fields), ""); got != nil {
			t.Errorf("%s, with Services: got %q", fields, got)
		}
	}
}

func TestNotices(t *testing.T) {
	calling := func(service, fields string) string { return inContainer("args: ['http://" + service + "'], " + fields) }
	port := func(number int) string { return fmt.Sprintf("ports: [{containerPort: %d}]", number) }
	const itself = " on a port that the pod has itself: "
	for spec, want := range map[string]string{
		calling("redis", port(6379)):                                 "it calls Service redis (port 6379)" + itself + getsEndpoints,
		calling("peer", ""):                                          "it calls Service peer (port 7000)" + itself + getsEndpoints,
		calling("api", port(80)):                                     "api (port 80)" + itself + "the look-up fails, ",
		calling("api", "image: nginx"):                               "api (port 80)" + itself + "only its image exposes that port, so the launcher takes it ",
		calling("api", "image: nginx, ports: [{containerPort: 80}]"): "api (port 80)" + itself + "the look-up fails, ",
		calling("named", port(82)):                                   "named (port 82)" + itself + "the look-up fails unless",
		calling("both", port(9090)):                                  "both (port 9090, which puts its port 81 out of reach)",
		calling("api", port(8080)):                                   "",
		calling("members", port(80)):                                 "",
		calling("signals", port(80)):                                 "the SCTP ports of Service signals",
		inContainer(port(80)):                                        "",

		calling("own", "ports: [{name: admin, containerPort: 84}]"):   "own (port 84, which puts its port 83 out of reach)" + itself + getsEndpoints,
		calling("api", "ports: [{containerPort: 80, protocol: UDP}]"): "",

		inContainer(port(53)):            ownsDNSPort,
		calling("api", "image: dnsmasq"): `cannot reach api (in args of container "app"): ` + ownsDNSPort,

		calling("172.20.0.5:6379", ""):                    "172.20.0.5 of Service redis (in args",
		"hostAliases: [{ip: 172.20.0.5, hostnames: [a]}]": "172.20.0.5 of Service redis (in spec.hostAliases)",

		"dnsPolicy: Default, " + calling("api", ""):                                       "",
		"dnsPolicy: Default, " + calling("$(API_SERVICE_HOST)", ""):                       "dnsPolicy Default",
		"dnsPolicy: Default, dnsConfig: {nameservers: [172.20.0.10]}":                     "kube-dns.kube-system (in spec.dnsConfig.nameservers)",
		"dnsPolicy: None, dnsConfig: {nameservers: [172.20.0.10]}, " + calling("api", ""): "",
		"dnsPolicy: None, dnsConfig: {nameservers: [192.0.2.1]}, " + calling("api", ""):   "add svc.cluster.local to dnsConfig.searches",
	} {
		got := noticesOf(t, spec, "")
		if len(got) != min(len(want), 1) || !strings.Contains(strings.Join(got, ""), want) {
			t.Errorf("%s: got %q, want %q", spec, got, want)
		}
	}
}

func TestAHugeSpecGetsAShortNotice(t *testing.T) {
	var names strings.Builder
	for i := range 40_000 {
		fmt.Fprintf(&names, "s%05d.shop.svc ", i)
	}
	got := noticesOf(t, inContainer("args: ['"+names.String()+"', 172.20.0.5]"), plain)
	rest := fmt.Sprintf(" and %d more", maxScannedBytes/len("s00000.shop.svc ")-maxListed)
	if len(got) != 1 || len(got[0]) > 1024 || !strings.Contains(got[0], rest) {
		t.Errorf("got %.2000q", got)
	}
}

func FuzzWords(f *testing.F) {
	f.Add("redis://a@redis:6379/0 .svc $(A).svc a..svc 172.20.0.5/8\n# x")
	f.Fuzz(func(t *testing.T, value string) {
		var s payload.Sources
		s.Pod = &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Args: []string{value}}}}}
		s.Services = []*corev1.Service{{ObjectMeta: metav1.ObjectMeta{Name: "redis"}}}
		for _, m := range Read(podmodel.Read(s.Pod), s).mentions {
			if !strings.Contains(value, m.word) {
				t.Errorf("%q is not in the text", m.word)
			}
		}
	})
}
