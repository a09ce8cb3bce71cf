package e2e

import (
	"context"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/pause"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/network"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/registry"
)

// Every call over TCP here also shows a half-close: a peer answers only after one.
func TestServicesCarryTraffic(t *testing.T) {
	e := startWithPeers(t, options{})
	e.apply(clientPod("client"))
	e.inParallel("ports", checkServicePorts)
	e.inParallel("no selector", checkEndpointOutsideTasks)
	e.inParallel("ready, terminating and no endpoints", checkEndpointChoice)
	e.inParallel("affinity", checkAffinity)
	e.inParallel("a rolling update", checkRollingUpdate)
	e.inParallel("a Service on the caller's own port", checkOwnPort)
}

func endpointSlice(service, ports string, addresses ...string) string {
	return fmt.Sprintf(`---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: %s, labels: {kubernetes.io/service-name: %[1]s}},
  addressType: IPv4, ports: [%s], endpoints: [{addresses: [%s]}]}
`, service, ports, strings.Join(addresses, "]}, {addresses: ["))
}

func checkServicePorts(e *env) {
	e.apply(peerPod("ports-old", serving([]int{8080, 8081}, "ports: [{name: web, containerPort: 8080}]")) +
		peerPod("ports-new", serving([]int{8081, 8082}, "ports: [{name: web, containerPort: 8082}]")) +
		serviceWith("ports", `selector: {app: ports}, ports: [{name: named, port: 80, targetPort: web}, {name: same, port: 8081},
  {name: differing, port: 443, targetPort: 8081}, {name: datagrams, port: 514, targetPort: 8081, protocol: UDP}]`))
	client := e.peer("client")
	client.awaitServers("tcp ports:80", "ports-old:8080", "ports-new:8082")
	for _, command := range []string{"tcp ports:8081", "tcp ports:443", "udp ports:514"} {
		client.awaitServers(command, "ports-old:8081", "ports-new:8081")
	}
	client.expect("tcp ports:514", "refused")

	e.kubectl("patch", "service", "ports", "--type=json", "-p", `[{"op": "replace", "path": "/spec/ports/2/port", "value": 444}]`)
	client.awaitServers("tcp ports:444", "ports-old:8081", "ports-new:8081")
	client.await("tcp ports:443", "refused")
}

// The server stands for a pod on an ordinary node.
func checkEndpointOutsideTasks(e *env) {
	listener, err := net.Listen("tcp", network.Gateway+":0")
	must(e.t, err)
	defer listener.Close()
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			request, _ := io.ReadAll(conn)
			fmt.Fprintf(conn, "elsewhere %s", request)
			_ = conn.Close()
		}
	}()
	e.apply(serviceWith("manual", "ports: [{port: 5432}]") + endpointSlice("manual", fmt.Sprintf("{port: %d}", listener.Addr().(*net.TCPAddr).Port), network.Gateway))
	e.peer("client").await("tcp manual:5432", "elsewhere")
}

func checkEndpointChoice(e *env) {
	e.apply(serviceFor("pool", "pool") + serverPod("pool-a") + serverPod("pool-b"))
	client, a, b := e.peer("client"), e.peer("pool-a"), e.peer("pool-b")
	awaitServers := func(want ...string) {
		e.t.Helper()
		client.awaitServers("tcp pool:80", want...)
		client.awaitServers("udp pool:80", want...)
	}
	awaitServers("pool-a:8080", "pool-b:8080")
	b.expect("ready false")
	awaitServers("pool-a:8080")
	b.expect("ready true")
	awaitServers("pool-a:8080", "pool-b:8080")

	a.expect("linger true")
	e.kubectl("delete", "pod", a.Name, "--wait=false", "--grace-period=600")
	awaitServers("pool-b:8080")
	b.expect("ready false")
	awaitServers("pool-a:8080")

	a.expect("linger false")
	e.waitGone(a.Pod)
	client.awaitServers("tcp pool:80", "refused")
	b.expect("ready true")
	client.await("tcp pool:80", "pool-b:8080")
}

func checkAffinity(e *env) {
	e.apply(serviceFor("sticky", "sticky", "sessionAffinity: ClientIP") + serviceFor("spread", "sticky") + serverPod("sticky-a") + serverPod("sticky-b"))
	client, a, b := e.peer("client"), e.peer("sticky-a"), e.peer("sticky-b")
	client.awaitServers("tcp spread:80", "sticky-a:8080", "sticky-b:8080")
	var chosen string
	e.eventually("an endpoint", func() bool {
		chosen = client.ask("tcp sticky:80")
		return strings.HasPrefix(chosen, "sticky-")
	})
	expect(e.t, "the servers called", client.servers("tcp sticky:80"), []string{chosen})

	if chosen != "sticky-a:8080" {
		a, b = b, a
	}
	a.expect("ready false")
	client.awaitServers("tcp sticky:80", b.Name+":8080")
	a.expect("ready true")
	client.awaitServers("tcp spread:80", "sticky-a:8080", "sticky-b:8080")
	expect(e.t, "the servers called once the first is back", client.servers("tcp sticky:80"), []string{b.Name + ":8080"})
}

func checkRollingUpdate(e *env) {
	e.apply(serviceFor("rolling", "rolling") + fmt.Sprintf(`---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: rolling}, spec: {
  replicas: 2, strategy: {rollingUpdate: {maxUnavailable: 0, maxSurge: 1}}, selector: {matchLabels: {app: rolling}},
  template: {metadata: {labels: {app: rolling}}, spec: {%s}}}}
`, apps(serving([]int{8080}))))
	client, old := e.peer("client"), e.waitPods("app=rolling", 2, ready)
	names := func(pods []*corev1.Pod) []string { return []string{pods[0].Name + ":8080", pods[1].Name + ":8080"} }
	client.awaitServers("tcp rolling:80", names(old)...)
	call := "tcp " + client.serviceAddress("rolling") + ":80"

	ctx, stop := context.WithCancel(e.t.Context())
	var caller sync.WaitGroup
	defer caller.Wait()
	defer stop()
	caller.Go(func() {
		for calls := 1; pause.For(ctx, 5*time.Millisecond) == nil; calls++ {
			if answer := client.ask(call); !strings.HasPrefix(answer, "rolling-") {
				e.t.Errorf("call %d: %s", calls, answer)
				return
			}
		}
	})
	e.kubectl("rollout", "restart", "deployment/rolling")
	e.waitGone(old[0])
	e.waitGone(old[1])
	client.awaitServers(call, names(e.waitPods("app=rolling", 2, ready))...)
}

// A port can be a pod's own in several ways here. The init container's look-up comes before the server binds it.
func checkOwnPort(e *env) {
	must(e.t, e.Registry.Add("exposing:1", registry.Image{Base: "peer:1", Expose: []string{"9080/tcp"}}))
	const port = "ports: [{port: 9080}]"
	e.apply(peerPod("reviews", serving([]int{9080})) + serviceWith("reviews", "selector: {app: reviews}, "+port) +
		serviceWith("moved", "selector: {app: reviews}, ports: [{port: 9080, targetPort: 9081}]") + serviceWith("targeted", "selector: {app: targeted}, "+port))
	reviews := e.peer("reviews")
	e.peer("client").await("tcp reviews:9080", "reviews:9080")

	early := "initContainers: [" + runningOnce("init", "tcp", "reviews:9080") + "]"
	commanded := strings.NewReplacer(`"peer:1", `, `"exposing:1", command: [/peer], `).Replace
	e.apply(peerPod("declared", serving([]int{9080}, "ports: [{containerPort: 9080}]"), early) + peerPod("targeted", serving([]int{9080}), early) +
		strings.ReplaceAll(peerPod("exposed", serving([]int{9080}), early), "peer:1", "exposing:1") + commanded(clientPod("forerunner")))
	// No pod waits for the image of a container that has a command, so an earlier such pod has it read.
	e.peer("forerunner")
	e.apply(commanded(peerPod("commanded", serving([]int{9080}), early)))
	for _, name := range []string{"declared", "targeted", "exposed", "commanded"} {
		server := e.peer(name)
		expect(e.t, name+": the init container's call", e.waitLog(server.Pod, "init", ""), "reviews:9080")
		expect(e.t, name+": the columns", e.columns(name), "1/1 Running 0")
		server.expectLookup("reviews", reviews.address())
		server.expect("tcp reviews:9080", "reviews:9080")
		server.expectLookup("moved."+e.namespace+".svc.cluster.local", tryAgain)
		e.waitWarning(server.Pod, "moved", "9080")
	}

	e.apply(serviceWith("mapped", "selector: {app: mapped}, ports: [{port: 9080, targetPort: 9081}]") + peerPod("mapped", serving([]int{9081})) +
		strings.ReplaceAll(clientPod("worker"), "peer:1", "exposing:1"))
	worker := e.peer("worker")
	worker.await("tcp mapped:9080", "mapped:9081")
	e.waitWarning(worker.Pod, "mapped", "has taken port 9080")
}
