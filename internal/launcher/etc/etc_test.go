package etc

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

var (
	agent   = netip.MustParseAddr("127.0.0.53")
	cluster = &channel.Cluster{Domain: "cluster.local", Namespace: "shop"}
	task    = Original{
		Hosts:      "127.0.0.1 localhost\n10.0.0.7 ip-10-0-0-7.ec2.internal # the task\n",
		ResolvConf: "; from DHCP\nsearch old\nsearch ec2.internal. .\nnameserver 10.0.0.2\noptions timeout:2\noptions rotate timeout:1",
		Hostname:   "ip-10-0-0-7.ec2.internal",
	}
)

const clusterSearch = "search shop.svc.cluster.local svc.cluster.local cluster.local ec2.internal"

func equal[T any](t *testing.T, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func textOf(files []File, path string) string {
	if i := slices.IndexFunc(files, func(f File) bool { return f.Path == path }); i >= 0 {
		return files[i].Text
	}
	return ""
}

func domains(count, length int) (names []string) {
	for i := range count {
		names = append(names, fmt.Sprintf("%0*d", length, i))
	}
	return names
}

func TestResolvConf(t *testing.T) {
	searchLine := func(names []string) string { return "search " + strings.Join(names, " ") + "\n" }
	for name, c := range map[string]struct {
		network       channel.Network
		noAgent       bool
		want, warning string
	}{
		"ClusterFirst":               {network: channel.Network{Cluster: cluster}, want: clusterSearch + "\nnameserver 127.0.0.53\noptions ndots:5\n"},
		"ClusterFirst with no agent": {network: channel.Network{Cluster: cluster}, noAgent: true},
		"ClusterFirst with dnsConfig": {
			network: channel.Network{Cluster: cluster, Nameservers: []string{"192.0.2.1"}, Searches: []string{"cluster.local", "corp"}, Options: []string{"edns0", "ndots:2"}},
			want:    clusterSearch + " corp\nnameserver 127.0.0.53\nnameserver 192.0.2.1\noptions ndots:2 edns0\n",
		},
		"Default": {},
		"Default with dnsConfig": {
			network: channel.Network{Nameservers: []string{"10.0.0.2", "192.0.2.1"}, Options: []string{"timeout:5"}},
			want:    "search ec2.internal\nnameserver 10.0.0.2\nnameserver 192.0.2.1\noptions timeout:5 rotate\n",
		},
		"None": {network: channel.Network{OnlyOwn: true, Nameservers: []string{"192.0.2.1"}}, want: "nameserver 192.0.2.1\n"},
		"None that asks for the cluster": {
			network: channel.Network{OnlyOwn: true, Cluster: cluster, Nameservers: []string{"192.0.2.1"}, Searches: []string{"svc.cluster.local"}},
			want:    "search svc.cluster.local\nnameserver 127.0.0.53\n",
		},
		"None that asks for the cluster, with no agent": {
			network: channel.Network{OnlyOwn: true, Cluster: cluster, Nameservers: []string{channel.DNSHost}}, noAgent: true, want: "nameserver 10.0.0.2\n",
		},
		"too many servers": {
			network: channel.Network{Cluster: cluster, Nameservers: []string{"192.0.2.1", "192.0.2.2", "192.0.2.3"}},
			want:    clusterSearch + "\nnameserver 127.0.0.53\nnameserver 192.0.2.1\nnameserver 192.0.2.2\noptions ndots:5\n", warning: "Nameserver limits",
		},
		"too many domains":  {network: channel.Network{OnlyOwn: true, Searches: domains(33, 2)}, want: searchLine(domains(32, 2)), warning: "Search Line limits"},
		"too long a line":   {network: channel.Network{OnlyOwn: true, Searches: domains(9, 250)}, want: searchLine(domains(8, 250)), warning: "Search Line limits"},
		"too long a domain": {network: channel.Network{OnlyOwn: true, Searches: append(domains(1, 254), "corp")}, want: "search corp\n", warning: "Search Line limits"},
		"an option of two lines": {
			network: channel.Network{OnlyOwn: true, Options: []string{"a\nnameserver 192.0.2.1", "rotate"}}, want: "options rotate\n", warning: "control character",
		},
	} {
		t.Run(name, func(t *testing.T) {
			dns := agent
			if c.noAgent {
				dns = netip.Addr{}
			}
			files, warnings := Wanted(&channel.Pod{Network: &c.network}, task, dns)
			equal(t, c.want, textOf(files, ResolvConfPath))
			if got := strings.Join(warnings, "\n"); !strings.Contains(got, c.warning) || (got == "") != (c.warning == "") {
				t.Errorf("warnings are %q, want %q", got, c.warning)
			}
		})
	}
}

func TestHosts(t *testing.T) {
	pod := &channel.Pod{Address: "10.0.0.7", Network: &channel.Network{Hostnames: []string{"web-0.web.shop.svc.cluster.local", "web-0"}}}
	const want = hostsHeader + "10.0.0.7\tweb-0.web.shop.svc.cluster.local\tweb-0\n10.0.0.7\tip-10-0-0-7.ec2.internal\n"
	for _, original := range []Original{task, {Hostname: task.Hostname}} {
		files, _ := Wanted(pod, original, agent)
		equal(t, want, textOf(files, HostsPath))
	}
	pod.Hosts = []string{"192.0.2.1\ta\tb"}
	files, _ := Wanted(pod, task, agent)
	equal(t, want+"\n# Entries added by HostAliases.\n192.0.2.1\ta\tb\n", textOf(files, HostsPath))
}

func TestUpstreams(t *testing.T) {
	original := Original{ResolvConf: "nameserver 10.0.0.2 # VPC\n#nameserver 10.0.0.3\nnameserver\nnameserver bad\r\nnameserver\tfd00::2\r\nnameserver 10.0.0.2"}
	for want, network := range map[string]channel.Network{
		"[10.0.0.2 fd00::2]":           {Nameservers: []string{"192.0.2.1"}},
		"[192.0.2.1 2001:db8::1]":      {OnlyOwn: true, Nameservers: []string{"192.0.2.1", "2001:db8::1"}},
		"[10.0.0.2 fd00::2 192.0.2.1]": {OnlyOwn: true, Nameservers: []string{channel.DNSHost, "192.0.2.1"}},
		"[192.0.2.1 10.0.0.2 fd00::2]": {OnlyOwn: true, Nameservers: []string{"192.0.2.1", channel.DNSHost}},
	} {
		equal(t, want, fmt.Sprint(original.Upstreams(&network)))
	}
}

func rootWith(t *testing.T, original Original) string {
	root := t.TempDir()
	must(t, writeInPlace(filepath.Join(root, HostsPath), original.Hosts))
	must(t, writeInPlace(filepath.Join(root, ResolvConfPath), original.ResolvConf))
	return root
}

func TestInstallWritesInPlace(t *testing.T) {
	root, container := rootWith(t, task), t.TempDir()
	// A hard link shows what a bind mount would.
	must(t, os.Mkdir(filepath.Join(container, "etc"), 0o755))
	must(t, os.Link(filepath.Join(root, ResolvConfPath), filepath.Join(container, ResolvConfPath)))
	files, _ := Wanted(&channel.Pod{Network: &channel.Network{OnlyOwn: true, Nameservers: []string{"192.0.2.1"}}}, Read(root), agent)
	_, err := Install(root, files)
	must(t, err)
	equal(t, "nameserver 192.0.2.1\n", Read(container).ResolvConf)
}

func TestShimsCanMendWhatTheAgentCouldNot(t *testing.T) {
	root, container := t.TempDir(), rootWith(t, task)
	must(t, os.MkdirAll(filepath.Join(root, HostsPath), 0o755))
	files, _ := Wanted(&channel.Pod{Network: &channel.Network{Cluster: cluster}}, task, agent)
	files, err := Install(root, files)
	if err == nil {
		t.Error("a folder was taken for the hosts file")
	}
	equal(t, textOf(files, ResolvConfPath), Read(root).ResolvConf)
	must(t, files[0].Mend(container))
	equal(t, files[0].Text, Read(container).Hosts)
}

func TestWithNoNetworkOnlyAliasesAreAdded(t *testing.T) {
	files, _ := Wanted(&channel.Pod{}, task, agent)
	equal(t, nil, files)
	root := rootWith(t, task)
	files, _ = Wanted(&channel.Pod{Hosts: []string{"192.0.2.1\tdb"}}, task, agent)
	files, err := Install(root, files)
	must(t, err)
	must(t, files[0].Mend(root))
	equal(t, task.Hosts+"192.0.2.1\tdb\n", Read(root).Hosts)
	equal(t, task.ResolvConf, Read(root).ResolvConf)
}

func FuzzWanted(f *testing.F) {
	f.Add(task.Hosts, task.ResolvConf, "ndots:2")
	f.Add("::1\nx y\r\n10.0.0.1 a;b", "search\nnameserver\noptions :\ndomain a..", "a\nnameserver 192.0.2.1")
	f.Fuzz(func(t *testing.T, hosts, resolv, option string) {
		pod := &channel.Pod{Address: "10.0.0.7", Network: &channel.Network{Cluster: cluster, Hostnames: []string{"web"}, Options: []string{option}}}
		original := Original{Hosts: hosts, ResolvConf: resolv, Hostname: "task"}
		files, _ := Wanted(pod, original, agent)
		conf := parseResolvConf(textOf(files, ResolvConfPath))
		equal(t, []string{agent.String()}, conf.servers)
		equal(t, "shop.svc.cluster.local", conf.searches[0])
		if len(conf.searches) > maxSearches || len(strings.Join(conf.searches, " ")) > maxSearchChars {
			t.Errorf("the search line is too long: %q", conf.searches)
		}
		var own []string
		for fields := range entries(textOf(files, HostsPath)) {
			if _, err := netip.ParseAddr(fields[0]); err != nil || len(fields) < 2 {
				t.Errorf("bad line in hosts: %q", fields)
			}
			if slices.Contains(fields[1:], "web") {
				own = append(own, fields[0])
			}
		}
		equal(t, []string{pod.Address}, own)

		pod.Network.Cluster = nil
		files, _ = Wanted(pod, original, agent)
		for _, server := range (Original{ResolvConf: textOf(files, ResolvConfPath)}).Upstreams(pod.Network) {
			if !slices.Contains(original.Upstreams(pod.Network), server) {
				t.Errorf("%v is not one of the task's servers", server)
			}
		}
		once := withLines(hosts, option+"\n")
		equal(t, true, strings.HasPrefix(once, hosts))
		equal(t, once, withLines(once, option+"\n"))
	})
}
