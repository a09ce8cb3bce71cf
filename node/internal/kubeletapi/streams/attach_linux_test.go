package streams

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/gorilla/websocket"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/remotecommand"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

// readInput plays a program that reads its input to the end.
func readInput(t *testing.T, stream *channel.Stream) string {
	t.Helper()
	var input strings.Builder
	ended, served := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(served)
		<-stream.Serve(channel.Sink{Input: &input, EndInput: func() { close(ended) }})
	}()
	select {
	case <-ended:
	case <-served:
		t.Errorf("the node closed after %d bytes, without ending the input", input.Len())
	}
	return input.String()
}

func TestAttach(t *testing.T) {
	input := strings.Repeat("echo\n", 100_000)
	for _, c := range []struct {
		name, path string
		request    channel.Attach
		end        channel.End
	}{
		{"all streams", "shell?input=1&output=1&error=1", channel.Attach{Input: true, Output: true}, channel.End{}},
		{"only input", "shell?input=1", channel.Attach{Input: true}, channel.End{}},
		{"a container with no stdin", "app?input=1&output=1&error=1", channel.Attach{Output: true}, channel.End{}},
		{"a client that is dropped", "app?input=1&output=1&error=1", channel.Attach{Output: true}, channel.End{Refusal: "fell behind"}},
	} {
		for _, webSocket := range []bool{false, true} {
			t.Run(fmt.Sprint(c.name, "/WebSocket=", webSocket), func(t *testing.T) {
				n := startNode(t)
				var stdout, stderr strings.Builder
				options := remotecommand.StreamOptions{Stdin: strings.NewReader(input)}
				if c.request.Output {
					options.Stdout, options.Stderr = &stdout, &stderr
				}
				result := n.stream(webSocket, "/attach/ns/box/"+c.path, options)
				_, stream := n.launcher()
				if got := *n.attached.Load(); got != c.request {
					t.Errorf("the node asked for %+v", got)
				}
				if c.request.Input && readInput(t, stream) != input {
					t.Error("the input was altered")
				}
				must(t, stream.Send(channel.FrameOutput, []byte("out")))
				must(t, stream.Send(channel.FrameErrors, []byte("err")))
				must(t, stream.SendJSON(channel.FrameEnd, c.end))
				if err := <-result; (err == nil) != (c.end.Refusal == "") || !strings.Contains(fmt.Sprint(err), c.end.Refusal) {
					t.Errorf("ended with %v", err)
				}
				if c.request.Output && (stdout.String() != "out" || stderr.String() != "err") {
					t.Errorf("got %q and %q", stdout.String(), stderr.String())
				}
			})
		}
	}
}

// awaitDelivery waits until the node's kernel has all that was written. A reset makes the client's own drop the rest.
func awaitDelivery(t testing.TB, conn net.Conn) {
	raw, err := conn.(*net.TCPConn).SyscallConn()
	must(t, err)
	must(t, wait.PollUntilContextTimeout(t.Context(), time.Millisecond, patience, true, func(context.Context) (bool, error) {
		var unsent int
		var ioctlErr error
		err := raw.Control(func(fd uintptr) { unsent, ioctlErr = unix.IoctlGetInt(int(fd), unix.SIOCOUTQ) })
		return unsent == 0, errors.Join(err, ioctlErr)
	}))
}

// The client has gone before the launcher reads anything, and the program writes to it meanwhile.
func TestAttachKeepsTheInputOfAClientThatHangsUp(t *testing.T) {
	const path, messages = "/attach/ns/box/shell?input=1&output=1", 5 * channel.InputWindow
	overSPDY := func(n *node) (raw, conn io.Closer) {
		underneath, session := n.spdy(path, "v4.channel.k8s.io")
		createStream(n.t, session, corev1.StreamTypeError, "")
		createStream(n.t, session, corev1.StreamTypeStdout, "")
		input := createStream(n.t, session, corev1.StreamTypeStdin, "")
		for range messages {
			_, err := input.Write([]byte("data"))
			must(n.t, err)
		}
		awaitDelivery(n.t, underneath)
		return underneath, session
	}
	clients := map[string]func(*node) io.Closer{
		"SPDY, vanishing": func(n *node) io.Closer { raw, _ := overSPDY(n); return raw },
		"SPDY, resetting": func(n *node) io.Closer { _, session := overSPDY(n); return session },
		"WebSocket": func(n *node) io.Closer {
			conn := n.webSocket(path, "v5.channel.k8s.io")
			for range messages {
				must(n.t, conn.WriteMessage(websocket.BinaryMessage, []byte("\x00data")))
			}
			awaitDelivery(n.t, conn.NetConn())
			return conn
		},
	}
	for name, connect := range clients {
		t.Run(name, func(t *testing.T) {
			n := startNode(t)
			must(t, connect(n).Close())
			_, stream := n.launcher()
			for range messages {
				must(t, stream.Send(channel.FrameOutput, []byte("unread")))
			}
			if got := readInput(t, stream); got != strings.Repeat("data", messages) {
				t.Errorf("got %q", got)
			}
			must(t, stream.SendJSON(channel.FrameEnd, channel.End{}))
		})
		t.Run(name+", with a program that never reads", func(t *testing.T) {
			n := startNode(t, func(s *Server) { s.linger = 50 * time.Millisecond })
			client := connect(n)
			conn, _ := n.launcher()
			must(t, client.Close())
			_, err := io.Copy(io.Discard, conn)
			must(t, err)
		})
	}
}
