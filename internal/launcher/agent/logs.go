package agent

import (
	"log"
	"net"
	"sync"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/local"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/runlog"
)

const (
	// keptRuns are a container's newest run and the one before, for kubectl logs --previous.
	keptRuns = 2
	// maxLogStreams lets the node read every log at once.
	maxLogStreams = keptRuns * channel.MaxContainers
	// logReadersWait is how long the task's end waits for those who still read a log.
	logReadersWait = 5 * time.Second
)

// logs holds the logs of the pod's containers.
type logs struct {
	// dir is in the agent's own root file system, which no other container has.
	dir string

	mu sync.Mutex
	// runs has each container's, oldest first.
	runs map[string][]loggedRun
	// streams counts the node's connections, and is guarded by the agent's lock.
	streams int
}

type loggedRun struct {
	restarts int32
	log      *runlog.Log
}

func newLogs(root local.Root) *logs {
	return &logs{dir: root.Path("/"), runs: map[string][]loggedRun{}}
}

func (l *logs) add(container string, run loggedRun) {
	l.mu.Lock()
	defer l.mu.Unlock()
	runs := append(l.runs[container], run)
	if len(runs) > keptRuns {
		runs[0].log.Close()
		runs = runs[1:]
	}
	l.runs[container] = runs
}

func (l *logs) find(request channel.LogRequest) *runlog.Log {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, run := range l.runs[request.Container] {
		if run.restarts == request.Restarts {
			return run.log
		}
	}
	return nil
}

// keepLog takes one run's output from its shim.
func (a *agent) keepLog(shimConn net.Conn, hello local.Hello) {
	if a.launchValue == "" {
		// With no proofs, any container could write this one's log.
		return
	}
	kept, err := runlog.Create(a.logs.dir)
	if err == nil {
		a.logs.add(hello.Container, loggedRun{hello.Restarts, kept})
		// A failure of this write is one of the next read too.
		_ = channel.Write(shimConn, local.Order{})
		err = kept.Receive(shimConn)
	}
	if err != nil {
		log.Printf("the rest of this run of container %q is logged only to CloudWatch Logs: %v", hello.Container, err)
	}
}

func (a *agent) serveLog(node net.Conn, request channel.LogRequest) error {
	if kept := a.logs.find(request); kept != nil {
		a.update(func() { a.logs.streams++ })
		defer a.update(func() { a.logs.streams-- })
		kept.Serve(node)
	}
	return nil
}

// awaitLogReaders lets followers take the last lines, which would otherwise reach them late, through CloudWatch Logs.
func (a *agent) awaitLogReaders() {
	a.await(time.After(logReadersWait), func() bool { return a.logs.streams == 0 })
}
