package streams

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/gorilla/websocket"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

func TestRefusalsSayWhy(t *testing.T) {
	n, plainNode := startNode(t), startNode(t, func(s *Server) { s.launchers = nil })
	const query = "?command=x&output=1"
	for address, why := range map[string]string{
		n.url + "/exec/ns/missing/app" + query:            `404 pod "ns/missing" is not on this node`,
		n.url + "/exec/ns/box/other" + query:              `404 pod "ns/box" has no container "other"`,
		n.url + "/exec/ns/pending/app" + query:            "its phase is Pending",
		n.url + "/exec/ns/restarting/app" + query:         "waiting for a new task",
		n.url + "/exec/ns/plain/app" + query:              "400 exec needs the launcher",
		n.url + "/exec/ns/box/app?output=1":               "400 you must specify a command",
		n.url + "/exec/ns/box/app?command=x":              "400 you must specify at least 1",
		n.url + "/exec/ns/box/app?command=%00&output=1":   "400 an argument cannot contain a NUL",
		n.url + "/exec/ns/box/app" + query + "&command=;": "400 the query is not valid",
		n.url + "/exec/ns/box/app" + query:                "400 unable to upgrade",
		n.url + "/attach/ns/box/app":                      "400 you must specify at least 1",
		n.url + "/attach/ns/box/other?output=1":           `404 pod "ns/box" has no container "other"`,
		n.url + "/attach/ns/plain/app?output=1":           "400 attach needs the launcher",
		n.url + "/portForward/ns/box":                     "400 unable to upgrade",
		n.url + "/portForward/ns/plain":                   "400 port-forward needs the launcher",
		plainNode.url + "/portForward/ns/box":             "start it with --launcher-image",
	} {
		reply, err := http.Get(address)
		must(t, err)
		body, _ := io.ReadAll(reply.Body)
		_ = reply.Body.Close()
		status := metav1.Status{Message: string(body)}
		_ = json.Unmarshal(body, &status)
		if got := fmt.Sprint(reply.StatusCode, " ", status.Message); !strings.Contains(got, why) {
			t.Errorf("%s: %s", address, got)
		}
	}
}

// Over SPDY, client-go takes a connection that closes with no status for a success.
func TestExecThatIsCutShortFails(t *testing.T) {
	drain := func(n *node) {
		conn, _ := n.launcher()
		_, err := io.Copy(io.Discard, conn)
		must(n.t, err)
	}
	for _, c := range []struct {
		why, pod string
		idle     time.Duration
		act      func(*node)
	}{
		{"no answer from the launcher", "unreachable", time.Hour, func(*node) {}},
		{"carried no data for 500ms", "box", 500 * time.Millisecond, drain},
		{"the node is stopping", "box", time.Hour, func(n *node) { n.launcher(); n.endTerm() }},
		{"lost the connection", "box", time.Hour, func(n *node) { conn, _ := n.launcher(); _ = conn.Close() }},
		{"at its limit", "box", time.Hour, func(n *node) {
			_, stream := n.launcher()
			must(n.t, stream.SendJSON(channel.FrameEnd, channel.End{Refusal: "at its limit"}))
		}},
		{"not found", "box", time.Hour, func(n *node) {
			_, stream := n.launcher()
			must(n.t, stream.SendJSON(channel.FrameEnd, channel.End{Code: 127, Message: "not found"}))
		}},
	} {
		for _, webSocket := range []bool{false, true} {
			t.Run(fmt.Sprint(c.why, "/WebSocket=", webSocket), func(t *testing.T) {
				n := startNode(t, func(s *Server) { s.idle = c.idle })
				result := n.exec(webSocket, c.pod, remotecommand.StreamOptions{Stdout: io.Discard})
				c.act(n)
				if err := <-result; !strings.Contains(fmt.Sprint(err), c.why) {
					t.Errorf("got %v", err)
				}
			})
		}
	}
}

func (n *node) webSocket(path, protocol string) *websocket.Conn {
	conn, reply, err := (&websocket.Dialer{Subprotocols: []string{protocol}}).Dial("ws"+strings.TrimPrefix(n.url, "http")+path, nil)
	must(n.t, err)
	_ = reply.Body.Close()
	must(n.t, conn.SetReadDeadline(time.Now().Add(patience)))
	n.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// upgrade returns a connection on which SPDY frames come next.
func (n *node) upgrade(path, protocol string) net.Conn {
	raw, err := net.Dial("tcp", strings.TrimPrefix(n.url, "http://"))
	must(n.t, err)
	n.t.Cleanup(func() { _ = raw.Close() })
	_, err = fmt.Fprintf(raw, "POST %s HTTP/1.1\r\nHost: node\r\nConnection: Upgrade\r\nUpgrade: SPDY/3.1\r\nX-Stream-Protocol-Version: %s\r\n\r\n", path, protocol)
	must(n.t, err)
	for head, next := "", make([]byte, 1); !strings.HasSuffix(head, "\r\n\r\n"); head += string(next) {
		_, err := raw.Read(next)
		must(n.t, err)
	}
	return raw
}

// spdy also returns the connection underneath, so that the client can vanish without a word.
func (n *node) spdy(path, protocol string) (net.Conn, httpstream.Connection) {
	raw := n.upgrade(path, protocol)
	conn, err := spdy.NewClientConnection(raw)
	must(n.t, err)
	n.t.Cleanup(func() { _ = conn.Close() })
	return raw, conn
}

func createStream(t testing.TB, conn httpstream.Connection, kind, port string) httpstream.Stream {
	headers := http.Header{}
	headers.Set(corev1.StreamType, kind)
	headers.Set(corev1.PortHeader, port)
	headers.Set(corev1.PortForwardRequestIDHeader, port)
	stream, err := conn.CreateStream(headers)
	must(t, err)
	return stream
}

// The launcher gives no credit, so the node has stopped reading when the client goes.
func TestClientVanishesBehindUnreadInput(t *testing.T) {
	const execPath, messages = "/exec/ns/box/app?command=x&input=1", 200
	overWebSocket := func(path, protocol string) func(*node) io.Closer {
		return func(n *node) io.Closer {
			conn := n.webSocket(path, protocol)
			for range messages {
				must(n.t, conn.WriteMessage(websocket.BinaryMessage, []byte("\x00data")))
			}
			return conn
		}
	}
	overSPDY := func(path, protocol, kind string) func(*node) io.Closer {
		return func(n *node) io.Closer {
			raw, conn := n.spdy(path, protocol)
			createStream(n.t, conn, corev1.StreamTypeError, "80")
			input := createStream(n.t, conn, kind, "80")
			for range messages {
				_, err := input.Write([]byte("data"))
				must(n.t, err)
			}
			return raw
		}
	}
	for name, connect := range map[string]func(*node) io.Closer{
		"exec over WebSocket":    overWebSocket(execPath, "v5.channel.k8s.io"),
		"forward over WebSocket": overWebSocket("/portForward/ns/box?port=80", webSocketV4),
		"exec over SPDY":         overSPDY(execPath, "v4.channel.k8s.io", corev1.StreamTypeStdin),
		"forward over SPDY":      overSPDY("/portForward/ns/box", "portforward.k8s.io", corev1.StreamTypeData),
	} {
		t.Run(name, func(t *testing.T) {
			n := startNode(t)
			client := connect(n)
			conn, stream := n.launcher()
			for range channel.InputWindow {
				_, _, err := stream.Receive()
				must(t, err)
			}
			must(t, client.Close())
			if rest, err := io.ReadAll(conn); err != nil || len(rest) > 0 {
				t.Errorf("want the stream closed, got %q and %v", rest, err)
			}
		})
	}
}

func TestStalledClientIsDropped(t *testing.T) {
	n := startNode(t, func(s *Server) { s.idle = 500 * time.Millisecond })
	n.webSocket("/exec/ns/box/app?command=x&output=1", "v5.channel.k8s.io")
	_, stream := n.launcher()
	var err error
	for err == nil {
		err = stream.Send(channel.FrameOutput, make([]byte, channel.MaxFrame))
	}
	if err != io.ErrClosedPipe { //nolint:errorlint // a pipe's own
		t.Errorf("want the stream closed, got %v", err)
	}
	n.awaitNo("goroutine")
}

func TestWebSocketMessages(t *testing.T) {
	for _, c := range []struct {
		path, protocol string
		want           []string
	}{
		{"/exec/ns/box/app?command=x&output=1", "channel.k8s.io", []string{"\x01", "\x01hi", "\x03command terminated with non-zero exit code: 3"}},
		{"/exec/ns/box/app?command=x&output=1", "base64.channel.k8s.io", []string{"1", "1aGk=", "3Y29tbWFuZCB0ZXJtaW5hdGVkIHdpdGggbm9uLXplcm8gZXhpdCBjb2RlOiAz"}},
		{"/portForward/ns/box?port=258", webSocketV4, []string{"\x00\x02\x01", "\x01\x02\x01", "\x00hi"}},
	} {
		t.Run(c.protocol, func(t *testing.T) {
			n := startNode(t)
			client := n.webSocket(c.path, c.protocol)
			_, stream := n.launcher()
			must(t, stream.Send(channel.FrameOutput, []byte("hi")))
			must(t, stream.SendJSON(channel.FrameEnd, channel.End{Code: 3}))
			for _, want := range c.want {
				if _, got, err := client.ReadMessage(); string(got) != want {
					t.Fatalf("got %q and %v, want %q", got, err, want)
				}
			}
			if _, _, err := client.ReadMessage(); !websocket.IsCloseError(err, websocket.CloseNormalClosure) {
				t.Errorf("ended with %v", err)
			}
		})
	}
}

func TestForwardThroughATunnel(t *testing.T) {
	n := startNode(t, func(s *Server) {
		s.forwards, s.closeGrace, s.answerGrace = make(chan struct{}, 1), 50*time.Millisecond, 100*time.Millisecond
	})
	address, err := url.Parse(n.url + "/portForward/ns/box")
	must(t, err)
	dialer, err := portforward.NewSPDYOverWebsocketDialerForStreaming(address, &rest.Config{})
	must(t, err)
	conn, _, err := dialer.Dial(portforward.PortForwardProtocolV1Name)
	must(t, err)
	defer conn.Close()
	connect := func(port string) (problems, data httpstream.Stream) {
		return createStream(t, conn, corev1.StreamTypeError, port), createStream(t, conn, corev1.StreamTypeData, port)
	}
	_, data := connect("80")
	launcher, stream := n.launcher()
	problems, _ := connect("81")
	if got, _ := io.ReadAll(problems); !bytes.Contains(got, []byte("already forwards 1 connections")) {
		t.Errorf("one connection too many: %q", got)
	}

	// A port that never ends its answer holds its slot only for a while after the client's end.
	must(t, stream.Send(channel.FrameOutput, []byte("hi")))
	must(t, data.Close())
	if rest, err := io.ReadAll(launcher); err != nil || string(rest) != "\x01\x00\x00" {
		t.Errorf("want the end of input and a close, got %q and %v", rest, err)
	}
	if got, _ := io.ReadAll(data); string(got) != "hi" {
		t.Errorf("got %q", got)
	}
}

func TestStreamsThatNeverOpenAreGivenUp(t *testing.T) {
	n := startNode(t, func(s *Server) { s.setup = 50 * time.Millisecond })
	_, exec := n.spdy("/exec/ns/box/app?command=x&output=1", "v4.channel.k8s.io")
	select {
	case <-exec.CloseChan():
	case <-time.After(patience):
		t.Error("an exec with no streams stays open")
	}
	f := n.forwarder()
	f.until(isReset(f.open(corev1.StreamTypeError, "80", 0)))
}
