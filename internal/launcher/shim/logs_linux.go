package shim

import (
	"bytes"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/runlog"
)

const (
	maxTailBytes = 2048
	maxTailLines = 80
	// logDrainWait bounds the wait for a log driver that takes no more output.
	logDrainWait = 10 * time.Second
	// After chattyReads in one second, output gathers in its pipe for gatherTime before each read.
	chattyReads = 100
	gatherTime  = 10 * time.Millisecond
)

// logs are the standard streams of one run of the container's program.
// Its output passes through the shim, to the agent, to the log driver and to the clients that are attached.
type logs struct {
	spec *channel.Container
	own  *ownStreams
	// streams is nil if the program is given the shim's own.
	streams      *stdio
	finishOutput func()
	toAgent      *runlog.Sender
	tail         tail
	audience     *audience
	// inputSlots has one for each client with input, attached or gone, that the program may yet read.
	inputSlots chan struct{}
}

func openLogs(c *channel.Container, dialAgent func() net.Conn) (*logs, error) {
	l := &logs{spec: c, tail: tail{limit: maxTailBytes}, audience: newAudience(), inputSlots: make(chan struct{}, maxInputs)}
	var err error
	if l.own, err = keepOwnStreams(); err != nil {
		return l, err
	}
	// An older node asks ECS for the terminal, and not the shim.
	if !c.TTY && !c.Stdin && !c.MessageFromLogs && l.own.terminal {
		return l, nil
	}
	var terminal *channel.Size
	if c.TTY {
		terminal = &channel.Size{}
	}
	if l.streams, err = openStdio(terminal); err != nil {
		return l, err
	}
	l.toAgent = runlog.NewSender(dialAgent())
	l.finishOutput = l.streams.sendOutput(l.copyOutput)
	return l, nil
}

// start runs the container's program on these streams.
func (l *logs) start(children *children, argv []string) (*child, error) {
	if l.streams == nil {
		return children.start(argv, os.Stdin, os.Stdout, os.Stderr)
	}
	files := l.streams.child
	if !l.spec.Stdin && !l.spec.TTY {
		// It is empty, unless an older node asked ECS to keep it open.
		files[0] = os.Stdin
	}
	l.own.replace(files)
	if l.spec.TTY {
		return children.startSession(argv, files, true)
	}
	return children.start(argv, files[0], files[1], files[2])
}

// copyOutput serves the log first, so that it has all that any client has seen.
func (l *logs) copyOutput(kind channel.FrameType, from io.Reader) error {
	// The agent comes before the log driver, whose times the node relies on being the later.
	log := io.MultiWriter(l.toAgent.Stdout, l.own.stdout)
	if kind == channel.FrameErrors {
		log = io.MultiWriter(l.toAgent.Stderr, l.own.stderr)
	}
	if l.spec.MessageFromLogs {
		log = io.MultiWriter(&l.tail, log)
	}
	if l.spec.TTY {
		log = &plainLines{to: log}
	}
	var reads readCounter
	for buffer := make([]byte, channel.MaxFrame); ; {
		n, err := from.Read(buffer)
		if n > 0 {
			_, _ = log.Write(buffer[:n])
			l.audience.offer(kind, buffer[:n])
		}
		if err != nil {
			return err
		}
		if reads.chatty(time.Now(), n == len(buffer)) && !l.spec.TTY && len(l.audience.present()) == 0 {
			time.Sleep(gatherTime)
		}
	}
}

// readCounter finds a program that writes little and often. Waking for each of its lines would cost the task far more than the copying.
type readCounter struct {
	since time.Time
	count int
}

// chatty notes a read. A full one starts the count again, so that a program with much to write is not kept waiting.
func (r *readCounter) chatty(now time.Time, full bool) bool {
	if full || now.Sub(r.since) > time.Second {
		*r = readCounter{since: now}
	}
	r.count++
	return r.count > chattyReads
}

// finish passes on the last of the output, ends every attach, and returns the last lines if they may become the termination message.
func (l *logs) finish() string {
	if l.streams == nil {
		return ""
	}
	l.own.restore()
	l.streams.closeChildEnds()
	l.audience.stopWaiting()
	var draining sync.WaitGroup
	draining.Go(func() {
		l.finishOutput()
		l.toAgent.End()
		l.streams.close()
	})
	waitAtMost(&draining, logDrainWait)
	l.audience.dismiss()
	return l.tail.lastLines(maxTailLines)
}

// plainLines ends a terminal's lines with a line feed alone, as containerd's log does.
type plainLines struct {
	to io.Writer
	// heldReturn says that the last write ended with a carriage return, which has not been passed on.
	heldReturn bool
}

func (w *plainLines) Write(p []byte) (int, error) {
	text := p
	if w.heldReturn {
		text = append([]byte("\r"), p...)
	}
	text, w.heldReturn = bytes.CutSuffix(text, []byte("\r"))
	_, err := w.to.Write(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")))
	return len(p), err
}
