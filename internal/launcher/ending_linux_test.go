package launcher_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"syscall"
	"testing"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

// The kernel drops a signal that reaches a container's first process too early. So in
// these tests only one process learns of the stop, and the others are never signalled.
func TestAllEndWhenOneLearnsOfTheStop(t *testing.T) {
	t.Run("the node, before any container", func(t *testing.T) {
		t.Parallel()
		k := startTask(t)
		k.send(channel.ToAgent{Stop: &channel.Stop{KillAfter: time.Hour}})
		k.agent.exits(0)
		k.start("a").exits(143)
	})
	t.Run("the node, while a container waits", func(t *testing.T) {
		t.Parallel()
		k := startTask(t)
		k.sendPod(false, channel.Container{Name: "a", Role: channel.RoleApp, StopSignal: "SIGNOPE"})
		a := k.start("a")
		k.await("a", func(c status) bool { return c.Reason != "" })
		k.send(channel.ToAgent{Stop: &channel.Stop{KillAfter: time.Hour}})
		a.exits(143)
		k.agent.exits(0)
	})
	t.Run("the node, while a container runs", func(t *testing.T) {
		t.Parallel()
		k := startTask(t)
		k.sendPod(false, server("a", channel.RoleApp))
		a := k.start("a")
		k.await("a", ready)
		k.send(channel.ToAgent{Stop: &channel.Stop{KillAfter: time.Second}})
		a.exits(0)
		k.agent.exits(0)
	})
	t.Run("the agent, while containers wait", func(t *testing.T) {
		t.Parallel()
		k := startTask(t)
		k.sendPod(true, channel.Container{Name: "a", Role: channel.RoleApp, StopSignal: "SIGNOPE"}, channel.Container{Name: "b", Role: channel.RoleApp, StopSignal: "SIGNOPE"})
		a, b := k.start("a"), k.start("b")
		k.await("a", func(c status) bool { return c.Reason != "" })
		k.stop()
		a.exits(143)
		b.exits(143)
		k.agent.exits(0)
	})
	t.Run("the agent, by dying", func(t *testing.T) {
		t.Parallel()
		k := startTask(t)
		k.sendPod(true, channel.Container{Name: "a", Role: channel.RoleApp, StopSignal: "SIGNOPE"})
		a := k.start("a")
		k.await("a", func(c status) bool { return c.Reason != "" })
		k.agent.signal(syscall.SIGKILL)
		a.exits(143)
	})
	t.Run("only the task's metadata", func(t *testing.T) {
		t.Parallel()
		metadata := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"DesiredStatus":"STOPPED"}`) }))
		defer metadata.Close()
		k := setUp(t)
		k.agentEnv = []string{"ECS_CONTAINER_METADATA_URI_V4=" + metadata.URL}
		k.startAgent()
		must(t, k.conn.Close())
		k.start("a").exits(143)
		k.agent.exits(0)
	})
}

func TestATerminationMessageWaitsUntilItIsRecorded(t *testing.T) {
	t.Parallel()
	k := setUp(t)
	k.recorded = new(int64(0))
	k.startAgent()
	c := app("a", "until [ -e go ]; do sleep 0.02; done; printf result >dev/message")
	c.MessagePath = "/dev/message"
	k.sendPod(true, c)
	a := k.start("a")
	k.await("a", ready)
	// The agent has read the Ack before this, and a hang-up could lose what it has not read.
	k.mkdir(channel.VolumesDir + "/v")
	k.send(channel.ToAgent{Volumes: []channel.Volume{{Name: "v", Stamp: "s"}}})
	k.eventually("the stamp", func() bool { return k.report.Stamps["v"] == "s" })
	must(t, k.conn.Close())
	k.write("go", "")
	a.exits(0)

	// One node takes in the report and dies. The next still finds it.
	k.connect()
	k.await("a", exited)
	k.eventually("the age of the exit", func() bool { return k.last.Age != nil })
	must(t, k.conn.Close())
	k.eventually("a fresh start", func() bool { k.report = channel.Report{}; return true })
	k.connect()
	equal(t, "the message", k.await("a", exited).Exit.Message, "result")
	k.send(channel.ToAgent{Ack: k.report.Seq, Recorded: new(k.report.Seq)})
	began := time.Now()
	k.agent.exits(0)
	equal(t, "the agent left before its minute was up", time.Since(began) < 45*time.Second, true)
}
