package launcher_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

const taskResolvConf = "nameserver 127.0.0.2\nsearch ec2.internal\n"

// greeter is an endpoint that writes its greeting to each caller.
func greeter(t testing.TB, greeting string) uint16 {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			_, _ = io.WriteString(conn, greeting)
			_ = conn.Close()
		}
	}()
	return uint16(listener.Addr().(*net.TCPAddr).Port)
}

func (k *task) putService(name string, port, target uint16) {
	s := channel.Service{
		ServiceName: channel.ServiceName{Namespace: "shop", Name: name},
		Ports:       []channel.ServicePort{{Port: channel.Port{Number: port}}},
		Endpoints:   []channel.ServiceEndpoint{{Address: netip.MustParseAddr("127.0.0.1"), Targets: []uint16{target}}},
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.services == nil {
		k.services = map[channel.ServiceName]channel.Service{}
	}
	k.services[s.ServiceName] = s
}

func (k *task) sendNames(neighbours ...string) {
	k.send(channel.ToAgent{Discovery: &channel.Discovery{
		Namespaces: &channel.NameChanges{Reset: true, Added: []string{"shop"}},
		Neighbours: &channel.NameChanges{Reset: true, Added: neighbours},
	}})
}

func (k *task) sendClusterPod(containers ...channel.Container) {
	k.write("/etc/resolv.conf", taskResolvConf)
	network := &channel.Network{Hostnames: []string{"web"}, Cluster: &channel.Cluster{Domain: "cluster.local", Namespace: "shop"}}
	k.send(channel.ToAgent{Pod: &channel.Pod{GraceSeconds: 300, Address: "127.0.0.1", Network: network, Containers: containers}})
}

// serviceDialer returns a function that calls a Service through the agent's DNS server, and returns its greeting.
func (k *task) serviceDialer() func(name string, port uint16) (string, error) {
	line, err := k.agentLog.ReadString('\n')
	must(k, err)
	_, server, _ := strings.Cut(strings.TrimSpace(line), "answering DNS on ")
	dialer := net.Dialer{Timeout: patience, Resolver: &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, server)
	}}}
	return func(name string, port uint16) (string, error) {
		conn, err := dialer.Dial("tcp", fmt.Sprintf("%s.shop.svc.cluster.local.:%d", name, port))
		if err != nil {
			return "", err
		}
		defer conn.Close()
		greeting, err := io.ReadAll(conn)
		return string(greeting), err
	}
}

func TestAPodCallsAServiceWithAndWithoutItsNode(t *testing.T) {
	t.Parallel()
	k := startTask(t)
	// A port that is held on 127.0.0.1 is free on the Service's address, and nothing can take it on all addresses.
	port := greeter(t, "not the Service")
	k.putService("api", port, greeter(t, "old"))
	k.sendNames("api", "unused")
	k.start("a")
	k.sendClusterPod(app("a", "cat etc/resolv.conf etc/hosts >seen~; mv seen~ seen; "+idle))
	k.awaitFile("seen")
	for _, want := range []string{"search shop.svc.cluster.local svc.cluster.local cluster.local ec2.internal nameserver 127.0.0.1 options ndots:5", "127.0.0.1 web"} {
		if seen := k.words("seen"); !strings.Contains(seen, want) {
			t.Errorf("the container started with %q, which lacks %q", seen, want)
		}
	}
	k.eventually("HasCluster", func() bool { return k.report.HasCluster })
	call := k.serviceDialer()
	greets := func(want string) bool {
		greeting, _ := call("api", port)
		return greeting == want
	}
	// The node's side of the harness needs the lock that eventually holds.
	awaitGreeting := func(want string) {
		k.eventually("the greeting "+want, func() bool {
			k.mu.Unlock()
			defer k.mu.Lock()
			return greets(want)
		})
	}
	awaitGreeting("old")

	must(t, k.conn.Close())
	_, err := call("unused", port)
	if failure, _ := errors.AsType[*net.DNSError](err); failure == nil || !failure.IsTemporary || failure.IsNotFound {
		t.Errorf("with the node down, an unused Service gives %v", err)
	}
	equal(t, "a call with the node down", greets("old"), true)

	k.putService("api", port, greeter(t, "new"))
	k.connect()
	k.sendNames("api", "unused")
	awaitGreeting("new")
}

func TestAServiceOnTheAgentsPortIsRefusedWithAnEvent(t *testing.T) {
	t.Parallel()
	k := startTask(t)
	port := netip.MustParseAddrPort(k.address).Port()
	k.putService("api", port, greeter(t, "hello"))
	k.sendNames("api")
	k.sendClusterPod(app("a", idle))
	if greeting, err := k.serviceDialer()("api", port); err == nil {
		t.Errorf("the call gave %q", greeting)
	}
	k.awaitEvent("ServiceUnreachable", fmt.Sprintf("Service shop/api: its name does not resolve, because this pod uses port %d/TCP", port))
}

func TestAPodThatOwnsPort53RunsWithoutServices(t *testing.T) {
	t.Parallel()
	k := startTask(t)
	k.send(channel.ToAgent{Discovery: &channel.Discovery{TargetedPorts: &[]channel.Port{{Number: 53, UDP: true}}}})
	k.start("a")
	k.sendClusterPod(app("a", idle))
	k.await("a", ready)
	k.awaitEvent("ServicesUnavailable", "port 53")
	equal(t, "resolv.conf", k.read("/etc/resolv.conf"), taskResolvConf)
}

// BenchmarkServiceCall looks a Service up and calls it, and reports the launcher's memory after that.
func BenchmarkServiceCall(b *testing.B) {
	k := startTask(b)
	port := greeter(b, "hello")
	k.putService("api", port, port)
	k.sendNames("api")
	shim := k.start("a")
	k.sendClusterPod(app("a", idle))
	k.await("a", ready)
	call := k.serviceDialer()
	for b.Loop() {
		_, err := call("api", port)
		must(b, err)
	}
	b.ReportMetric((k.agent.kibibytes()+shim.kibibytes())/1024, "PSS-MiB")
}
