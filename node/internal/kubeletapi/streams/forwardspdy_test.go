package streams

import (
	"bytes"
	"io"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	frames "github.com/moby/spdystream/spdy"
	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

// forwarder is a client that waits for no answers.
type forwarder struct {
	net.Conn
	*frames.Framer
	t    testing.TB
	last frames.StreamId
}

func (n *node) forwarder() *forwarder {
	raw := n.upgrade("/portForward/ns/box", "portforward.k8s.io")
	must(n.t, raw.SetDeadline(time.Now().Add(patience)))
	framer, err := frames.NewFramer(raw, raw)
	must(n.t, err)
	return &forwarder{raw, framer, n.t, 1}
}

func opening(id frames.StreamId, kind, port string, request int) *frames.SynStreamFrame {
	headers := http.Header{}
	headers.Set(corev1.StreamType, kind)
	headers.Set(corev1.PortHeader, port)
	headers.Set(corev1.PortForwardRequestIDHeader, strconv.Itoa(request))
	return &frames.SynStreamFrame{StreamId: id, Headers: headers}
}

func (f *forwarder) open(kind, port string, request int) frames.StreamId {
	f.last += 2
	must(f.t, f.WriteFrame(opening(f.last, kind, port, request)))
	return f.last
}

func (f *forwarder) connect(request int) (data frames.StreamId) {
	f.open(corev1.StreamTypeError, "80", request)
	return f.open(corev1.StreamTypeData, "80", request)
}

func (f *forwarder) send(id frames.StreamId) {
	must(f.t, f.WriteFrame(&frames.DataFrame{StreamId: id, Data: []byte("GET /")}))
}

func TestAForwarderThatDiesInABurstLeavesNothing(t *testing.T) {
	n := startNode(t, func(s *Server) { s.setup = time.Second })
	n.dialed = make(chan net.Conn, 200)
	for round := range 10 {
		f := n.forwarder()
		for request := range 20 {
			f.send(f.connect(request))
		}
		if round%2 == 0 {
			must(t, f.WriteFrame(&frames.GoAwayFrame{}))
		}
		must(t, f.Close())
	}
}

// until reads up to a frame that matches.
func (f *forwarder) until(matches func(frames.Frame) bool) {
	f.t.Helper()
	for {
		frame, err := f.ReadFrame()
		if must(f.t, err); matches(frame) {
			return
		}
	}
}

func isReset(id frames.StreamId) func(frames.Frame) bool {
	return func(frame frames.Frame) bool {
		reset, ok := frame.(*frames.RstStreamFrame)
		return ok && reset.StreamId == id
	}
}

// expectForwarded checks that the stream's data reaches the next launcher.
func (f *forwarder) expectForwarded(n *node, data frames.StreamId) {
	f.t.Helper()
	f.send(data)
	launcher, stream := n.launcher()
	if _, payload, err := stream.Receive(); string(payload) != "GET /" {
		f.t.Errorf("the port got %q, %v", payload, err)
	}
	must(f.t, launcher.Close())
}

// A stream that is valid in itself, but never gets its pair, is reset only when the wait for that ends.
func TestAMistakeCostsAForwarderOneStream(t *testing.T) {
	const errors, data = corev1.StreamTypeError, corev1.StreamTypeData
	for name, mistake := range map[string]func(*forwarder) frames.StreamId{
		"no such port":     func(f *forwarder) frames.StreamId { return f.open(errors, "70000", 0) },
		"no such type":     func(f *forwarder) frames.StreamId { return f.open(corev1.StreamTypeStdin, "80", 0) },
		"two of one type":  func(f *forwarder) frames.StreamId { f.open(data, "80", 0); return f.open(data, "80", 0) },
		"data before both": func(f *forwarder) frames.StreamId { f.send(f.open(data, "80", 0)); return f.last },
		"an ID out of order": func(f *forwarder) frames.StreamId {
			f.last += 2
			f.open(errors, "80", 0)
			f.last -= 4
			defer func() { f.last += 2 }()
			return f.open(data, "80", 0)
		},
	} {
		t.Run(name, func(t *testing.T) {
			n := startNode(t, func(s *Server) { s.setup = time.Second })
			f := n.forwarder()
			f.until(isReset(mistake(f)))
			f.expectForwarded(n, f.connect(1))
		})
	}
}

func TestManyIDsOutOfOrderEndTheCall(t *testing.T) {
	for _, id := range []frames.StreamId{1, 1<<31 + 1} {
		f := startNode(t).forwarder()
		f.open(corev1.StreamTypeError, "80", 0)
		for range maxInvalidStreams + 1 {
			must(t, f.WriteFrame(opening(id, corev1.StreamTypeData, "80", 0)))
		}
		if _, err := io.Copy(io.Discard, f); os.IsTimeout(err) {
			t.Errorf("the call outlasted %d openings of stream %d", maxInvalidStreams+1, id)
		}
	}
}

func TestAForwardersConnectionsAreBounded(t *testing.T) {
	n := startNode(t, func(s *Server) { s.setup = time.Hour })
	f := n.forwarder()
	for request := range maxClientConnections + 1 {
		id, admitted := f.open(corev1.StreamTypeError, "80", request), false
		f.until(func(frame frames.Frame) bool {
			_, admitted = frame.(*frames.SynReplyFrame)
			return admitted || isReset(id)(frame)
		})
		if admitted != (request < maxClientConnections) {
			t.Fatalf("connection %d: admitted is %t", request+1, admitted)
		}
	}
	// A connection that has its place can still be completed, and goes on counting.
	data := f.open(corev1.StreamTypeData, "80", 0)
	f.send(data)
	n.launcher()
	f.until(isReset(f.open(corev1.StreamTypeError, "80", maxClientConnections)))
}

// The library blocks on a reset of a stream whose opening could not be answered, as does any write to that stream.
func TestAForwarderThatResetsAsItGoesLeavesNothing(t *testing.T) {
	n := startNode(t)
	n.dialed = make(chan net.Conn, 200)
	for range 10 {
		conn := n.upgrade("/portForward/ns/box", "portforward.k8s.io")
		var burst bytes.Buffer
		framer, err := frames.NewFramer(&burst, nil)
		must(t, err)
		f := &forwarder{conn, framer, t, 1}
		for request := range 20 {
			must(t, f.WriteFrame(&frames.RstStreamFrame{StreamId: f.connect(request), Status: frames.Cancel}))
		}
		must(t, f.WriteFrame(&frames.GoAwayFrame{}))
		send(t, conn, burst.String())
	}
}

func TestFramesThatMeanNothingHoldUpNoConnection(t *testing.T) {
	n := startNode(t)
	f := n.forwarder()
	errors, data := f.open(corev1.StreamTypeError, "80", 0), f.open(corev1.StreamTypeData, "80", 0)
	for range 200 {
		f.send(errors)
		must(t, f.WriteFrame(&frames.HeadersFrame{StreamId: data, Headers: http.Header{"Note": {"x"}}}))
	}
	f.expectForwarded(n, data)
}

func TestOversizedHeadersEndTheCall(t *testing.T) {
	n := startNode(t)
	f := n.forwarder()
	f.open(corev1.StreamTypeError, strings.Repeat("0", maxStreamHeaderBytes)+"80", 0)
	if frame, err := f.ReadFrame(); err == nil || os.IsTimeout(err) {
		t.Errorf("want the connection closed, got %v and %v", frame, err)
	}
}

func TestConnectionsThatWereGivenUpFreeTheirPlaces(t *testing.T) {
	n := startNode(t, func(s *Server) { s.setup = time.Second })
	f := n.forwarder()
	unreset := map[frames.StreamId]bool{}
	for request := range maxClientConnections {
		unreset[f.open(corev1.StreamTypeError, "80", request)] = true
	}
	f.until(func(frame frames.Frame) bool {
		if reset, ok := frame.(*frames.RstStreamFrame); ok {
			delete(unreset, reset.StreamId)
		}
		return len(unreset) == 0
	})
	f.expectForwarded(n, f.connect(0))
}

func TestARequestIDCanBeUsedAgainAtOnce(t *testing.T) {
	n := startNode(t, func(s *Server) { s.setup = time.Second })
	n.dialed = make(chan net.Conn, 100)
	f := n.forwarder()
	for range cap(n.dialed) {
		f.connect(0)
	}
	for range cap(n.dialed) {
		n.launcher()
	}
}

// The download's reader pauses for longer than a connection may take to open, while others are opened.
func TestAPausedDownloadGoesOnWhole(t *testing.T) {
	const setup = 100 * time.Millisecond
	n := startNode(t, func(s *Server) { s.setup = setup })
	f := n.forwarder()
	download := f.connect(0)
	_, stream := n.launcher()
	go func() {
		for zeros := make([]byte, channel.MaxFrame); stream.Send(channel.FrameOutput, zeros) == nil; {
		}
	}()
	answered, unreset := map[frames.StreamId]bool{}, map[frames.StreamId]bool{}
	for request := range 20 {
		unreset[f.open(corev1.StreamTypeError, "80", request+1)] = true
		time.Sleep(setup / 4)
	}
	f.until(func(frame frames.Frame) bool {
		switch frame := frame.(type) {
		case *frames.SynReplyFrame:
			answered[frame.StreamId] = true
		case *frames.RstStreamFrame:
			if delete(unreset, frame.StreamId); !answered[frame.StreamId] {
				t.Errorf("stream %d was reset before it was answered, which hangs kubectl", frame.StreamId)
			}
		case *frames.DataFrame:
			if unreset[frame.StreamId] || frame.StreamId == download && len(bytes.Trim(frame.Data, "\x00")) > 0 {
				t.Fatalf("stream %d got %.80q", frame.StreamId, bytes.Trim(frame.Data, "\x00"))
			}
		}
		return len(unreset) == 0
	})
	f.until(func(frame frames.Frame) bool {
		data, ok := frame.(*frames.DataFrame)
		return ok && data.StreamId == download && len(data.Data) > 0
	})
}

func TestFinishedConnectionsHoldNothing(t *testing.T) {
	n := startNode(t)
	f := n.forwarder()
	go discard(f)
	for request := range maxClientConnections + 50 {
		data := f.connect(request)
		launcher, stream := n.launcher()
		must(t, stream.SendJSON(channel.FrameEnd, channel.End{}))
		discard(launcher)
		// This has no reader, and must not hold up the next.
		f.send(data)
	}
	n.awaitNo("sendInput")
	must(t, f.Close())
}
