package streams

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/remotecommand"
)

var errWrongStreams = errors.New("the client did not open the streams that its call asked for: give both the same stdin, stdout, stderr and tty")

// execOverSPDY waits for the client's streams, runs the command on them, and sends its result.
func execOverSPDY(c *client, req *http.Request, cmd command, run commandFunc) {
	conn, protocol, err := upgradeToSPDY(c, req,
		remotecommand.StreamProtocolV5Name, remotecommand.StreamProtocolV4Name, remotecommand.StreamProtocolV3Name, remotecommand.StreamProtocolV2Name)
	if err != nil {
		return
	}
	acceptor := newExecAcceptor(c, cmd, protocol)
	session, err := serveSPDY(c, conn, acceptor.handle)
	if err != nil {
		return
	}
	opened, err := acceptor.wait()
	var code int32
	if err == nil {
		streams := spdyExecStreams(opened)
		if maybeTranslated(req) {
			streams.stdin = watchForOrphan(c, streams.stdin)
		}
		if code, err = run(streams); err != nil {
			err = apierrors.NewInternalError(fmt.Errorf("error %s container: %w", cmd.action(), err))
		}
	}
	// client-go takes a connection that closes with no status for a success.
	if status := opened[corev1.StreamTypeError]; status != nil {
		writeResult(status, code, err, protocol == remotecommand.StreamProtocolV4Name || protocol == remotecommand.StreamProtocolV5Name)
	}
	for _, stream := range opened {
		stream.reset()
	}
	_ = session.Close()
	c.awaitClose()
}

// execAcceptor takes the streams that a call asked for. Any other ends the call.
type execAcceptor struct {
	client *client
	// canResize is whether the protocol has a stream for a terminal's sizes.
	canResize bool
	complete  chan struct{}

	mu sync.Mutex
	// awaited and opened are keyed by the type of stream.
	awaited map[string]bool
	opened  map[string]*spdyStream
}

func newExecAcceptor(c *client, cmd command, protocol string) *execAcceptor {
	canResize := protocol != remotecommand.StreamProtocolV2Name
	awaited := map[string]bool{
		corev1.StreamTypeError: true, corev1.StreamTypeStdin: cmd.stdin, corev1.StreamTypeStdout: cmd.stdout, corev1.StreamTypeStderr: cmd.stderr || cmd.tty && canResize,
	}
	maps.DeleteFunc(awaited, func(_ string, asked bool) bool { return !asked })
	return &execAcceptor{client: c, canResize: canResize, complete: make(chan struct{}), awaited: awaited, opened: map[string]*spdyStream{}}
}

func (a *execAcceptor) handle(stream *spdyStream) {
	// Resize and stderr count as one. Many Go programs set a terminal in only one of PodExecOptions and
	// StreamOptions, and so open one stream for the other. A kubelet only counts streams, and serves them.
	kind := stream.kind()
	if kind == corev1.StreamTypeResize && a.canResize {
		kind = corev1.StreamTypeStderr
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.awaited[kind] {
		stream.reset()
		a.client.cancel(errWrongStreams)
	} else if stream.accept() {
		a.opened[stream.kind()] = stream
		if delete(a.awaited, kind); len(a.awaited) == 0 {
			close(a.complete)
		}
	}
}

// wait returns the streams that were opened, and an error unless the command may run on them.
func (a *execAcceptor) wait() (map[string]*spdyStream, error) {
	select {
	case <-a.complete:
	case <-a.client.ctx.Done():
	case <-time.After(a.client.setup):
		a.client.cancel(errWrongStreams)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	clear(a.awaited)
	return a.opened, context.Cause(a.client.ctx)
}

// spdyExecStreams gives each stream a reader, even those on which a client should send nothing.
func spdyExecStreams(opened map[string]*spdyStream) execStreams {
	s := execStreams{stdin: http.NoBody, stdout: io.Discard, stderr: io.Discard, aliveCheck: io.Discard}
	var resizes io.Reader = http.NoBody
	for kind, stream := range opened {
		switch kind {
		case corev1.StreamTypeStdin:
			// A SPDY stream goes both ways, and clients drop what comes back on stdin.
			s.stdin, s.aliveCheck = spdyInput{stream}, stream
			continue
		case corev1.StreamTypeResize:
			resizes = stream
			continue
		case corev1.StreamTypeStdout:
			s.stdout = stream
		case corev1.StreamTypeStderr:
			s.stderr = stream
		}
		go discard(stream)
	}
	s.sizes = readSizes(resizes)
	return s
}

// spdyInput fails if the client resets it, as client-go does when it is
// cancelled. A command must not take that for the end of all its input.
type spdyInput struct{ stream *spdyStream }

func (i spdyInput) Read(p []byte) (int, error) {
	n, err := i.stream.Read(p)
	if err != nil && i.stream.wasReset() {
		return n, errClientGone
	}
	return n, err
}
