package launcher_test

import (
	"slices"
	"testing"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

func TestAppContainersStartInOrder(t *testing.T) {
	t.Parallel()
	k := startTask(t)
	proxy, unrunnable, crashing := app("proxy", idle), app("unrunnable", "true"), app("crashing", "exit 1")
	proxy.PostStart = hook("sleep 0.3; echo hook >>order")
	unrunnable.User, unrunnable.PostStart = "nobody-here", hook("true")
	crashing.Restart, crashing.PostStart = always, hook(idle)
	k.sendPod(true, proxy, unrunnable, crashing, app("absent", "true"), app("a", "echo a >>order"))
	a := k.start("a")
	k.eventually("the last container's shim", func() bool { return slices.Equal(k.report.Present, []string{"a"}) })
	for _, name := range []string{"crashing", "unrunnable", "proxy"} {
		k.start(name)
	}
	a.exits(0)
	equal(t, "the order", k.words("order"), "hook a")
}

func TestOneContainerStopsForGood(t *testing.T) {
	t.Parallel()
	k := startTask(t)
	side, helper, late := server("side", channel.RoleSidecar), server("helper", channel.RoleApp), server("late", channel.RoleApp)
	helper.Restart, helper.PreStop = always, hook("echo preStop >>order")
	k.sendPod(true, side, helper, late, app("a", until("go")+"echo a >>order"))
	s, h, a := k.start("side"), k.start("helper"), k.start("a")
	k.await("helper", ready)
	k.send(channel.ToAgent{StopContainers: []string{"helper", "late"}})
	k.send(channel.ToAgent{StopContainers: []string{"helper", "late"}})
	h.exits(0)
	k.start("late").exits(143)
	equal(t, "never started", k.await("late", exited).Exit.StartedAt.IsZero(), true)
	k.send(channel.ToAgent{StopContainers: []string{"helper", "late", "side"}})
	s.exits(0)
	k.write("go", "")
	a.exits(0)
	k.agent.exits(0)
	equal(t, "the order", k.words("order"), "+side +helper preStop -helper -side a")
}

func TestAContainerThatStopsAloneIsKilledAfterTheGrace(t *testing.T) {
	t.Parallel()
	k := startTask(t)
	k.send(channel.ToAgent{Pod: &channel.Pod{RunsToCompletion: true, GraceSeconds: 1, Containers: []channel.Container{
		app("deaf", "trap '' TERM; touch up; "+idle), app("a", until("go")+"true"),
	}}})
	deaf, a := k.start("deaf"), k.start("a")
	k.awaitFile("up")
	k.send(channel.ToAgent{StopContainers: []string{"deaf"}})
	deaf.exits(137)
	k.write("go", "")
	a.exits(0)
}
