package e2e

import (
	"fmt"
	"net/netip"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/localaws"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/network"
)

func TestServicesWithTheNodeDown(t *testing.T) {
	e := startWithPeers(t, options{flags: []string{restartAtOnce}})
	// These endpoints make the Service "unused" too large for a pod to be sent before it asks.
	var crowd string
	for i := range 100 {
		crowd += fmt.Sprintf("{addresses: [10.200.254.%d], conditions: {ready: false, serving: false}}, ", i+1)
	}
	e.apply("---\n{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, " +
		"metadata: {name: crowd, labels: {kubernetes.io/service-name: unused}}, addressType: IPv4, endpoints: [" + crowd + "]}")
	e.apply(serviceFor("small", "api"))
	e.apply(serviceFor("used", "api") + serviceFor("unused", "api") + serviceFor("members", "api", "clusterIP: None") + serverPod("api") + clientPod("client"))
	// A host in the VPC's search domain must not stand in for the Service.
	e.Resolver.Set("unused.ec2.internal", netip.MustParseAddr(outsideAddress))
	client, api := e.peer("client"), e.peer("api")
	client.await("tcp used:80", "api:8080")
	client.await("go members", api.address())
	address := client.serviceAddress("used")

	e.node.Kill()
	for _, name := range []string{"unused", "unused." + e.namespace, "unused." + e.namespace + ".svc", "unused." + e.namespace + ".svc.cluster.local", "kubernetes.default"} {
		client.expectLookup(name, tryAgain)
	}
	small := client.serviceAddress("small")
	client.expectLookup("small", small)
	client.expectLookup(outsideName, outsideAddress)
	client.expectLookup(outsideShortName, outsideAddress)
	client.expectLookup("absent", noSuchName)
	client.expectLookup("used", address)
	client.expectLookup("used."+e.namespace, address)
	client.expectLookup("members", api.address())
	client.expect("tcp used:80", "api:8080")
	client.expect("udp used:80", "api:8080")

	// The next node tells the pod of what changed meanwhile, unasked.
	e.apply(serviceFor("used", "next") + serverPod("next") + serviceFor("meanwhile", "api"))
	e.restartNode()
	client.awaitServers("tcp "+address+":80", "next:8080")
	client.await("tcp "+small+":80", "api:8080")
	client.await("tcp unused:80", "api:8080")
	client.await("tcp meanwhile:80", "api:8080")
}

func TestServicesUnderEachReadingOfTheNameFiles(t *testing.T) {
	e := startWithPeers(t, options{})
	e.apply(serviceFor("api", "api") + serverPod("api-0"))
	e.peer("api-0").await("tcp api:80", "api-0:8080")
	asRoot := func(manifest string) string {
		return strings.ReplaceAll(manifest, "runAsNonRoot: true", "runAsUser: 0")
	}
	writable := func(manifest string) string {
		return strings.ReplaceAll(manifest, "readOnlyRootFilesystem: true, ", "")
	}
	const alias = "hostAliases: [{ip: 10.200.255.2, hostnames: [alias.test]}]"
	for _, c := range []struct {
		name     string
		readings localaws.Readings
		manifest string
		works    bool
	}{
		{"shared-writable", localaws.Readings{NameFilesStayWritable: true}, clientPod("shared-writable", alias), true},
		{"own-root", localaws.Readings{NameFilesPerContainer: true}, writable(asRoot(clientPod("own-root", alias))), true},
		{"own-writable", localaws.Readings{NameFilesPerContainer: true, NameFilesStayWritable: true}, asRoot(clientPod("own-writable", alias)), true},
		{"own-read-only", localaws.Readings{NameFilesPerContainer: true}, asRoot(clientPod("own-read-only", alias)), false},
		{"own-user", localaws.Readings{NameFilesPerContainer: true}, writable(clientPod("own-user", alias)), true},
	} {
		e.AWS.SetReadings(c.readings)
		e.apply(c.manifest)
		e.waitTask(e.waitPod(c.name, exists), "RUNNING")
		e.inParallel(c.name, func(e *env) {
			client := e.peer(c.name)
			client.expectLookup(outsideName, outsideAddress)
			if !c.works {
				e.waitWarning(client.Pod, "DNSConfigNotApplied", "Services", "/etc/resolv.conf")
				return
			}
			client.expect("tcp api:80", "api-0:8080")
			client.expectLookup("alias.test", "10.200.255.2")
			client.expectLookup(c.name, client.address())
			e.expectNoWarning(client.Pod)
		})
	}
}

// expectNoServices wants the pod to resolve names, and to be told of Services, as a plain task is.
func (p peer) expectNoServices() {
	p.e.t.Helper()
	expect(p.e.t, p.Name+": the name servers", p.resolvConf("nameserver"), []string{network.Gateway})
	p.expectLookup("api", noSuchName)
	p.expectLookup(outsideName, outsideAddress)
}

func TestPodsSayWhatCannotReachAService(t *testing.T) {
	e := startWithPeers(t, options{})
	e.apply(serviceFor("api", "api") + serverPod("api-0"))
	e.peer("api-0").await("tcp api:80", "api-0:8080")
	clusterIP := e.kubectl("get", "service", "api", "-o", "jsonpath={.spec.clusterIP}")
	name := "api." + e.namespace + ".svc"
	calling := func(pod, host, annotations string) string {
		manifest := peerPod(pod, serving(nil, `env: [{name: BACKEND, value: "http://`+host+`:80"}]`))
		return strings.Replace(manifest, "metadata: {", "metadata: {annotations: {"+annotations+"}, ", 1)
	}
	plain := `---
{apiVersion: v1, kind: Pod, metadata: {name: plain, annotations: {fargate-kubelet.io/launcher: "false"}},
  spec: {containers: [{name: main, image: "nginx:1.29", env: [{name: BACKEND, value: "` + name + `"}]}]}}
`
	e.apply(calling("without", name, `fargate-kubelet.io/services: "false"`) + plain +
		calling("literal", clusterIP, "") + calling("fine", name, "") + peerPod("dns", serving(nil, "ports: [{containerPort: 53, protocol: UDP}]")))

	without := e.peer("without")
	without.expectNoServices()
	without.expect("echo $API_SERVICE_HOST", clusterIP)
	without.expectLookup("without", without.address())
	e.waitWarning(without.Pod, "ServiceAccessLimited", "BACKEND", "fargate-kubelet.io/services")
	e.waitWarning(e.waitPod("plain", ready), "ServiceAccessLimited", "BACKEND", "plain task")
	e.waitWarning(e.peer("literal").Pod, "ServiceAccessLimited", "BACKEND", clusterIP)

	dns := e.peer("dns")
	dns.expectNoServices()
	e.waitWarning(dns.Pod, "port 53")

	fine := e.peer("fine")
	fine.expect("tcp "+name+":80", "api-0:8080")
	e.expectNoWarning(fine.Pod)
}

func TestNodeWithServicesOff(t *testing.T) {
	e := startWithPeers(t, options{flags: []string{"--services=false"}})
	e.apply(serviceFor("api", "api") + peerPod("client", serving(nil, "command: [/peer]")))
	client := e.peer("client")
	client.expectNoServices()
	expect(t, "registry requests for a pod that gives a command", len(e.Registry.Requests()), 0)
	e.expectNoWarning(client.Pod)
}

func TestNodeWithoutTheRightsForServices(t *testing.T) {
	e := startWithPeers(t, options{noNode: true})
	user, kubeconfig := e.nodeName, filepath.Join(t.TempDir(), "kubeconfig")
	must(t, e.Plane.WriteKubeconfig(kubeconfig, user))
	grant := func(name, rules string) {
		e.apply("{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: " + name + "}, rules: [" + rules + "]}")
		e.kubectl("create", "clusterrolebinding", name, "--clusterrole", name, "--user", user)
	}
	grant(user, `{apiGroups: [""], resources: [namespaces], verbs: [get]},
  {apiGroups: [coordination.k8s.io, authentication.k8s.io, authorization.k8s.io], resources: ["*"], verbs: ["*"]},
  {apiGroups: [""], verbs: ["*"], resources: [pods, pods/status, nodes, nodes/status, events, configmaps, secrets, services,
    serviceaccounts, serviceaccounts/token, persistentvolumeclaims, persistentvolumes]}`)
	e.startNode("--kubeconfig="+kubeconfig, restartAtOnce)
	e.apply(serviceFor("api", "api") + serverPod("api-0"))
	api := e.peer("api-0")
	api.expectNoServices()
	e.waitWarning(api.Pod, "ServicesUnavailable", "endpointslices")
	expect(t, "the gauge", e.metric("services_unavailable"), 1)

	grant(user+"-services", `{apiGroups: ["", discovery.k8s.io], resources: [namespaces, endpointslices], verbs: [list, watch]}`)
	e.eventually("the node to notice its rights", func() bool { return e.metric("services_unavailable") == 0 })
	e.apply(clientPod("client"))
	e.peer("client").await("tcp api:80", "api-0:8080")
}
