package launcher_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

// startWithMetadata gives the agent a task metadata endpoint, which says STOPPED once the flag is set.
func startWithMetadata(t *testing.T) (*task, *atomic.Bool) {
	var stopped atomic.Bool
	metadata := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"DesiredStatus":%q}`, map[bool]string{false: "RUNNING", true: "STOPPED"}[stopped.Load()])
	}))
	t.Cleanup(metadata.Close)
	k := setUp(t)
	k.agentEnv = []string{"ECS_CONTAINER_METADATA_URI_V4=" + metadata.URL}
	k.startAgent()
	return k, &stopped
}

func TestASignalFromInsideIsThePrograms(t *testing.T) {
	t.Parallel()
	k, _ := startWithMetadata(t)
	c := app("a", "for s in QUIT TERM HUP; do trap \"echo $s >>order; touch $s\" $s; done; kill -QUIT $PPID; "+
		until("QUIT")+"kill -TERM $PPID; "+until("TERM")+"kill -HUP $PPID; "+until("HUP")+"exit 6")
	c.PreStop = hook("echo preStop >>order")
	k.sendPod(true, c)
	k.start("a").exits(6)
	equal(t, "the order", k.words("order"), "QUIT TERM HUP")
}

func TestASidecarThatSignalsItselfRestartsAlone(t *testing.T) {
	t.Parallel()
	k := startTask(t)
	side := twice("side", nil, until("a")+"kill $PPID; "+idle, idle)
	side.Role = channel.RoleSidecar
	k.sendPod(true, side, app("a", "trap 'exit 0' TERM; touch a; "+until("go")+"echo work done"))
	k.start("side")
	a := k.start("a")
	k.await("side", restarted)
	k.write("go", "")
	equal(t, "the log", a.exits(0), "work done\n")
}

// The image's STOPSIGNAL is one that the shim has not been told of.
func TestARealStopRunsPreStopAndThenTheImagesSignal(t *testing.T) {
	for name, test := range map[string]struct {
		signal syscall.Signal
		// steps has n for the node's Stop, m for the metadata, and a and s for the agent's and the shim's signals.
		steps    string
		nodeDown bool
	}{
		"the agent first":                {syscall.SIGQUIT, "as", false},
		"the shim first":                 {syscall.SIGQUIT, "sa", false},
		"the agent first, with no node":  {syscall.SIGUSR1, "as", true},
		"the shim first, with no node":   {syscall.SIGQUIT, "sa", true},
		"a rare signal first":            {syscall.SIGUSR1, "msa", true},
		"the agent last, after the node": {syscall.SIGQUIT, "ns", false},
		"the agent last, with no node":   {syscall.SIGUSR1, "ms", true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			k, stopped := startWithMetadata(t)
			c := app("a", fmt.Sprintf("trap 'echo signal >>order; exit 7' %d; touch up; %s", test.signal, idle))
			c.Restart, c.PreStop = always, hook("sleep 0.2; echo preStop >>order")
			k.sendPod(false, c)
			a := k.start("a")
			if k.awaitFile("up"); test.nodeDown {
				must(t, k.conn.Close())
			}
			for _, step := range test.steps {
				switch step {
				case 'n':
					k.send(channel.ToAgent{Stop: &channel.Stop{KillAfter: time.Hour}})
				case 'm':
					stopped.Store(true)
				case 'a':
					k.stop()
				case 's':
					a.signal(test.signal)
				}
			}
			a.exits(7)
			k.agent.exits(0)
			equal(t, "the order", k.words("order"), "preStop signal")
		})
	}
}

func TestAPreStopHookMaySignalTheProgram(t *testing.T) {
	for name, stop := range map[string]func(*task, *process){
		"ECS stops the task": func(k *task, a *process) { k.stop(a) },
		"the launcher drains it": func(k *task, _ *process) {
			k.send(channel.ToAgent{Stop: &channel.Stop{KillAfter: time.Hour, Now: true}})
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			k := startTask(t)
			c := app("a", "trap 'touch drained' USR1; trap 'exit 7' TERM; touch up; "+idle)
			c.PreStop = hook("kill -USR1 $PPID; " + until("drained") + "true")
			k.sendPod(false, c)
			a := k.start("a")
			k.awaitFile("up")
			stop(k, a)
			a.exits(7)
		})
	}
}

func TestWorkCutShortByTheAgentsDeathIsNoSuccess(t *testing.T) {
	t.Parallel()
	k := startTask(t)
	c := server("a", channel.RoleApp)
	c.Restart = onFailure
	k.sendPod(true, c)
	a := k.start("a")
	k.await("a", ready)
	k.agent.signal(syscall.SIGKILL)
	<-k.agent.done
	a.signal(syscall.SIGTERM)
	a.exits(143)
	equal(t, "the order", k.words("order"), "+a -a")
}

func TestAHooksSignalComesBeforeTheStopSignal(t *testing.T) {
	t.Parallel()
	k := startTask(t)
	// The shell runs the traps of pending signals in the order of their numbers.
	c := app("a", "trap 'echo QUIT' QUIT; trap 'echo TERM; exit 7' TERM; touch up; "+idle)
	c.PreStop = hook("kill -QUIT $PPID; sleep 0.3")
	k.sendPod(false, c)
	a := k.start("a")
	k.awaitFile("up")
	k.send(channel.ToAgent{Stop: &channel.Stop{KillAfter: time.Hour, Now: true}})
	equal(t, "the log", a.exits(7), "QUIT\nTERM\n")
}

// startAsPID1 gives the shim a process namespace, as ECS does.
func (k *task) startAsPID1(name string) *process {
	unshare := []string{"--map-root-user", "--pid", "--kill-child", "--mount-proc"}
	if output, err := exec.Command("unshare", append(unshare, "true")...).CombinedOutput(); err != nil {
		k.Skipf("no process namespace can be made: %v: %s", err, output)
	}
	shim := k.shim(name, name)
	cmd := exec.Command("unshare", append(unshare, shim.Args...)...)
	cmd.Env = shim.Env
	return k.run(cmd)
}

func TestPID1IsSparedTheSignalsThatItDoesNotExpect(t *testing.T) {
	// Each program expects only SIGTERM, which is sent last, and once the program is at rest.
	const blockTerm = "import signal as s, os, time; s.pthread_sigmask(s.SIG_BLOCK, [15]); "
	for name, test := range map[string]struct {
		argv    []string
		signals string
	}{
		"it catches one": {sh("trap 'exit 7' TERM; sleep 100 & touch up; wait"), "HUP USR1 TERM"},
		"it blocks one":  {[]string{"python3", "-c", blockTerm + "open('up', 'w')\nwhile not s.sigpending(): time.sleep(0.5)\nos._exit(7)"}, "QUIT TERM"},
		"it awaits one":  {[]string{"python3", "-c", blockTerm + "open('up', 'w'); s.sigwait([15]); os._exit(7)"}, "TERM"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if _, err := exec.LookPath("/usr/bin/" + test.argv[0]); err != nil && os.Getenv("CI") != "true" {
				t.Skip(err)
			}
			k := startTask(t)
			send := hook(until("up") + "for s in " + test.signals + "; do kill -$s 1; done")
			k.sendPod(true, channel.Container{Name: "a", Role: channel.RoleApp, Argv: test.argv, PostStart: send})
			k.startAsPID1("a").exits(7)
		})
	}
}
