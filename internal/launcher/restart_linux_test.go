package launcher_test

import (
	"fmt"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/crashloop"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

var (
	always    = &crashloop.Policy{OnSuccess: true, OnFailure: true}
	onFailure = &crashloop.Policy{OnFailure: true}
)

// twice is a container that runs one script the first time, and another after that.
func twice(name string, policy *crashloop.Policy, first, later string) channel.Container {
	c := app(name, fmt.Sprintf("if mkdir %s.ran 2>/dev/null; then %s; else %s; fi", name, first, later))
	c.Restart = policy
	return c
}

func restarted(c status) bool { return c.Restarts == 1 && c.Ready }

func TestRestartsByPolicy(t *testing.T) {
	on42 := &crashloop.Policy{Rules: []crashloop.Rule{{Codes: []int32{42}}}}
	for name, test := range map[string]struct {
		policy      *crashloop.Policy
		first, last int
	}{
		"no policy":           {nil, 1, 1},
		"a failure":           {onFailure, 1, 0},
		"a rule":              {on42, 42, 0},
		"no rule that fits":   {on42, 1, 1},
		"success, on failure": {onFailure, 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			k := startTask(t)
			k.sendPod(true, twice("a", test.policy, fmt.Sprint("exit ", test.first), "true"))
			k.start("a").exits(test.last)
			c := k.await("a", exited)
			if test.first == test.last {
				equal(t, "the restarts", c.Restarts, 0)
				return
			}
			equal(t, "the restarts", c.Restarts, 1)
			equal(t, "the last code", int(c.LastExit.Code), test.first)
			equal(t, "a gap between the runs", c.Exit.StartedAt.Sub(c.LastExit.FinishedAt) >= channel.RunGap, true)
		})
	}
}

func TestRestartsWithNoNodeAndLeavesNeighboursAlone(t *testing.T) {
	t.Parallel()
	k := startTask(t)
	first := twice("init", onFailure, until("go")+"exit 2", "echo init >>order")
	first.Role, first.Renewable = channel.RoleInit, true
	k.sendPod(false, first, server("b", channel.RoleApp), twice("a", always, "echo a1 >>order", "echo a2 >>order; touch again; "+idle))
	init, a, b := k.start("init"), k.start("a"), k.start("b")
	k.await("init", func(c status) bool { return c.Started })
	must(t, k.conn.Close())
	k.write("go", "")
	k.awaitFile("again")
	init.exits(0)
	k.connect()
	equal(t, "the last code", k.await("a", restarted).LastExit.Code, 0)
	equal(t, "the init container's restarts", k.await("init", exited).Restarts, 1)
	k.stop(a, b)
	a.exits(143)
	b.exits(0)
	equal(t, "the order", k.words("order"), "init +b a1 a2 -b")
}

func TestAFailedProbeOrHookRestartsEvenAfterCodeZero(t *testing.T) {
	for name, fail := range map[string]func(*channel.Container, string){
		"liveness":  func(c *channel.Container, script string) { c.Liveness = execProbe(script) },
		"startup":   func(c *channel.Container, script string) { c.Startup = execProbe(script) },
		"postStart": func(c *channel.Container, script string) { c.PostStart = hook(script) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			k := startTask(t)
			c := twice("a", onFailure, "trap 'touch stopped; exit 0' TERM; touch up; "+idle, idle)
			fail(&c, until("up")+"test -e stopped")
			k.sendPod(true, c)
			k.start("a")
			last := k.await("a", restarted).LastExit
			equal(t, "the last code", last.Code, 0)
			equal(t, "counted as a failure", last.FailedProbeOrHook, true)
		})
	}
}

func TestNoProcessOutlivesItsRun(t *testing.T) {
	t.Parallel()
	k := startTask(t)
	const daemon = "setsid sh -c 'sleep 100 & echo $$ $! >new; mv new pids; wait' & "
	k.sendPod(true, twice("a", onFailure, daemon+until("pids")+"exit 1", "for pid in $(cat pids); do test -e /proc/$pid && echo $pid lives; done; true"))
	equal(t, "the log", k.start("a").exits(0), "")
}

func TestAStopEndsTheBackOff(t *testing.T) {
	t.Parallel()
	k := startTask(t)
	k.sendPod(false, twice("a", always, "exit 3", "echo ran; exit 4"))
	a := k.start("a")
	k.await("a", func(c status) bool { return c.Reason == crashloop.Reason })
	k.stop(a)
	equal(t, "the log", a.exits(4), "ran\n")
	c := k.await("a", exited)
	equal(t, "the restarts", c.Restarts, 1)
	equal(t, "the last code", c.LastExit.Code, 3)
}

// renewable logs its two arguments and a variable, and fails the first time.
func renewable() channel.Container {
	c := twice("a", onFailure, "exit 1", `echo "$0 $1 $PASSWORD"`)
	c.Argv, c.Env, c.Renewable = append(c.Argv, "image", "old"), map[string]string{"PASSWORD": "old"}, true
	return c
}

func (k *task) answerRenewals(renewal *channel.Renewal) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.renew = func(string) *channel.Renewal { return renewal }
}

func TestRenewal(t *testing.T) {
	fresh := &channel.Renewal{
		Container: channel.Container{Name: "a", Argv: []string{"new"}, Env: map[string]string{"PASSWORD": "hunter2"}},
		Secrets:   [][]byte{[]byte("hunter2")},
	}
	problem := &channel.Renewal{Container: channel.Container{Name: "a"}, Problem: `secret "db" not found`}
	waits := func(c status) bool {
		return c.Reason == "CreateContainerConfigError" && c.Message == problem.Problem && c.Restarts == 0 && c.LastExit != nil
	}
	for name, test := range map[string]struct {
		answer *channel.Renewal
		then   func(*task)
		log    string
	}{
		"an answer":                   {fresh, func(*task) {}, "image new hunter2\n"},
		"no answer":                   {nil, func(*task) {}, "image old old\n"},
		"a problem, cured":            {problem, func(k *task) { k.await("a", waits); k.answerRenewals(fresh) }, "image new hunter2\n"},
		"a problem, and then no node": {problem, func(k *task) { k.await("a", waits); must(k, k.conn.Close()) }, "image old old\n"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			k := startTask(t)
			k.answerRenewals(test.answer)
			k.sendPod(true, renewable())
			a := k.start("a")
			test.then(k)
			equal(t, "the log", a.exits(0), test.log)
		})
	}
	t.Run("its secrets are redacted", func(t *testing.T) {
		t.Parallel()
		k := startTask(t)
		k.answerRenewals(fresh)
		c := twice("a", onFailure, "exit 1", idle)
		c.Argv, c.Renewable, c.Readiness = append(c.Argv, "old"), true, execProbe("echo is $PASSWORD; exit 1")
		k.sendPod(true, c)
		k.start("a")
		k.awaitEvent("Unhealthy", "is [secret]")
	})
}

func TestOutOfMemory(t *testing.T) {
	const kill = "echo oom_kill 8 >new; mv new sys/fs/cgroup/memory.events; "
	for name, test := range map[string]struct {
		script, neighbours string
		code               int32
		reason             string
	}{
		"a child is taken":           {kill + idle, "", 137, "OOMKilled"},
		"and its parent exits 0":     {kill + "exit 0", "", 137, "OOMKilled"},
		"the count is not its alone": {kill + "sleep 1; exit 5", "0\n", 5, ""},
		"the count is gone":          {"rm sys/fs/cgroup/memory.events; sleep 1; exit 5", "", 5, ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			k := startTask(t)
			a := k.start("a")
			k.write("/sys/fs/cgroup/memory.events", "oom 7\noom_kill 7\n")
			k.write("/sys/fs/cgroup/cgroup.procs", fmt.Sprintf("%d\n%s", a.cmd.Process.Pid, test.neighbours))
			k.sendPod(true, twice("a", onFailure, test.script, "true"))
			a.exits(0)
			last := k.await("a", exited).LastExit
			equal(t, "the code", last.Code, test.code)
			equal(t, "the reason", last.Reason, test.reason)
		})
	}
}

func TestADeadShimEndsTheTaskAndNoWorkLooksFinished(t *testing.T) {
	t.Parallel()
	k := startTask(t)
	work, helper := server("work", channel.RoleApp), server("helper", channel.RoleApp)
	work.Restart, helper.Restart = onFailure, onFailure
	k.sendPod(true, work, helper)
	w, h := k.start("work"), k.start("helper")
	k.await("helper", ready)
	h.signal(syscall.SIGKILL)
	w.exits(143)
	k.agent.exits(0)
	equal(t, "the order", k.words("order"), "+work +helper -work")
}

// BenchmarkRestart times a program's last instruction to the first of its next run, by the program's own clock readings.
func BenchmarkRestart(b *testing.B) {
	for _, renew := range []bool{false, true} {
		b.Run(fmt.Sprint("renewal=", renew), func(b *testing.B) {
			var total, worst time.Duration
			for b.Loop() {
				k := startTask(b)
				k.answerRenewals(&channel.Renewal{Container: channel.Container{Name: "a"}})
				c := app("a", "date +%s%N; test -e ran || { : >ran; exit 1; }")
				c.Restart, c.Renewable = onFailure, renew
				k.sendPod(true, c)
				var exitedAt, startedAt int64
				_, err := fmt.Sscan(k.start("a").exits(0), &exitedAt, &startedAt)
				must(b, err)
				total, worst = total+time.Duration(startedAt-exitedAt), max(worst, time.Duration(startedAt-exitedAt))
			}
			b.ReportMetric(total.Seconds()*1000/float64(b.N), "restart-ms")
			b.ReportMetric(worst.Seconds()*1000, "worst-ms")
		})
	}
}

func TestAProcessThatCannotBeKilledEndsTheTaskAndSaysWhy(t *testing.T) {
	t.Parallel()
	k := startTask(t)
	// A set-user-ID copy of setpriv stands in for sudo.
	setpriv, err := os.ReadFile("/usr/bin/setpriv")
	if err != nil && os.Getenv("CI") != "true" || os.Geteuid() != 0 {
		t.Skip("this needs root and setpriv")
	}
	must(t, err)
	const user, other = 54321, 54322
	sudo := k.root.Path("sudo")
	must(t, os.WriteFile(sudo, setpriv, 0o700))
	if err := os.Chown(sudo, other, user); err != nil {
		t.Skip(err)
	}
	must(t, os.Chmod(sudo, 0o550|os.ModeSetuid))
	c := app("a", fmt.Sprintf("(./sudo --reuid %d sh -c 'touch up; %s' || touch refused up) & %sexit 3", other, idle, until("up")))
	c.User, c.Restart = fmt.Sprint(user, ":", user), onFailure
	k.sendPod(true, c)
	a := k.start("a")
	if k.awaitFile("up"); k.exists("refused") {
		t.Skip("set-user-ID programs have no effect here")
	}
	a.exits(3)
	k.awaitEvent("Failed", "cannot be killed")
	equal(t, "the restarts", k.await("a", exited).Restarts, 0)
	k.agent.exits(0)
}

func TestAStopAndAFailedProbeEndTheProgramOnce(t *testing.T) {
	for name, probeFirst := range map[string]bool{"the probe first": true, "the stop first": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			k := startTask(t)
			c := server("a", channel.RoleApp)
			c.Restart, c.Liveness = always, execProbe(until("sick")+"false")
			c.PreStop = hook("echo preStop >>order; touch sick hooked; " + until("go") + "sleep 0.2")
			// The waiting container's end shows that the agent has sent its orders to stop.
			k.sendPod(true, c, channel.Container{Name: "waiting", Role: channel.RoleApp, StopSignal: "SIGNOPE"})
			a, waiting := k.start("a"), k.start("waiting")
			if k.await("a", ready); probeFirst {
				k.write("sick", "")
				k.awaitFile("hooked")
			}
			k.stop(a)
			waiting.exits(143)
			k.write("go", "")
			a.exits(0)
			last := k.await("a", exited)
			equal(t, "the order", k.words("order"), "+a preStop -a")
			equal(t, "the restarts", last.Restarts, 0)
			equal(t, "counted as a failure", last.Exit.FailedProbeOrHook, probeFirst)
		})
	}
}
