package agent

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/etc"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/local"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/resolver"
)

func TestAFailedBindLeavesThePodTheTasksResolver(t *testing.T) {
	held, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer held.Close()
	const tasks = "nameserver 10.0.0.2\n"
	cluster := &channel.Cluster{Domain: "cluster.local", Namespace: "shop"}
	for title, spec := range map[string]*channel.Network{
		"ClusterFirst": {Cluster: cluster},
		"None":         {Cluster: cluster, OnlyOwn: true, Nameservers: []string{channel.DNSHost}},
	} {
		root, events := t.TempDir(), ""
		if err := (etc.File{Path: etc.ResolvConfPath, Text: tasks}).Mend(root); err != nil {
			t.Fatal(err)
		}
		n := newNetwork(local.Root(root), func(reason, message string) { events += reason + ": " + message })
		n.dns = netip.MustParseAddrPort(held.LocalAddr().String())
		n.setUp(&channel.Pod{Network: spec}, 1)
		if !strings.HasPrefix(events, "ServicesUnavailable") || !strings.Contains(events, "address already in use") {
			t.Errorf("%s: the Events are %q", title, events)
		}
		if got, err := os.ReadFile(filepath.Join(root, etc.ResolvConfPath)); string(got) != tasks {
			t.Errorf("%s: resolv.conf has %q (%v)", title, got, err)
		}
	}
}

func TestLookUpsDoNotOutrunTheNode(t *testing.T) {
	view := resolver.NewView(nil, nil)
	server, err := resolver.Listen(netip.MustParseAddrPort("127.0.0.1:0"), "cluster.local", view, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer server.Close()
	link := view.Connect()
	defer link.Close()
	link.Receive(&channel.Discovery{})
	client, err := dns.Dial("udp", server.Address().String())
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	ours, nodes := net.Pipe()
	defer nodes.Close()
	began := time.Now()
	go sendInterests(ours, link)
	const messages = interestBurst + 11
	for i := range messages {
		if err := client.WriteMsg(new(dns.Msg).SetQuestion(fmt.Sprint("s", i, ".shop.svc.cluster.local."), dns.TypeA)); err != nil {
			t.Fatal(err)
		}
		if message, err := channel.ReadFromAgent(nodes); err != nil || len(message.Interest.Subscribe) != 1 {
			t.Fatalf("got %+v and %v", message, err)
		}
	}
	// A slow machine only makes this truer.
	if took := time.Since(began); took < 9*time.Second/interestsPerSecond {
		t.Errorf("%d messages were sent in %v", messages, took)
	}
}
