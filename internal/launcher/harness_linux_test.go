package launcher_test

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/local"
)

const (
	clientToken = "launch-1"
	patience    = time.Minute
)

var binary string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "launcher")
	if err != nil {
		panic(err)
	}
	binary = filepath.Join(dir, "fargate-launcher")
	build := exec.Command("go", "build", "-buildvcs=false", "-trimpath", "-ldflags=-s -w", "-o", binary, "../../cmd/fargate-launcher")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	code := 1
	if output, err := build.CombinedOutput(); err != nil {
		fmt.Printf("build the launcher: %v\n%s", err, output)
	} else {
		code = m.Run()
	}
	_ = os.RemoveAll(dir)
	os.Exit(code)
}

// task plays ECS, which starts and signals processes, and the node.
type task struct {
	testing.TB
	root  local.Root
	key   *channel.NodeKey
	agent *process
	// agentLog has what the agent has logged since it began to listen.
	agentLog *bufio.Reader
	address  string
	conn     net.Conn
	// oldNode gives no proofs. agentEnv is added to the agent's environment.
	oldNode  bool
	agentEnv []string

	mu sync.Mutex
	// recorded goes with each Ack.
	recorded *int64
	// last is the latest message with a report.
	last   channel.ToNode
	report channel.Report
	events []channel.Event
	// renew answers each request for a renewal. A nil function or answer stays silent.
	renew func(name string) *channel.Renewal
	// services answer subscriptions.
	services map[channel.ServiceName]channel.Service
}

type process struct {
	testing.TB
	cmd    *exec.Cmd
	done   chan struct{}
	output bytes.Buffer
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s is %#v, want %#v", what, got, want)
	}
}

// setUp runs only the set-up container.
func setUp(t testing.TB) *task {
	// The folder's name is short to fit a socket's address, and open to other users.
	dir, err := os.MkdirTemp("", "task")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	must(t, os.Chmod(dir, 0o777))
	k := &task{TB: t, root: local.Root(dir)}
	k.key, err = channel.NewNodeKey(make([]byte, 32))
	must(t, err)
	k.mkdir(channel.Dir)
	k.run(exec.Command(binary, "setup")).exits(0)
	return k
}

func startTask(t testing.TB) *task {
	k := setUp(t)
	k.startAgent()
	return k
}

func (k *task) startAgent() {
	log, writer, err := os.Pipe()
	must(k, err)
	k.Cleanup(func() { _ = log.Close() })
	cmd := exec.Command(binary, "agent")
	cmd.Env = []string{channel.EnvPort + "=0", channel.EnvNodeKey + "=" + k.key.Public(), channel.EnvLaunchValue + "=" + k.key.LaunchValue(clientToken)}
	if cmd.Env = append(cmd.Env, k.agentEnv...); !k.oldNode {
		cmd.Env = append(cmd.Env, channel.EnvProofsGiven+"=true")
	}
	cmd.Stderr = writer
	k.agent = k.run(cmd)
	_ = writer.Close()
	k.agentLog = bufio.NewReader(log)
	line, err := k.agentLog.ReadString('\n')
	must(k, err)
	_, k.address, _ = strings.Cut(strings.TrimSpace(line), "listening on ")
	k.connect()
}

func (k *task) connect() {
	conn, _, err := k.key.Dial(k.Context(), k.address, clientToken)
	must(k, err)
	k.Cleanup(func() { _ = conn.Close() })
	k.conn = conn
	must(k, channel.Write(conn, channel.Open{Kind: channel.KindControl, Revision: channel.Revision}))
	go func() {
		for {
			var message channel.ToNode
			if channel.Read(conn, channel.MaxToNode, &message) != nil {
				return
			}
			k.mu.Lock()
			k.events = append(k.events, message.Events...)
			for _, name := range message.Renew {
				if k.renew != nil {
					_ = channel.Write(conn, channel.ToAgent{Renewal: k.renew(name)})
				}
			}
			if message.Interest != nil {
				var news channel.Discovery
				for _, name := range message.Interest.Subscribe {
					news.Services = append(news.Services, k.services[name])
				}
				_ = channel.Write(conn, channel.ToAgent{Discovery: &news})
			}
			if message.Report != nil {
				k.last, k.report = message, *message.Report
				_ = channel.Write(conn, channel.ToAgent{Ack: message.Report.Seq, Recorded: k.recorded})
			}
			k.mu.Unlock()
		}
	}()
}

func (k *task) send(message channel.ToAgent) { must(k, channel.Write(k.conn, message)) }

func (k *task) sendPod(runOnce bool, containers ...channel.Container) {
	k.send(channel.ToAgent{Pod: &channel.Pod{RunsToCompletion: runOnce, GraceSeconds: 300, Address: "127.0.0.1", Containers: containers}})
}

func (k *task) run(cmd *exec.Cmd) *process {
	p := &process{TB: k, cmd: cmd, done: make(chan struct{})}
	cmd.Env = append(cmd.Env, local.EnvRoot+"="+string(k.root), "PATH=/usr/bin:/bin", "FROM_IMAGE=image")
	cmd.Dir, cmd.Stdout, cmd.WaitDelay = string(k.root), &p.output, time.Second
	if cmd.Stderr == nil {
		cmd.Stderr = &p.output
	}
	must(k, cmd.Start())
	go func() {
		_ = cmd.Wait()
		close(p.done)
	}()
	k.Cleanup(func() {
		_ = cmd.Process.Kill()
		<-p.done
	})
	return p
}

// shim is a command that claims a name from inside the given container.
func (k *task) shim(name, container string) *exec.Cmd {
	cmd := exec.Command(k.root.Path(channel.Binary), "start", name)
	if !k.oldNode {
		cmd.Env = []string{channel.EnvProof + "=" + channel.ContainerProof(k.key.LaunchValue(clientToken), container)}
	}
	return cmd
}

func (k *task) start(name string) *process { return k.run(k.shim(name, name)) }

func (p *process) signal(s syscall.Signal) { must(p, p.cmd.Process.Signal(s)) }

// stop signals the agent and the shims, as ECS does. One may have ended by the time of its turn.
func (k *task) stop(shims ...*process) {
	for _, p := range append([]*process{k.agent}, shims...) {
		_ = p.cmd.Process.Signal(syscall.SIGTERM)
	}
}

// exits returns the container's log.
func (p *process) exits(code int) string {
	p.Helper()
	select {
	case <-p.done:
	case <-time.After(patience):
		p.Fatalf("%v is still running", p.cmd.Args)
	}
	if got := p.cmd.ProcessState.ExitCode(); got != code {
		p.Fatalf("%v exited with %d, want %d: %s", p.cmd.Args, got, code, &p.output)
	}
	return p.output.String()
}

func (k *task) eventually(what string, condition func() bool) {
	k.Helper()
	k.mu.Lock()
	defer k.mu.Unlock()
	for deadline := time.Now().Add(patience); !condition(); {
		if time.Now().After(deadline) {
			k.Fatalf("never saw %s; report %+v, events %+v", what, k.report, k.events)
		}
		k.mu.Unlock()
		time.Sleep(2 * time.Millisecond)
		k.mu.Lock()
	}
}

type status = channel.ContainerReport

func ready(c status) bool  { return c.Ready }
func exited(c status) bool { return c.Exit != nil }

func (k *task) await(name string, condition func(status) bool) (found status) {
	k.Helper()
	k.eventually("the expected state of "+name, func() bool {
		c := k.report.Container(name)
		if c != nil {
			found = *c
		}
		return c != nil && condition(found)
	})
	return found
}

func (k *task) awaitEvent(reason, text string) {
	k.Helper()
	k.eventually(reason+": "+text, func() bool {
		return slices.ContainsFunc(k.events, func(e channel.Event) bool { return e.Reason == reason && strings.Contains(e.Message, text) })
	})
}

func (k *task) awaitFile(path string) {
	k.Helper()
	k.eventually(path, func() bool { return k.exists(path) })
}

func (k *task) exists(path string) bool {
	_, err := os.Lstat(k.root.Path(path))
	return !errors.Is(err, os.ErrNotExist)
}

// words returns a file's words, with one space between them.
func (k *task) words(path string) string {
	k.Helper()
	return strings.Join(strings.Fields(k.read(path)), " ")
}

func (k *task) mkdir(path string) { must(k, os.MkdirAll(k.root.Path(path), 0o755)) }

func (k *task) write(path, text string) {
	k.mkdir(filepath.Dir(path))
	must(k, os.WriteFile(k.root.Path(path), []byte(text), 0o644))
}

func (k *task) read(path string) string {
	k.Helper()
	data, err := os.ReadFile(k.root.Path(path))
	must(k, err)
	return string(data)
}

// idle ends with the test's folder, so that a failed test leaves no process.
const idle = "while [ -d .fargate ]; do sleep 0.05; done"

// until is a script that waits for a file.
func until(path string) string {
	return "until [ -e " + path + " ] || [ ! -d .fargate ]; do sleep 0.02; done; "
}

func sh(script string) []string { return []string{"sh", "-c", script} }

func hook(script string) *channel.Action { return &channel.Action{Exec: sh(script)} }

func execProbe(script string) *channel.Probe {
	return &channel.Probe{Action: *hook(script), PeriodSeconds: 1, TimeoutSeconds: 30, Successes: 1, Failures: 1}
}

func app(name, script string) channel.Container {
	return channel.Container{Name: name, Role: channel.RoleApp, Argv: sh(script)}
}

// server notes its start and its stop in the file "order", and makes the file NAME once it can be stopped.
func server(name string, role channel.Role) channel.Container {
	script := fmt.Sprintf("trap 'sleep 0.1; echo -%[1]s >>order; exit 0' TERM; echo +%[1]s >>order; touch %[1]s; %[2]s", name, idle)
	c := channel.Container{Name: name, Role: role, Argv: sh(script)}
	c.PostStart = hook("until [ -e " + name + " ]; do sleep 0.02; done")
	return c
}
