package launcher_test

import (
	"debug/elf"
	"fmt"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

func TestRunOncePodKeepsOrderWithNoNode(t *testing.T) {
	t.Parallel()
	k := startTask(t)
	first := app("init", "until [ -e go ]; do sleep 0.02; done; echo init >>order")
	first.Role = channel.RoleInit
	k.sendPod(true, first, server("s1", channel.RoleSidecar), server("s2", channel.RoleSidecar),
		app("a", "echo a >>order; touch a; exit 3"), app("b", "until [ -e a ]; do sleep 0.02; done; sleep 0.3; echo b >>order"))
	b, a, s2, s1, init := k.start("b"), k.start("a"), k.start("s2"), k.start("s1"), k.start("init")
	k.await("init", func(c status) bool { return c.Started })
	must(t, k.conn.Close())
	k.write("go", "")
	k.agent.exits(0)
	for p, code := range map[*process]int{init: 0, s1: 0, s2: 0, a: 3, b: 0} {
		p.exits(code)
	}
	equal(t, "the order", k.words("order"), "init +s1 +s2 a b -s2 -s1")
}

func TestSidecarsStopLastWhoeverIsSignalledFirst(t *testing.T) {
	t.Parallel()
	for _, order := range []string{"s1 s2 agent a", "agent a s2 s1", "agent"} {
		k := startTask(t)
		k.sendPod(false, server("s1", channel.RoleSidecar), server("s2", channel.RoleSidecar), server("a", channel.RoleApp))
		all := map[string]*process{"agent": k.agent, "s1": k.start("s1"), "s2": k.start("s2"), "a": k.start("a")}
		k.await("a", ready)
		for name := range strings.FieldsSeq(order) {
			_ = all[name].cmd.Process.Signal(syscall.SIGTERM)
		}
		for _, p := range all {
			p.exits(0)
		}
		equal(t, "the order after "+order, k.words("order"), "+s1 +s2 +a -a -s2 -s1")
	}
}

func TestFailedInitContainerEndsTheTask(t *testing.T) {
	t.Parallel()
	k := startTask(t)
	first := app("init", "exit 5")
	first.Role = channel.RoleInit
	k.sendPod(false, first, app("a", "echo ran"), app("never-started", "true"))
	a := k.start("a")
	k.start("init").exits(5)
	k.agent.exits(0)
	equal(t, "the log", a.exits(143), "")
}

func TestSidecarRestartsWithBackOff(t *testing.T) {
	t.Parallel()
	k := startTask(t)
	side := app("side", "exit 4")
	side.Role = channel.RoleSidecar
	k.sendPod(true, side, app("a", "until [ -e go ]; do sleep 0.02; done"))
	s, a := k.start("side"), k.start("a")
	c := k.await("side", func(c status) bool { return c.Reason == "CrashLoopBackOff" })
	if c.Restarts != 1 || c.LastExit.Code != 4 || c.Exit != nil || !c.StartedAt.IsZero() || !strings.Contains(c.Message, "10s") {
		t.Errorf("after its second exit: %+v", c)
	}
	k.write("go", "")
	a.exits(0)
	s.exits(4)
	k.agent.exits(0)
}

func TestShimMayStartBeforeTheAgent(t *testing.T) {
	t.Parallel()
	k := setUp(t)
	a := k.start("a")
	k.startAgent()
	k.sendPod(true, app("a", "exit 6"))
	a.exits(6)
}

func TestANameIsClaimedOnce(t *testing.T) {
	t.Parallel()
	k := startTask(t)
	k.sendPod(false, server("a", channel.RoleApp))
	k.start("a")
	k.await("a", ready)
	equal(t, "the refusal", k.start("a").exits(128), "fargate-launcher: container \"a\" has been started already\n")
	equal(t, "the refusal", k.start("b").exits(128), "fargate-launcher: the pod has no container \"b\"\n")
}

func TestNewNodeTakesOverPastIdleCallers(t *testing.T) {
	t.Parallel()
	k := startTask(t)
	k.sendPod(false, server("a", channel.RoleApp))
	a := k.start("a")
	k.await("a", ready)
	for range 100 {
		idler, err := net.Dial("tcp", k.address)
		must(t, err)
		defer idler.Close()
	}
	// This node never acknowledges, and stops reading.
	silent, _, err := k.key.Dial(t.Context(), k.address, clientToken)
	must(t, err)
	defer silent.Close()
	must(t, channel.Write(silent, channel.Open{Kind: channel.KindControl}))
	var first channel.ToNode
	must(t, channel.Read(silent, channel.MaxToNode, &first))
	equal(t, "ready in the first report", first.Report.Container("a").Ready, true)
	k.eventually("the old connection's end", func() bool { return channel.Write(k.conn, channel.ToAgent{}) != nil })
	k.stop(a)
	a.exits(0)
	k.agent.exits(0)
}

func TestVolumesSymlinksAndHosts(t *testing.T) {
	t.Parallel()
	k := startTask(t)
	const dir = channel.VolumesDir + "/config"
	config := func(text string) []channel.Volume {
		return []channel.Volume{{Name: "config", Stamp: text, Files: []channel.File{{Path: "conf", Data: []byte(text), Mode: 0o644}}}}
	}
	k.write("/etc/app/from-image", "old")
	k.write("/etc/hosts", "127.0.0.1 localhost")
	c := app("a", "cat etc/app; until grep -q two etc/app; do sleep 0.02; done")
	c.Symlinks = []channel.Symlink{{Path: "/etc/app", Target: dir + "/conf"}}
	k.send(channel.ToAgent{Volumes: config("one"), Pod: &channel.Pod{Containers: []channel.Container{c}, Hosts: []string{"192.0.2.1\tdb"}}})
	a := k.start("a")
	k.awaitEvent("FailedMount", `volume "config"`)
	k.await("a", func(c status) bool { return c.Reason == "ContainerCreating" })
	k.mkdir(dir)
	k.await("a", ready)
	equal(t, "the linked file", k.read("/etc/app"), "one")
	equal(t, "the hosts", k.read("/etc/hosts"), "127.0.0.1 localhost\n192.0.2.1\tdb\n")
	k.send(channel.ToAgent{Volumes: config("two")})
	a.exits(0)
	k.eventually("the new stamp", func() bool { return k.report.Stamps["config"] == "two" })
}

func TestBinaryIsStaticAndSmall(t *testing.T) {
	file, err := elf.Open(binary)
	must(t, err)
	defer file.Close()
	equal(t, "needs a loader", file.Section(".interp") != nil, false)
	equal(t, "under 10 MB", binarySize(t) < 10e6, true)
}

func binarySize(t testing.TB) float64 {
	info, err := os.Stat(binary)
	must(t, err)
	return float64(info.Size())
}

// BenchmarkStart times set-up, the agent, the handshake and the shims, until every container is reported ready.
func BenchmarkStart(b *testing.B) {
	// Eight is the most that fits in a task beside the launcher's two.
	for _, count := range []int{1, 8} {
		b.Run(fmt.Sprint("containers=", count), func(b *testing.B) { benchmarkStart(b, count) })
	}
}

func benchmarkStart(b *testing.B, count int) {
	var delay time.Duration
	var kibibytes float64
	for b.Loop() {
		began := time.Now()
		k := startTask(b)
		all := []*process{k.agent}
		var containers []channel.Container
		for i := range count {
			all = append(all, k.start(fmt.Sprint(i)))
			containers = append(containers, channel.Container{Name: fmt.Sprint(i), Role: channel.RoleApp, Argv: []string{"sleep", "60"}})
		}
		k.sendPod(true, containers...)
		for _, c := range containers {
			k.await(c.Name, ready)
		}
		delay += time.Since(began)
		for _, p := range all {
			kibibytes += p.kibibytes()
		}
		k.stop(all[1:]...)
		k.agent.exits(0)
	}
	b.ReportMetric(binarySize(b)/1e6, "binary-MB")
	b.ReportMetric(kibibytes/1024/float64(b.N), "PSS-MiB")
	b.ReportMetric(delay.Seconds()*1000/float64(b.N), "start-ms")
}

// kibibytes is the process's PSS.
func (p *process) kibibytes() float64 {
	rollup, err := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", p.cmd.Process.Pid))
	must(p, err)
	_, rest, _ := strings.Cut(string(rollup), "\nPss:")
	var pss float64
	_, err = fmt.Sscan(rest, &pss)
	must(p, err)
	return pss
}
