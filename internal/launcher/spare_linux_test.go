package launcher_test

import (
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

// startSpare leaves the task's own connection watching.
func startSpare(t *testing.T, maxAge time.Duration) *task {
	k := setUp(t)
	k.agentEnv = []string{channel.EnvLaunchValue + "=", channel.EnvSpareValue + "=" + k.key.LaunchValue(clientToken), channel.EnvSpareMaxAge + "=" + maxAge.String()}
	k.startAgent()
	return k
}

func (k *task) openAs(owner channel.Owner, kind string) net.Conn {
	conn, _, err := k.key.Dial(k.Context(), k.address, clientToken)
	must(k, err)
	k.Cleanup(func() { _ = conn.Close() })
	must(k, conn.SetDeadline(time.Now().Add(patience)))
	must(k, channel.Write(conn, channel.Open{Kind: kind, Revision: channel.Revision, Owner: owner}))
	return conn
}

func nextReport(t *testing.T, conn net.Conn) *channel.Report {
	t.Helper()
	for {
		var message channel.ToNode
		if must(t, channel.Read(conn, channel.MaxToNode, &message)); message.Report != nil {
			return message.Report
		}
	}
}

func TestASpareServesOnlyItsFirstOwner(t *testing.T) {
	t.Parallel()
	first, second := channel.Owner{UID: "a", Attempt: 1}, channel.Owner{UID: "a", Attempt: 2}
	podOf := func(script string) channel.ToAgent {
		return channel.ToAgent{Pod: &channel.Pod{RunsToCompletion: true, GraceSeconds: 300, Containers: []channel.Container{app("app", script)}}}
	}
	k := startSpare(t, time.Hour)
	shim := k.start("app")
	k.eventually("the shim", func() bool { return slices.Equal(k.report.Present, []string{"app"}) })

	// The bind follows the pod on one connection, so the pod has been read by the time that it shows.
	k.send(podOf("exit 1"))
	must(t, channel.Write(k.conn, channel.ToSpare{Bind: first}))
	k.eventually("the bind", func() bool { return k.report.Owner == first })
	own := k.openAs(first, channel.KindControl)
	equal(t, "HasPod after a watcher sent one", nextReport(t, own).HasPod, false)

	other := k.openAs(second, channel.KindControl)
	equal(t, "the owner that another is told of", nextReport(t, other).Owner, first)
	must(t, channel.Write(other, podOf("exit 2")))
	must(t, channel.Write(other, channel.ToSpare{Bind: second}))
	equal(t, "the owner after a second bind", nextReport(t, other).Owner, first)
	if _, err := k.openAs(second, channel.KindForward).Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("another's stream ended with %v, want it closed", err)
	}

	must(t, channel.Write(own, podOf(until("go")+"exit 7")))
	for report := nextReport(t, own); !report.HasPod; report = nextReport(t, own) {
	}
	if seen := nextReport(t, k.openAs(second, channel.KindControl)); seen.HasPod || seen.Containers != nil {
		t.Errorf("a watcher is told of the pod: %+v", seen)
	}
	must(t, own.Close())
	k.write("go", "")
	shim.exits(7)
}

func TestOnlyAnUnclaimedSpareEndsAtItsMaximumAge(t *testing.T) {
	t.Parallel()
	// The bind, and the other task's shim, must arrive within this time on a loaded machine.
	const maxAge = 15 * time.Second
	owner := channel.Owner{UID: "a", Attempt: 1}
	claimed := startSpare(t, maxAge)
	must(t, channel.Write(claimed.conn, channel.ToSpare{Bind: owner}))
	claimed.start("app")

	unclaimed := startSpare(t, maxAge)
	shim := unclaimed.start("app")
	shim.exits(143)
	unclaimed.agent.exits(0)

	own := claimed.openAs(owner, channel.KindControl)
	must(t, channel.Write(own, channel.ToAgent{Pod: &channel.Pod{GraceSeconds: 300, Containers: []channel.Container{app("app", "touch ran; "+idle)}}}))
	claimed.awaitFile("ran")
}

func TestAnEarlierWatcherCannotBindASpare(t *testing.T) {
	t.Parallel()
	k, late, current := startSpare(t, time.Hour), channel.Owner{UID: "a", Attempt: 1}, channel.Owner{UID: "b", Attempt: 1}
	k.eventually("the first report", func() bool { return k.report.Seq > 0 })
	earlier := k.openAs(channel.Owner{}, channel.KindControl)
	nextReport(t, earlier)
	newest := k.openAs(channel.Owner{}, channel.KindControl)
	nextReport(t, newest)
	_ = channel.Write(earlier, channel.ToSpare{Bind: late})
	if _, err := io.Copy(io.Discard, earlier); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatal("the earlier watcher is still served")
	}
	must(t, channel.Write(newest, channel.ToSpare{Bind: current}))
	report := nextReport(t, newest)
	for report.Owner == (channel.Owner{}) {
		report = nextReport(t, newest)
	}
	equal(t, "the owner", report.Owner, current)
}
