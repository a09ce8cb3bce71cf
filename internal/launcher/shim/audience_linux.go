package shim

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

const (
	// outputWindow is how many frames may await a client before the program's output waits too.
	outputWindow = 8
	// maxQueued adds room for what the program's two pipes can hold when it exits.
	maxQueued = outputWindow + 2*maxBuffered/channel.MaxFrame
	// clientPatience is the longest that a client may hold up the program's output, or the report of its exit.
	clientPatience = 5 * time.Second
	// minClientRate, in bytes a second, is the speed at which a client earns back the patience that it uses.
	minClientRate = 128 << 10
)

var errFellBehind = errors.New("the client fell behind the container's output, and was detached so that the container can go on: use kubectl logs, which has all of it")

// audience is the clients that are attached to one run of the program.
type audience struct {
	// exited closes when the program has, after which its output waits for no client.
	exited chan struct{}

	mu sync.Mutex
	// clients is replaced, and never changed.
	clients   []*attachedClient
	dismissed bool
}

type outputFrame struct {
	kind channel.FrameType
	data []byte
}

type attachedClient struct {
	wantsOutput bool
	frames      chan outputFrame
	// sent wakes a wait for room in frames.
	sent chan struct{}
	// detached ends when the client gets no further output, and gone closes when its connection has.
	detached context.Context
	detach   context.CancelCauseFunc
	gone     chan struct{}

	mu       sync.Mutex
	patience time.Duration
}

func newAudience() *audience { return &audience{exited: make(chan struct{})} }

// join returns nil once the run is over. Otherwise the caller must remove the client.
func (a *audience) join(wantsOutput bool) *attachedClient {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.dismissed {
		return nil
	}
	c := &attachedClient{
		wantsOutput: wantsOutput, frames: make(chan outputFrame, maxQueued), sent: make(chan struct{}, 1), gone: make(chan struct{}), patience: clientPatience,
	}
	c.detached, c.detach = context.WithCancelCause(context.Background())
	a.clients = append(slices.Clone(a.clients), c)
	return c
}

func (a *audience) remove(c *attachedClient) {
	c.detach(nil)
	close(c.gone)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.clients = slices.DeleteFunc(slices.Clone(a.clients), func(other *attachedClient) bool { return other == c })
}

func (a *audience) present() []*attachedClient {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.clients
}

func (a *audience) offer(kind channel.FrameType, data []byte) {
	clients := a.present()
	if len(clients) == 0 {
		return
	}
	frame := outputFrame{kind, bytes.Clone(data)}
	for _, c := range clients {
		if c.wantsOutput {
			c.offer(frame, a.exited)
		}
	}
}

func (a *audience) stopWaiting() { close(a.exited) }

// dismiss ends every attach, and gives the clients a while to take their last output, since the task may end next.
func (a *audience) dismiss() {
	a.mu.Lock()
	a.dismissed = true
	clients := a.clients
	a.mu.Unlock()
	var leaving sync.WaitGroup
	for _, c := range clients {
		if c.detach(nil); !c.fellBehind() {
			leaving.Go(func() { <-c.gone })
		}
	}
	waitAtMost(&leaving, clientPatience)
}

func (c *attachedClient) fellBehind() bool {
	return errors.Is(context.Cause(c.detached), errFellBehind)
}

// offer queues a frame, or detaches the client. It never skips one, so a client's output has no gaps.
func (c *attachedClient) offer(frame outputFrame, exited <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	began := time.Now()
	c.awaitRoom(began.Add(c.patience), exited)
	c.patience = patienceAfter(c.patience, time.Since(began), len(frame.data))
	if c.detached.Err() != nil {
		return
	}
	select {
	case c.frames <- frame:
	default:
		c.detach(errFellBehind)
	}
}

func patienceAfter(patience, waited time.Duration, size int) time.Duration {
	return min(clientPatience, patience-waited+time.Duration(size)*time.Second/minClientRate)
}

func (c *attachedClient) awaitRoom(deadline time.Time, exited <-chan struct{}) {
	for len(c.frames) >= outputWindow {
		select {
		case <-c.sent:
		case <-exited:
			return
		case <-c.detached.Done():
			return
		case <-time.After(time.Until(deadline)):
			c.detach(errFellBehind)
		}
	}
}

// send passes frames on until the client is detached, and then tells it why. Closing the connection unblocks it.
func (c *attachedClient) send(stream *channel.Stream) {
	for c.detached.Err() == nil || len(c.frames) > 0 {
		select {
		case frame := <-c.frames:
			_ = stream.Send(frame.kind, frame.data)
			select {
			case c.sent <- struct{}{}:
			default:
			}
		case <-c.detached.Done():
		}
	}
	var end channel.End
	if c.fellBehind() {
		end.Refusal = errFellBehind.Error()
	}
	_ = stream.SendJSON(channel.FrameEnd, end)
}
