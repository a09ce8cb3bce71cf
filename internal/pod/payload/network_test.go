package payload

import (
	"net/netip"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

const oneContainer = "containers: [{name: app, command: [a]}]"

func service(namespace, name, ip string, port int32) *corev1.Service {
	return &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Spec:       corev1.ServiceSpec{ClusterIP: ip, Ports: []corev1.ServicePort{{Port: port}}},
	}
}

// inCluster resolves a pod on a node with Services, after edit has changed its sources.
func inCluster(t *testing.T, spec string, edit func(*Sources)) *channel.Pod {
	t.Helper()
	s := sources
	s.Pod, s.APIHost = podOf(t, spec), "172.20.0.1"
	s.Images = map[string]task.Image{"web": {Cmd: []string{"a"}, TCPPorts: []uint16{80, 443}}, "dns": {Cmd: []string{"a"}, UDPPorts: []uint16{53}}}
	s.Services = []*corev1.Service{service("shop", "db", "172.20.0.5", 5432), service("default", "kubernetes", "172.20.0.1", 443)}
	s.ServiceAt = func(address netip.Addr) *corev1.Service {
		return map[string]*corev1.Service{"172.20.0.10": service("kube-system", "kube-dns", "172.20.0.10", 53)}[address.String()]
	}
	if edit != nil {
		edit(&s)
	}
	plan, err := Pod(podmodel.Parse(s.Pod, podmodel.Options{Launcher: &podmodel.Launcher{}, ClusterDomain: "k8s.test"}).Model, s)
	if err != nil {
		t.Fatal(err)
	}
	return plan
}

func TestNetwork(t *testing.T) {
	own, cluster := []string{"web-0"}, &channel.Cluster{Domain: "k8s.test", Namespace: "shop"}
	for spec, want := range map[string]channel.Network{
		"dnsPolicy: ClusterFirstWithHostNet":     {Hostnames: own, Cluster: cluster},
		"hostname: m-0, subdomain: members":      {Hostnames: []string{"m-0.members.shop.svc.k8s.test", "m-0"}, Cluster: cluster},
		"hostnameOverride: a.b, subdomain: gone": {Hostnames: []string{"a.b"}, Cluster: cluster},
		"dnsPolicy: Default":                     {Hostnames: own},

		"dnsConfig: {nameservers: [192.0.2.1], searches: [a.test], options: [{name: ndots, value: '2'}, {name: edns0}]}": {
			Hostnames: own, Cluster: cluster, Nameservers: []string{"192.0.2.1"}, Searches: []string{"a.test"}, Options: []string{"ndots:2", "edns0"},
		},
		"dnsPolicy: None, dnsConfig: {nameservers: [192.0.2.1]}":   {Hostnames: own, OnlyOwn: true, Nameservers: []string{"192.0.2.1"}},
		"dnsPolicy: None, dnsConfig: {nameservers: [172.20.0.10]}": {Hostnames: own, OnlyOwn: true, Cluster: cluster, Nameservers: []string{channel.DNSHost}},
		"dnsPolicy: None, dnsConfig: {nameservers: [169.254.20.10, 192.0.2.1], searches: [svc.k8s.test.]}": {
			Hostnames: own, OnlyOwn: true, Cluster: cluster, Nameservers: []string{channel.DNSHost, "192.0.2.1"}, Searches: []string{"svc.k8s.test."},
		},
		"initContainers: [{image: dns}]":                                 {Hostnames: own},
		"initContainers: [{command: [a], ports: [{containerPort: 53}]}]": {Hostnames: own},
	} {
		t.Run(spec, func(t *testing.T) {
			equal(t, want, *inCluster(t, spec+", "+oneContainer, nil).Network)
		})
	}
}

func TestOwnedPorts(t *testing.T) {
	plan := inCluster(t, `containers: [{image: web, ports: [{name: http, containerPort: 80}, {containerPort: 80, protocol: UDP}],
		startupProbe: {httpGet: {port: http}}, readinessProbe: {grpc: {port: 81}}, livenessProbe: {tcpSocket: {host: db, port: 5432}},
		lifecycle: {preStop: {httpGet: {host: localhost, port: 82}}}}]`, nil)
	equal(t, []channel.Port{{Number: 80}, {Number: 80, UDP: true}, {Number: 81}, {Number: 82}, {Number: 443}}, plan.Network.Cluster.OwnedPorts)
	equal(t, []channel.Port{{Number: 443}}, plan.Network.Cluster.OnlyExposed)
}

func TestVariablesHoldNamesThatResolve(t *testing.T) {
	const (
		member      = "subdomain: s, setHostnameAsFQDN: true"
		byClusterIP = "172.20.0.5 tcp://172.20.0.5:5432 172.20.0.1 "
		db          = "db.shop.svc.k8s.test tcp://db.shop.svc.k8s.test:5432 "
	)
	for name, c := range map[string]struct {
		spec string
		edit func(*Sources)
		want string
	}{
		"with Services":       {member, nil, db + "kubernetes.default.svc web-0.s.shop.svc.k8s.test"},
		"--task-api-server":   {"subdomain: s", func(s *Sources) { s.APIHost = "api.test" }, db + "api.test web-0"},
		"with no search path": {"dnsPolicy: None, dnsConfig: {nameservers: [172.20.0.10]}", nil, db + "kubernetes.default.svc.k8s.test web-0"},
		"dnsPolicy Default":   {"dnsPolicy: Default", nil, byClusterIP + "web-0"},
		"the node's switch":   {member, func(s *Sources) { s.WithoutServices = true }, byClusterIP + "web-0"},
		"the annotation":      {"subdomain: s", func(s *Sources) { s.Pod.Annotations[podmodel.ServicesAnnotation] = " False" }, byClusterIP + "web-0"},
	} {
		t.Run(name, func(t *testing.T) {
			plan := inCluster(t, c.spec+", "+oneContainer, c.edit)
			env := plan.Containers[0].Env
			equal(t, c.want, strings.Join([]string{env["DB_SERVICE_HOST"], env["DB_PORT"], env["KUBERNETES_SERVICE_HOST"], env["HOSTNAME"]}, " "))
			equal(t, strings.HasPrefix(c.want, db), plan.Network.Cluster != nil)
		})
	}
}
