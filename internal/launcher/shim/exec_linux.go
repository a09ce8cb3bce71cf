package shim

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/local"
)

const (
	codeCannotRun = 126
	codeNotFound  = 127
	// commandsWait is how long a container's end waits for its commands to send their exit codes.
	commandsWait = time.Second
)

// commands serves kubectl exec and attach, while the container's process runs.
type commands struct {
	socket string
	// hello is the message with which the shim claimed its container.
	hello local.Hello

	mu sync.Mutex
	// current is nil while there is no process.
	current *commandGroup
}

// commandGroup is the commands of one run of the container's process.
type commandGroup struct {
	children *children
	logs     *logs
	ended    context.Context
	active   sync.WaitGroup
}

// admit lets commands run, until the function that it returns kills them.
func (c *commands) admit(children *children, logs *logs) (end func()) {
	ctx, cancel := context.WithCancel(context.Background())
	group := &commandGroup{children: children, logs: logs, ended: ctx}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.current = group
	return func() {
		c.mu.Lock()
		c.current = nil
		c.mu.Unlock()
		cancel()
		waitAtMost(&group.active, commandsWait)
	}
}

func (c *commands) join() *commandGroup {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current != nil {
		c.current.active.Add(1)
	}
	return c.current
}

// answer connects to the agent for one command or attach.
func (c *commands) answer(token string) {
	conn, err := net.DialTimeout("unix", c.socket, socketTimeout)
	if err != nil {
		return
	}
	defer conn.Close()
	var request channel.Exec
	hello := c.hello
	hello.Kind, hello.Token = local.KindExec, token
	if channel.Write(conn, hello) != nil || channel.Read(conn, channel.MaxRequest, &request) != nil {
		return
	}
	group := c.join()
	if group == nil {
		local.Finish(conn, channel.End{Refusal: local.NotRunning(hello.Container).Error()})
		return
	}
	if request.Attach != nil {
		// An attach outlasts the commands, since it gets the last of the program's output.
		group.active.Done()
		group.logs.attach(conn, hello.Container, *request.Attach)
		return
	}
	defer group.active.Done()
	group.run(conn, request)
}

func (g *commandGroup) run(conn net.Conn, request channel.Exec) {
	streams, err := openStdio(request.Terminal)
	if err != nil {
		local.Finish(conn, channel.End{Refusal: err.Error()})
		return
	}
	defer streams.close()
	argv := make([]string, len(request.Argv))
	for i, argument := range request.Argv {
		argv[i] = string(argument)
	}
	started, err := g.children.startSession(argv, streams.child, request.Terminal != nil)
	streams.closeChildEnds()
	if err != nil {
		end := channel.End{Code: codeCannotRun, Message: channel.Clip(err.Error(), channel.MaxText)}
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, errNotInPath) {
			end.Code = codeNotFound
		}
		local.Finish(conn, end)
		return
	}

	stream := channel.NewStream(conn)
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		stream.Serve(streams.sink())
	}()
	finishOutput := streams.sendOutput(stream.SendAll)
	var code int32
	select {
	case code = <-started.exited:
	case <-g.ended.Done():
		code = codeKilled
		g.children.killSession(started)
	case <-closed:
		g.children.killSession(started)
		return
	}
	finishOutput()
	_ = stream.SendJSON(channel.FrameEnd, channel.End{Code: code})
	<-closed
}

// startSession runs argv as the leader of a new session, by which all that it starts can be found.
func (c *children) startSession(argv []string, files [3]*os.File, terminal bool) (*child, error) {
	attributes := &syscall.ProcAttr{
		Files: []uintptr{files[0].Fd(), files[1].Fd(), files[2].Fd()},
		Sys:   &syscall.SysProcAttr{Setsid: true, Setctty: terminal},
	}
	if terminal {
		attributes.Env = []string{"TERM=xterm"}
	}
	return c.startWith(argv, attributes)
}

// killSession also reaches a shell's jobs, which have process groups of their own.
func (c *children) killSession(leader *child) {
	c.signal(leader, syscall.SIGKILL)
	for _, stat := range processesWith(statSession, leader.pid) {
		if group := int(stat.number(statGroup)); group > 1 {
			_ = syscall.Kill(-group, syscall.SIGKILL)
		}
	}
}
