package containers

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/localaws"
)

// startWithCgroups makes its cgroups below one of the test's own, and fails if any is left.
func startWithCgroups(t *testing.T) *fixture {
	f := start(t)
	// In CI, start has already failed if containers cannot run. A cgroup cannot be installed, so its lack skips there too.
	if f.engine.cgroups == nil {
		t.Skip("this machine does not let this process make a memory cgroup")
	}
	own, err := f.engine.cgroups.create(1 << 30)
	f.must(err)
	if own.mount == cgroupMount {
		f.must(os.WriteFile(own.file("cgroup.subtree_control"), []byte("+memory"), 0o600))
	}
	f.engine.cgroups.parent = own.dir.Name()
	t.Cleanup(func() {
		if entries, _ := os.ReadDir(own.dir.Name()); slices.ContainsFunc(entries, os.DirEntry.IsDir) {
			t.Error("a container left its cgroup")
		}
		own.remove()
	})
	return f
}

func (f *fixture) runIn64MiB(script string, wantCode int, wantOOM bool) localaws.TaskInfo {
	f.t.Helper()
	c := shell("main", script)
	c.Memory = aws.Int32(64)
	info := f.run(of(c))
	if state := info.Container("main"); aws.ToInt(state.ExitCode) != wantCode || strings.HasPrefix(state.Reason, "OutOfMemoryError") != wantOOM {
		f.t.Errorf("%s: exit code %d and reason %q", script, aws.ToInt(state.ExitCode), state.Reason)
	}
	return info
}

const (
	holdsTooMuch = "exec dd if=/dev/zero of=/dev/null bs=256M"
	fits         = "exec dd if=/dev/zero of=/dev/null bs=32M count=20"
)

func TestWatchdogEnforcesMemoryLimits(t *testing.T) {
	f := start(t)
	f.engine.cgroups = nil
	f.runIn64MiB(holdsTooMuch, 137, true)
	f.runIn64MiB(fits, 0, false)
	f.expectOneVictim(cgroupMount + "/memory.events")
}

// expectOneVictim checks that a kill is counted, heeds oom_score_adj, and marks a later clean exit.
func (f *fixture) expectOneVictim(events string) {
	f.t.Helper()
	kills := "grep '^oom_kill ' " + events
	info := f.runIn64MiB("exec 2>/dev/null; "+kills+"; ("+holdsTooMuch+"); echo $?; "+kills, 0, true)
	f.wantLogs(info, "oom_kill 0", "137", "oom_kill 1")

	// Each of the two fits alone, and the one that is killed is the smaller.
	const holds = "dd if=/dev/zero count=1 bs="
	info = f.runIn64MiB(`exec 2>/dev/null; mkfifo /small /large; exec 3<>/small 4<>/large
(echo 1000 >/proc/self/oom_score_adj; exec `+holds+`28M >&3) & small=$!
head -c1 <&3 >/dev/null
`+holds+`42M >&4 & large=$!
wait $small; echo $?; head -c1 <&4 >/dev/null; kill $large; wait $large; echo $?`, 0, true)
	f.wantLogs(info, "137", "143")
}

func TestCgroupEnforcesMemoryLimits(t *testing.T) {
	f := startWithCgroups(t)
	f.runIn64MiB(holdsTooMuch, 137, true)
	f.runIn64MiB(fits, 0, false)

	// A brief spike in a child is caught too. The container sees the count, and cannot raise its limit.
	g := f.engine.cgroups
	info := f.runIn64MiB("exec 2>/dev/null; cd "+g.mount+"; dd if=/dev/zero of=/dev/null bs=72M count=1; grep -x 'oom_kill [1-9]' "+g.events+
		" >/dev/null && echo counted; echo 1G >"+g.limit+"; cat "+g.limit+"; exit 3", 3, true)
	f.wantLogs(info, "counted", "67108864")
	f.expectOneVictim(g.mount + "/" + g.events)

	missing := shell("main", "")
	missing.Command = []string{"no-such-program"}
	f.run(of(missing))
}

func TestOnlyAbandonedCgroupsAreRemoved(t *testing.T) {
	f := startWithCgroups(t)
	groups := f.engine.cgroups
	used, err := groups.create(1 << 20)
	f.must(err)
	defer used.remove()
	abandoned, err := os.MkdirTemp(groups.parent, cgroupPrefix)
	f.must(err)
	foreign, err := os.MkdirTemp(groups.parent, "other-")
	f.must(err)
	defer func() { _ = os.Remove(foreign) }()

	expect := func(path string, kept bool) {
		t.Helper()
		if _, err := os.Stat(path); (err == nil) != kept {
			t.Errorf("%s: %v, want it kept: %v", path, err, kept)
		}
	}
	groups.removeAbandoned(time.Now().Add(-time.Hour))
	expect(abandoned, true)
	groups.removeAbandoned(time.Now().Add(time.Hour))
	expect(abandoned, false)
	expect(used.dir.Name(), true)
	expect(foreign, true)
}
