package shim

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fargate-kubelet/fargate-kubelet/internal/redact"
)

const (
	defaultPath   = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	maxExecOutput = 10 << 10
	// outputWait bounds the wait for a pipe that a background process still holds.
	outputWait = 200 * time.Millisecond
)

var errNotInPath = errors.New("executable file not found in $PATH")

// children starts the container's processes, and is the only caller of wait: it reaps
// orphans too, so any other would race it for an exit code.
type children struct {
	imageEnv map[string]string
	oomScore oomScore

	mu sync.Mutex
	// env is replaced between runs, and never changed.
	env     map[string]string
	running map[int]*child
}

// child leads a process group of its own.
type child struct {
	pid int
	// exited gets the exit code, 128+n after signal n.
	exited chan int32
}

func newChildren(imageEnv map[string]string, score oomScore) *children {
	c := &children{imageEnv: imageEnv, env: imageEnv, oomScore: score, running: map[int]*child{}}
	// Orphans come to PID 1 anyway. This is for a task that shares its process namespace.
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
	deaths := make(chan os.Signal, 1)
	signal.Notify(deaths, syscall.SIGCHLD)
	go func() {
		for range deaths {
			for c.reapOne() {
			}
		}
	}()
	return c
}

// useEnvironment lays the pod's variables over the image's, for all processes from now on.
func (c *children) useEnvironment(pod map[string]string) {
	env := maps.Clone(c.imageEnv)
	maps.Copy(env, pod)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.env = env
	standInForProgram(entries(env))
}

func entries(env map[string]string) (list []string) {
	for _, name := range slices.Sorted(maps.Keys(env)) {
		list = append(list, name+"="+env[name])
	}
	return list
}

func (c *children) reapOne() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	var status syscall.WaitStatus
	pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
	if dead := c.running[pid]; dead != nil {
		delete(c.running, pid)
		if status.Signaled() {
			dead.exited <- 128 + int32(status.Signal())
		} else {
			dead.exited <- int32(status.ExitStatus())
		}
	}
	return pid > 0 || errors.Is(err, syscall.EINTR)
}

// start runs argv. If stdin is a terminal, the process becomes its foreground group.
func (c *children) start(argv []string, stdin, stdout, stderr *os.File) (*child, error) {
	attributes := &syscall.ProcAttr{Files: []uintptr{stdin.Fd(), stdout.Fd(), stderr.Fd()}, Sys: &syscall.SysProcAttr{Setpgid: true}}
	if _, err := unix.IoctlGetInt(int(stdin.Fd()), unix.TIOCGPGRP); err == nil {
		attributes.Sys.Foreground, attributes.Sys.Ctty = true, int(stdin.Fd())
	}
	return c.startWith(argv, attributes)
}

func (c *children) startWith(argv []string, attributes *syscall.ProcAttr) (*child, error) {
	if len(argv) == 0 {
		return nil, errors.New("no command specified")
	}
	c.mu.Lock()
	env := c.env
	c.mu.Unlock()
	for name, value := range env {
		if strings.ContainsRune(value, 0) {
			return nil, fmt.Errorf("the environment variable %s contains a NUL byte", name)
		}
	}
	// What the caller has put in attributes.Env are defaults.
	attributes.Env = append(slices.DeleteFunc(attributes.Env, func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		_, set := env[name]
		return set
	}), entries(env)...)
	started, err := c.fork(argv, env["PATH"], attributes)
	if err != nil {
		return nil, fmt.Errorf("exec: %s: %w", describe(argv[0], env), err)
	}
	return started, nil
}

func (c *children) fork(argv []string, search string, attributes *syscall.ProcAttr) (*child, error) {
	path, err := lookPath(argv[0], search)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	var pid int
	onFirstThread(func() {
		c.oomScore.highestDuring(func() { pid, err = syscall.ForkExec(path, argv, attributes) })
	})
	if err != nil {
		return nil, err
	}
	c.running[pid] = &child{pid, make(chan int32, 1)}
	return c.running[pid], nil
}

// describe quotes a command for an error, with $(VAR) in place of each variable's value. Quoting
// would alter a secret that came from a variable, and the agent's redaction would then miss it.
func describe(command string, env map[string]string) string {
	const maxShown = 256
	names := slices.Sorted(maps.Keys(env))
	var out strings.Builder
	for at, hiddenTo := 0, 0; at < len(command) && at < maxShown && out.Len() < maxShown; at++ {
		// Values can overlap, as a host does with a URL, so take the one that reaches furthest.
		var variable string
		for _, name := range names {
			if value := env[name]; len(value) >= redact.Shortest && at+len(value) > hiddenTo && strings.HasPrefix(command[at:], value) {
				variable, hiddenTo = "$("+name+")", at+len(value)
			}
		}
		if out.WriteString(variable); at >= hiddenTo {
			out.WriteByte(command[at])
		}
	}
	return fmt.Sprintf("%.*q", maxShown, out.String())
}

func lookPath(name, search string) (string, error) {
	if strings.Contains(name, "/") {
		return name, nil
	}
	for _, dir := range filepath.SplitList(search) {
		path := filepath.Join(dir, name)
		if info, err := os.Stat(path); err == nil && !info.IsDir() && info.Mode()&0o111 != 0 && !errors.Is(unix.Access(path, unix.X_OK), fs.ErrPermission) {
			return path, nil
		}
	}
	return "", errNotInPath
}

// signal does nothing once the process has been reaped, when its number may be another's.
func (c *children) signal(to *child, s syscall.Signal) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.running[to.pid] != to {
		return
	}
	if s == syscall.SIGKILL {
		_ = syscall.Kill(-to.pid, s)
	}
	_ = syscall.Kill(to.pid, s)
}

// exec runs a probe's or hook's command, keeping its output out of the container's log.
func (c *children) exec(ctx context.Context, argv []string) (int, string, error) {
	input, feed, err := os.Pipe()
	if err != nil {
		return 0, "", err
	}
	defer input.Close()
	_ = feed.Close()
	reader, writer, err := os.Pipe()
	if err != nil {
		return 0, "", err
	}
	started, err := c.start(argv, input, writer, writer)
	_ = writer.Close()
	output := &tail{limit: maxExecOutput + redact.Margin + 1}
	var copying sync.WaitGroup
	copying.Go(func() {
		defer reader.Close()
		_, _ = io.Copy(output, reader)
	})
	if err != nil {
		return 0, "", err
	}
	select {
	case code := <-started.exited:
		if code != 0 {
			waitAtMost(&copying, outputWait)
		}
		text := output.String()
		if len(text) == output.limit {
			text = redact.Gap + text[1:]
		}
		return int(code), text, nil
	case <-ctx.Done():
		c.signal(started, syscall.SIGKILL)
		return 0, "", ctx.Err()
	}
}

func waitAtMost(group *sync.WaitGroup, limit time.Duration) {
	done := make(chan struct{})
	go func() {
		group.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(limit):
	}
}
