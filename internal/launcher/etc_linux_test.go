package launcher_test

import (
	"os"
	"strings"
	"testing"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/etc"
)

const (
	givenResolvConf = "nameserver 127.0.0.2\n"
	podResolvConf   = "search corp.test\nnameserver 127.0.0.2\n"
)

// startWithEtc returns once the agent has written its copies, and before any shim has started.
func startWithEtc(t *testing.T, c channel.Container) *task {
	k := startTask(t)
	k.write(etc.HostsPath, "127.0.0.1 localhost\n")
	k.write(etc.ResolvConfPath, givenResolvConf)
	k.send(channel.ToAgent{Pod: &channel.Pod{
		RunsToCompletion: true, Address: "127.0.0.1", Containers: []channel.Container{c}, Hosts: []string{"192.0.2.1\tdb"},
		Network: &channel.Network{Hostnames: []string{"web-0"}, Searches: []string{"corp.test"}},
	}})
	k.eventually("the agent's report of the pod", func() bool { return k.report.HasPod && k.read(etc.ResolvConfPath) == podResolvConf })
	return k
}

// unshare leaves the shims without the agent's copy of a file.
func (k *task) unshare(path string) {
	must(k, os.Rename(k.root.Path(path), k.root.Path(path+".agent")))
}

func TestShimMendsItsOwnCopies(t *testing.T) {
	t.Parallel()
	k := startWithEtc(t, app("a", "cat etc/resolv.conf etc/hosts"))
	k.unshare(etc.HostsPath)
	k.unshare(etc.ResolvConfPath)
	k.write(etc.HostsPath, "127.0.0.1 localhost\n")
	k.write(etc.ResolvConfPath, givenResolvConf)
	seen := k.start("a").exits(0)
	equal(t, "what the program saw", seen, podResolvConf+k.read(etc.HostsPath+".agent"))
	equal(t, "has the pod's name", strings.Contains(seen, "127.0.0.1\tweb-0\n"), true)
}

func TestShimSaysWhatWillNotResolve(t *testing.T) {
	t.Parallel()
	k := startWithEtc(t, app("a", "true"))
	k.unshare(etc.HostsPath)
	// Not even root can write this.
	k.mkdir(etc.HostsPath)
	a := k.start("a")
	k.awaitEvent("DNSConfigNotApplied", "hostAliases and the pod's own name will not resolve")
	a.exits(0)
}

func TestShimKeepsThePodsOwnFiles(t *testing.T) {
	t.Parallel()
	const mounted, edited = "192.0.2.9 mine\n", "nameserver 127.0.0.9\n"
	c := app("a", "cat etc/hosts etc/resolv.conf")
	c.Symlinks = []channel.Symlink{{Path: etc.HostsPath, Target: "/mine/hosts"}}
	k := startWithEtc(t, c)
	k.unshare(etc.HostsPath)
	k.write("/mine/hosts", mounted)
	// An init container may do this to the shared copy.
	k.write(etc.ResolvConfPath, edited)
	equal(t, "what the program saw", k.start("a").exits(0), mounted+edited)
}

func TestOlderNodesHostAliasesHoldTheContainer(t *testing.T) {
	t.Parallel()
	k := startTask(t)
	k.mkdir(etc.HostsPath)
	k.send(channel.ToAgent{Pod: &channel.Pod{Containers: []channel.Container{app("a", "true")}, Hosts: []string{"192.0.2.1\tdb"}}})
	k.start("a")
	waiting := k.await("a", func(c status) bool { return c.Reason == "CreateContainerError" })
	equal(t, "names hostAliases", strings.HasPrefix(waiting.Message, "add hostAliases: "), true)
}
