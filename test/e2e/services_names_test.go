package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/network"
)

const customDomain = "corp.test"

func TestServicesHaveTheirNames(t *testing.T) {
	e := startWithPeers(t, options{flags: []string{"--cluster-domain=" + customDomain}})
	e.addWhoami()
	e.apply(serviceFor("api", "api") + serverPod("api") + clientPod("client"))
	e.peer("client").await("tcp api:80", "api:8080")

	e.inParallel("short and full names", checkServiceNames)
	e.inParallel("an init container's first instruction", checkFirstInstruction)
	e.inParallel("a Service made later", checkLaterService)
	e.inParallel("a StatefulSet's members", checkMembers)
	e.inParallel("more members than a datagram holds", checkLargeAnswer)
	e.inParallel("ExternalName", checkExternalName)
	e.inParallel("dnsPolicy and dnsConfig", checkDNSSettings)
	e.inParallel("hosts", checkHosts)
}

// fullName is that of a Service in the test's namespace, or of a name below one.
func (e *env) fullName(name string) string { return name + "." + e.namespace + ".svc." + customDomain }

func checkServiceNames(e *env) {
	client := e.peer("client")
	address := client.serviceAddress("api")
	for _, name := range []string{"api", "API", "api." + e.namespace, "api." + e.namespace + ".svc", e.fullName("api"), e.fullName("api") + "."} {
		client.expectLookup(name, address)
		client.expect("tcp "+name+":80", "api:8080")
	}
	for _, name := range []string{"absent", "absent.default", "api.absent.svc", e.fullName("absent"), "api." + e.namespace + ".svc.cluster.local", "absent.outside.test"} {
		client.expectLookup(name, noSuchName)
	}
	client.expectLookup(outsideName, outsideAddress)
	client.expectLookup(outsideShortName, outsideAddress)
	client.expectLookup("kubernetes.default", client.serviceAddress("kubernetes.default.svc"))
	client.expect("srv _tcp._tcp.api", e.fullName("api")+".:80")
	client.expect("srv _udp._udp."+e.fullName("api"), e.fullName("api")+".:80")
	client.expect("srv _udp._tcp.api", noSuchName)
	client.expect("ptr "+address, e.fullName("api")+".")
	client.expect("ptr "+e.kubectl("get", "service", "api", "-o", "jsonpath={.spec.clusterIP}"), e.fullName("api")+".")
	expect(e.t, "the search path", client.resolvConf("search"), []string{e.namespace + ".svc." + customDomain, "svc." + customDomain, customDomain, "ec2.internal"})
	expect(e.t, "the options", client.resolvConf("options"), []string{"ndots:5"})
	e.expectNoWarning(client.Pod)
}

func checkFirstInstruction(e *env) {
	const whoami = `{name: whoami, image: "whoami:1", ` + restricted + `,
  env: [{name: KUBERNETES_SERVICE_HOST, value: kubernetes.default.svc}, {name: KUBERNETES_SERVICE_PORT, value: "443"}]}`
	e.apply(peerPod("first", runningOnce("main", "tcp", "$(API_SERVICE_HOST):$(API_SERVICE_PORT)"), "restartPolicy: Never",
		"initContainers: ["+runningOnce("init", "tcp", "api:80")+", "+whoami+", "+runningOnce("link", "udp", "$(API_PORT_80_UDP_ADDR):$(API_SERVICE_PORT_UDP)")+"]"))
	for _, container := range []string{"init", "link", "main"} {
		expect(e.t, container, e.finalLogs("first", container), []string{"api:8080"})
	}
	expect(e.t, "the API server's answer", e.finalLogs("first", "whoami"), []string{"201 system:serviceaccount:" + e.namespace + ":default"})
}

func checkLaterService(e *env) {
	client := e.peer("client")
	client.expectLookup("later", noSuchName)
	e.apply(serviceFor("later", "api"))
	client.await("tcp later:80", "api:8080")
	e.kubectl("delete", "service", "later")
	client.await("go later", noSuchName)

	other := e.namespace + "-later"
	client.expectLookup("db."+other, noSuchName)
	e.kubectl("create", "namespace", other)
	e.t.Cleanup(func() { _, _ = e.tryKubectl("", "delete", "namespace", other, "--wait=false") })
	e.kubectl("create", "service", "externalname", "db", "--external-name", outsideName, "--namespace", other)
	client.await("go db."+other, outsideAddress)
}

func checkMembers(e *env) {
	e.apply(serviceFor("members", "member", "clusterIP: None") + serviceFor("everyone", "member", "clusterIP: None", "publishNotReadyAddresses: true") + fmt.Sprintf(`---
{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: member}, spec: {
  serviceName: members, replicas: 2, podManagementPolicy: Parallel, selector: {matchLabels: {app: member}},
  template: {metadata: {labels: {app: member}}, spec: {%s}}}}
`, apps(serving([]int{8080}))))
	client, first, second := e.peer("client"), e.peer("member-0"), e.peer("member-1")
	client.await("go members", first.address(), second.address())
	client.expectLookup("members", first.address(), second.address())
	client.expectLookup("member-1.members", second.address())
	client.expectLookup("member-2.members", noSuchName)
	client.expect("srv _tcp._tcp.members", e.fullName("member-0.members")+".:8080", e.fullName("member-1.members")+".:8080")
	if names := client.ask("ptr " + first.address()); !slices.Contains(strings.Split(names, ", "), e.fullName("member-0.members")+".") {
		e.t.Errorf("the names of member-0's address: %s", names)
	}
	first.expect("tcp member-1.members:8080", "member-1:8080")

	second.expect("ready false")
	client.await("go members", first.address())
	client.expectLookup("member-1.members", noSuchName)
	client.await("go everyone", first.address(), second.address())
}

func checkLargeAnswer(e *env) {
	var addresses []string
	for i := range 100 {
		addresses = append(addresses, fmt.Sprint("10.200.254.", i+1))
	}
	e.apply(serviceWith("many", "clusterIP: None") + endpointSlice("many", "", addresses...))
	client := e.peer("client")
	client.await("go many", addresses...)
	client.expect("glibc many", addresses...)
	// Before 1.2.4, musl makes do with what a truncated answer holds.
	for address := range strings.SplitSeq(client.ask("musl many"), ", ") {
		expect(e.t, "musl's "+address+" is a member", slices.Contains(addresses, address), true)
	}
}

func checkExternalName(e *env) {
	e.apply(serviceWith("db", "type: ExternalName, externalName: "+outsideName) + serviceWith("alias", "type: ExternalName, externalName: "+e.fullName("api")))
	client := e.peer("client")
	client.await("go db", outsideAddress)
	client.expectLookup("db", outsideAddress)
	client.expect("cname db", outsideName+".")
	client.await("tcp alias:80", "api:8080")
	client.expectLookup("alias", client.serviceAddress("api"))
}

func checkDNSSettings(e *env) {
	e.apply(clientPod("added", `dnsConfig: {searches: [outside.test], options: [{name: ndots, value: "2"}, {name: edns0}]}`) +
		clientPod("vpc", "dnsPolicy: Default") +
		clientPod("own", "dnsPolicy: None", "dnsConfig: {nameservers: ["+network.Gateway+"], searches: [outside.test]}"))

	added := e.peer("added")
	added.expect("tcp api."+e.namespace+":80", "api:8080")
	added.expectLookup("db.outside.test", outsideAddress)
	expect(e.t, "the added search path", added.resolvConf("search")[3:], []string{"ec2.internal", "outside.test"})
	expect(e.t, "the merged options", listOf(added.resolvConf("options")), "edns0, ndots:2")

	vpc := e.peer("vpc")
	vpc.expectLookup(e.fullName("api"), noSuchName)
	vpc.expectLookup(outsideShortName, outsideAddress)

	own := e.peer("own")
	expect(e.t, "the pod's own servers", own.resolvConf("nameserver"), []string{network.Gateway})
	own.expectLookup("db", outsideAddress)
	own.expectLookup(outsideShortName, noSuchName)
	own.expectLookup(e.fullName("api"), noSuchName)
}

func checkHosts(e *env) {
	e.apply(clientPod("named", "hostname: leader", "subdomain: group", "hostAliases: [{ip: 10.200.255.2, hostnames: [alias.test, second]}]") + cuedPod("own-name-in-hosts", `
  restartPolicy: Never
  hostname: member-0
  subdomain: members
  containers:
    - name: main
      BOX
      env: [{name: ADDRESS, valueFrom: {fieldRef: {fieldPath: status.podIP}}}]
      command: [sh, -c, 'httpd -p $ADDRESS:8080 && nc $HOSTNAME 8080 </dev/null && echo reached']`))
	named := e.peer("named")
	for _, name := range []string{"$HOSTNAME", "leader", e.fullName("leader.group")} {
		named.expectLookup(name, named.address())
	}
	named.expectLookup("alias.test", "10.200.255.2")
	named.expectLookup("second", "10.200.255.2")
	expect(e.t, "aliases in hosts", strings.Count(named.ask("cat /etc/hosts"), "alias.test"), 1)
	e.expectNoWarning(named.Pod)
	expect(e.t, "a server called by its own name", e.finalLogs("own-name-in-hosts", "main"), []string{"reached"})
}
