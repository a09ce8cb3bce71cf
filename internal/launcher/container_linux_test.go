package launcher_test

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

func TestExit(t *testing.T) {
	const oom = "echo oom_kill 1 >sys/fs/cgroup/memory.events; "
	for name, test := range map[string]struct {
		argv                 []string
		fromLogs             bool
		code                 int
		reason, message, log string
	}{
		"environment":     {argv: sh(`echo "$FROM_IMAGE $SECRET [${EMPTY-unset}]"`), log: "image $(hunter2) []\n"},
		"exact code":      {argv: sh("exit 42"), code: 42},
		"signal":          {argv: sh("kill -USR1 $$"), code: 138},
		"killed":          {argv: sh("kill -KILL $$"), code: 137},
		"out of memory":   {argv: sh(oom + "kill -KILL $$"), code: 137, reason: "OOMKilled"},
		"another's OOM":   {argv: sh(oom + "exit 0")},
		"message":         {argv: sh("printf done >dev/termination-log; echo log; exit 1"), fromLogs: true, code: 1, message: "done", log: "log\n"},
		"long message":    {argv: sh("yes | head -c 9000 >dev/termination-log"), message: strings.Repeat("y\n", 2048)},
		"log tail":        {argv: sh("yes | head -n 100; exit 1"), fromLogs: true, code: 1, message: strings.Repeat("y\n", 80), log: strings.Repeat("y\n", 100)},
		"no tail on 0":    {argv: sh("echo fine"), fromLogs: true, log: "fine\n"},
		"pipe as message": {argv: sh("rm dev/termination-log; mkfifo dev/termination-log")},
		"no such command": {argv: []string{"x$(hunter2)"}, code: 128, reason: "StartError", message: `exec: "x$(SECRET)": executable file not found in $PATH`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			k := startTask(t)
			k.write("/sys/fs/cgroup/memory.events", "oom 0\noom_kill 0\n")
			k.sendPod(true, channel.Container{
				Name: "a", Role: channel.RoleApp, Argv: test.argv, Env: map[string]string{"SECRET": "$(hunter2)", "EMPTY": ""},
				MessagePath: "/dev/termination-log", MessageFromLogs: test.fromLogs,
			})
			equal(t, "the log", k.start("a").exits(test.code), test.log)
			exit := k.await("a", exited).Exit
			equal(t, "the code", int(exit.Code), test.code)
			equal(t, "the reason", exit.Reason, test.reason)
			equal(t, "the message", exit.Message, test.message)
			k.agent.exits(0)
		})
	}
}

func TestStopRunsPreStopThenTheStopSignal(t *testing.T) {
	t.Parallel()
	k := startTask(t)
	c := app("a", "trap 'touch reloaded' HUP; trap 'cat hooked; exit 7' USR2; touch up; "+idle)
	c.StopSignal, c.PreStop = "SIGUSR2", hook("sleep 0.2; echo hook >hooked; echo oops; exit 3")
	k.sendPod(false, c)
	a := k.start("a")
	k.awaitFile("up")
	a.signal(syscall.SIGHUP)
	k.awaitFile("reloaded")
	k.stop(a)
	equal(t, "the log", a.exits(7), "hook\n")
	k.awaitEvent("FailedPreStopHook", "exited with 3: oops")
	k.agent.exits(0)
}

func TestKillComesTwoSecondsAfterAHookSpendsTheGrace(t *testing.T) {
	t.Parallel()
	k := startTask(t)
	c := app("a", "trap 'touch signalled' TERM; touch up; "+idle)
	c.PreStop = &channel.Action{SleepSeconds: new(int64(1000))}
	k.sendPod(false, c)
	a := k.start("a")
	k.awaitFile("up")
	began := time.Now()
	k.send(channel.ToAgent{Stop: &channel.Stop{KillAfter: time.Hour, Now: true}})
	k.send(channel.ToAgent{Stop: &channel.Stop{KillAfter: time.Second}})
	k.send(channel.ToAgent{Stop: &channel.Stop{KillAfter: time.Hour}})
	a.exits(137)
	equal(t, "killed after three seconds", time.Since(began) >= 3*time.Second, true)
	equal(t, "signalled first", k.exists("signalled"), true)
	k.agent.exits(0)
}

func TestStopIsGracefulWithoutTheAgent(t *testing.T) {
	t.Parallel()
	k := startTask(t)
	k.sendPod(false, server("side", channel.RoleSidecar), server("a", channel.RoleApp))
	side, a := k.start("side"), k.start("a")
	k.await("a", ready)
	k.agent.signal(syscall.SIGKILL)
	for _, p := range []*process{a, side} {
		p.signal(syscall.SIGTERM)
		equal(t, "the log", p.exits(0), "")
	}
}

func TestProbes(t *testing.T) {
	t.Parallel()
	k := startTask(t)
	c := app("a", idle)
	c.Startup, c.Readiness, c.Liveness = execProbe("test -e started"), execProbe("test -e ready"), execProbe("test -e started && ! cat dead")
	c.Startup.Failures = 1000
	k.sendPod(false, c)
	k.write("ready", "")
	a := k.start("a")
	k.awaitEvent("Unhealthy", "Startup probe failed")
	if c := k.await("a", func(c status) bool { return !c.StartedAt.IsZero() }); c.Started || c.Ready {
		t.Errorf("before its startup probe passed: %+v", c)
	}
	k.write("started", "")
	k.await("a", ready)
	must(t, os.Remove(k.root.Path("ready")))
	k.await("a", func(c status) bool { return c.Started && !c.Ready })
	k.write("dead", "deadlock")
	equal(t, "the log", a.exits(143), "")
	k.awaitEvent("Unhealthy", "Liveness probe failed: deadlock")
	k.awaitEvent("Killing", "Container a failed liveness probe")
}

func TestFailedPostStartKillsTheContainer(t *testing.T) {
	t.Parallel()
	k := startTask(t)
	c := app("a", idle)
	c.PostStart = hook("exit 1")
	k.sendPod(false, c)
	k.start("a").exits(143)
	k.awaitEvent("FailedPostStartHook", "exited with 1")
}

func TestOrphansAreReapedAndLeftoversKilled(t *testing.T) {
	t.Parallel()
	k := startTask(t)
	k.sendPod(true, app("a", "(sleep 0.1 & echo $! >orphan); while [ -e /proc/$(cat orphan) ]; do sleep 0.02; done; sleep 100 & echo $!"))
	leftover := strings.TrimSpace(k.start("a").exits(0))
	k.eventually("the leftover's end", func() bool {
		stat, err := os.ReadFile("/proc/" + leftover + "/stat")
		return err != nil || strings.Contains(string(stat), ") Z ")
	})
}

func TestAsTheFirstProcessOfANamespace(t *testing.T) {
	t.Parallel()
	attributes := &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID}
	trial := exec.Command("true")
	if trial.SysProcAttr = attributes; trial.Run() != nil && os.Getenv("CI") != "true" {
		t.Skip("PID namespaces are not available")
	}
	k := startTask(t)
	k.sendPod(false, app("a", "trap 'exit 9' TERM; echo $PPID; touch up; "+idle))
	cmd := k.shim("a", "a")
	cmd.SysProcAttr = attributes
	a := k.run(cmd)
	k.awaitFile("up")
	k.stop(a)
	equal(t, "the parent", a.exits(9), "1\n")
}

func TestBecomesItsUser(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		t.Skip("only root can become another user")
	}
	for name, test := range map[string]struct {
		user           string
		strict         bool
		want, reported string
	}{
		"name":           {"web", false, "101 102 102 50 2000 /home/web", "{101 102 [50 102 2000]}"},
		"strict":         {"101", true, "101 102 102 2000 /home/web", "{101 102 [102 2000]}"},
		"named group":    {"web:staff", true, "101 50 50 2000 /home/web", "{101 50 [50 2000]}"},
		"unknown number": {"1234", false, "1234 0 0 2000 /", "{1234 0 [0 2000]}"},
	} {
		t.Run(name, func(t *testing.T) {
			k := startTask(t)
			k.write("/etc/passwd", "root:x:0:0::/root:/bin/sh\r\nweb:x:101:102::/home/web:/bin/sh\r\n")
			k.write("/etc/group", "staff:x:50:other,web\n")
			c := app("a", "echo $(id -u) $(id -g) $(id -G) $HOME >/dev/stdout; grep -q 'NoNewPrivs:.1' /proc/self/status && printf ok >dev/message")
			c.User, c.Groups, c.StrictGroups, c.NonRoot, c.NoNewPrivileges, c.MessagePath = test.user, []int64{2000}, test.strict, true, true, "/dev/message"
			k.sendPod(true, c)
			equal(t, "the identity", k.start("a").exits(0), test.want+"\n")
			report := k.await("a", exited)
			equal(t, "the message", report.Exit.Message, "ok")
			equal(t, "the reported user", fmt.Sprint(*report.User), test.reported)
		})
	}
}

func TestWaitsWhenItCannotBeCreated(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		c               channel.Container
		reason, message string
	}{
		{channel.Container{User: "0", NonRoot: true}, "CreateContainerConfigError", "runAsNonRoot"},
		{channel.Container{StopSignal: "SIGNOPE"}, "CreateContainerConfigError", "SIGNOPE"},
		{channel.Container{User: "nobody-here"}, "CreateContainerError", "nobody-here"},
	} {
		k := startTask(t)
		test.c.Name, test.c.Role, test.c.Argv = "a", channel.RoleApp, sh("echo ran")
		k.sendPod(true, test.c)
		a := k.start("a")
		k.await("a", func(c status) bool { return c.Reason == test.reason && strings.Contains(c.Message, test.message) })
		k.stop(a)
		equal(t, "the log", a.exits(143), "")
	}
}
