package streams

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/streaming/pkg/httpstream"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

const (
	spdyV4       = "v4.channel.k8s.io"
	terminalPath = "/exec/ns/box/app?command=x&output=1&tty=1"
)

func send(t *testing.T, to io.Writer, text string) {
	t.Helper()
	_, err := io.WriteString(to, text)
	must(t, err)
}

func expectStatus(t *testing.T, status httpstream.Stream, words string) {
	t.Helper()
	if got, _ := io.ReadAll(status); !strings.Contains(string(got), words) {
		t.Errorf("got the status %q, want %q in it", got, words)
	}
}

// A client may name a protocol from the future first, and ask for stderr on a terminal.
func TestTerminalOverSPDY(t *testing.T) {
	n := startNode(t)
	raw, conn := n.spdy(terminalPath+"&error=1", "v9.channel.k8s.io, "+spdyV4)
	status := createStream(t, conn, corev1.StreamTypeError, "")
	createStream(t, conn, corev1.StreamTypeStdout, "")
	sizes := createStream(t, conn, corev1.StreamTypeResize, "")
	_, stream := n.launcher()
	send(t, sizes, `{"Width":80,"Height":24}`)
	must(t, sizes.Close())
	kind, payload, err := stream.Receive()
	must(t, err)
	var size channel.Size
	if must(t, json.Unmarshal(payload, &size)); kind != channel.FrameResize || size != (channel.Size{Width: 80, Height: 24}) {
		t.Errorf("got a frame of kind %v with %s", kind, payload)
	}
	must(t, stream.SendJSON(channel.FrameEnd, channel.End{Code: 3}))
	expectStatus(t, status, `"reason":"ExitCode","message":"3"`)
	_ = raw.Close()
}

// If the node closed first, a late ping would reset the connection under the unread output.
func TestTheClientClosesFirst(t *testing.T) {
	n := startNode(t)
	raw, conn := n.spdy(terminalPath, spdyV4)
	status := createStream(t, conn, corev1.StreamTypeError, "")
	output := createStream(t, conn, corev1.StreamTypeStdout, "")
	createStream(t, conn, corev1.StreamTypeResize, "")
	_, stream := n.launcher()
	must(t, stream.Send(channel.FrameOutput, []byte("all of it")))
	must(t, stream.SendJSON(channel.FrameEnd, channel.End{}))
	<-conn.CloseChan()
	// This is more than the sockets hold, so it goes through only while the node reads.
	must(t, raw.SetDeadline(time.Now().Add(patience)))
	send(t, raw, strings.Repeat("x", 32<<20))
	if got, _ := io.ReadAll(output); string(got) != "all of it" {
		t.Errorf("got %q", got)
	}
	expectStatus(t, status, `"Success"`)
	_ = raw.Close()
}

// resizer is a window that is being dragged.
type resizer struct{ context.Context }

func (r resizer) Next() *remotecommand.TerminalSize {
	select {
	case <-r.Done():
		return nil
	case <-time.After(200 * time.Microsecond):
		return &remotecommand.TerminalSize{Width: 80, Height: 24}
	}
}

// client-go opens the streams of its StreamOptions, whatever its URL asked for. startNode looks for what is left.
// These differ before the last stream that was asked for. One that comes after it may find the command begun.
func TestStreamsThatDifferBeforeTheLastRunNothing(t *testing.T) {
	type options = remotecommand.StreamOptions
	for name, c := range map[string]struct {
		query   string
		options options
		why     string
	}{
		"one too many":           {"&error=1", options{Stdin: strings.NewReader("x"), Stdout: io.Discard, Stderr: io.Discard}, "Stream reset"},
		"one for another":        {"&error=1", options{Stdin: strings.NewReader("x"), Stdout: io.Discard}, "Stream reset"},
		"one too few":            {"&error=1", options{Stdout: io.Discard}, "did not open the streams"},
		"one too few, and input": {"&error=1&input=1", options{Stdin: strings.NewReader("x"), Stdout: io.Discard}, "did not open the streams"},
	} {
		t.Run(name, func(t *testing.T) {
			n := startNode(t, func(s *Server) { s.setup = time.Second })
			if err := <-n.call(false, "box/app?command=x&output=1"+c.query, c.options); !strings.Contains(fmt.Sprint(err), c.why) || len(n.dialed) > 0 {
				t.Errorf("got %v, and %d commands were run", err, len(n.dialed))
			}
		})
	}
}

func TestATerminalInOnlyTheCallOrItsOptionsWorks(t *testing.T) {
	for query, tty := range map[string]bool{"&tty=1": false, "": true} {
		n := startNode(t)
		var output strings.Builder
		options := remotecommand.StreamOptions{Stdout: &output, Stderr: io.Discard, Tty: tty, TerminalSizeQueue: resizer{t.Context()}}
		result := n.call(false, "box/app?command=x&output=1&error=1"+query, options)
		conn, stream := n.launcher()
		go discard(conn)
		must(t, stream.Send(channel.FrameOutput, []byte("hi")))
		must(t, stream.SendJSON(channel.FrameEnd, channel.End{}))
		if err := <-result; err != nil || output.String() != "hi" {
			t.Errorf("with Tty %t: got %q, %v", tty, &output, err)
		}
	}
}

func TestSizesThatComeAsACommandEndsLeaveNothing(t *testing.T) {
	n := startNode(t)
	for range 30 {
		ctx, cancel := context.WithCancel(t.Context())
		result := n.call(false, "box/app?command=x&output=1&tty=1", remotecommand.StreamOptions{Stdout: io.Discard, Tty: true, TerminalSizeQueue: resizer{ctx}})
		conn, stream := n.launcher()
		go discard(conn)
		must(t, stream.SendJSON(channel.FrameEnd, channel.End{}))
		must(t, <-result)
		cancel()
	}
}

// Unread data would hold up the connection, and hide its end.
func TestClientVanishesBehindStrayData(t *testing.T) {
	for _, kind := range []string{corev1.StreamTypeError, corev1.StreamTypeStdout, corev1.StreamTypeResize} {
		n := startNode(t)
		raw, conn := n.spdy(terminalPath, spdyV4)
		streams := map[string]httpstream.Stream{}
		for _, kind := range []string{corev1.StreamTypeError, corev1.StreamTypeStdout, corev1.StreamTypeResize} {
			streams[kind] = createStream(t, conn, kind, "")
		}
		launcher, _ := n.launcher()
		for range 200 {
			send(t, streams[kind], "no size")
		}
		must(t, raw.Close())
		if _, err := io.Copy(io.Discard, launcher); err != nil {
			t.Errorf("data on the %s stream: %v", kind, err)
		}
	}
}

func TestACommandIsStoppedWithNoSignOfItsClient(t *testing.T) {
	const orphan = 200 * time.Millisecond
	open, keptOpen := io.Pipe()
	defer keptOpen.Close()
	for name, c := range map[string]struct {
		webSocket bool
		stdin     io.Reader
		stopped   bool
	}{
		"no stdin":                {stopped: true},
		"stdin that has ended":    {stdin: strings.NewReader("x"), stopped: true},
		"stdin that is not taken": {stdin: strings.NewReader(strings.Repeat("x", 2*channel.InputWindow*channel.MaxFrame)), stopped: true},
		"stdin that is open":      {stdin: open},
		"a client in plain sight": {webSocket: true},
	} {
		t.Run(name, func(t *testing.T) {
			n := startNode(t, func(s *Server) { s.orphan = orphan })
			result := n.exec(c.webSocket, "box", remotecommand.StreamOptions{Stdin: c.stdin, Stdout: io.Discard})
			conn, stream := n.launcher()
			go discard(conn)
			// Output is no sign, since the API server takes it for a client that is dead.
			for began := time.Now(); c.stopped || time.Since(began) < 3*orphan; time.Sleep(orphan / 20) {
				if stream.Send(channel.FrameOutput, []byte("x")) != nil {
					break
				}
			}
			_ = stream.SendJSON(channel.FrameEnd, channel.End{})
			if err := <-result; c.stopped != (err != nil) || c.stopped && !strings.Contains(err.Error(), "no sign of the client for 200ms") {
				t.Errorf("got %v", err)
			}
		})
	}
}

// client-go resets its streams before it closes the connection.
func TestInputThatIsResetDoesNotPassForComplete(t *testing.T) {
	n := startNode(t)
	_, conn := n.spdy("/exec/ns/box/app?command=x&input=1", spdyV4)
	createStream(t, conn, corev1.StreamTypeError, "")
	input := createStream(t, conn, corev1.StreamTypeStdin, "")
	_, stream := n.launcher()
	send(t, input, "half")
	if _, payload, err := stream.Receive(); string(payload) != "half" {
		t.Fatalf("got %q, %v", payload, err)
	}
	must(t, input.Reset())
	if kind, payload, err := stream.Receive(); !errors.Is(err, io.EOF) {
		t.Errorf("want a close, got a frame of kind %v with %q, and %v", kind, payload, err)
	}
}

func TestEachProtocolVersionGivesTheExitCode(t *testing.T) {
	const text, status = "command terminated with non-zero exit code: 3", `{"metadata":{},"status":"Failure","message":"command terminated with non-zero exit code: 3",`
	for version, want := range map[string]string{"v2": text, "v3": text, "v4": status, "v5": status} {
		n := startNode(t)
		raw, conn := n.spdy(terminalPath, version+".channel.k8s.io")
		result := createStream(t, conn, corev1.StreamTypeError, "")
		createStream(t, conn, corev1.StreamTypeStdout, "")
		if version != "v2" {
			createStream(t, conn, corev1.StreamTypeResize, "")
		}
		_, stream := n.launcher()
		must(t, stream.SendJSON(channel.FrameEnd, channel.End{Code: 3}))
		if got, _ := io.ReadAll(result); !strings.HasPrefix(string(got), want) {
			t.Errorf("%s gave %q", version, got)
		}
		_ = raw.Close()
	}
}
