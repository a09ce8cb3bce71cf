package streams

import (
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"strconv"
	"testing"
	"time"

	frames "github.com/moby/spdystream/spdy"
	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/channel"
)

// forwarder is a client that waits for no answers.
type forwarder struct {
	net.Conn
	*frames.Framer
	t    *testing.T
	last frames.StreamId
}

func (n *node) forwarder() *forwarder {
	raw := n.upgrade("/portForward/ns/box", "portforward.k8s.io")
	must(n.t, raw.SetDeadline(time.Now().Add(patience)))
	framer, err := frames.NewFramer(raw, raw)
	must(n.t, err)
	return &forwarder{raw, framer, n.t, 1}
}

func (f *forwarder) open(kind, port string, request int) frames.StreamId {
	f.last += 2
	must(f.t, f.WriteFrame(&frames.SynStreamFrame{StreamId: f.last, Headers: http.Header{
		corev1.StreamType: {kind}, corev1.PortHeader: {port}, corev1.PortForwardRequestIDHeader: {strconv.Itoa(request)},
	}}))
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

func TestAMistakenForwarderIsHungUpOn(t *testing.T) {
	for name, act := range map[string]func(*forwarder){
		"no such port":     func(f *forwarder) { f.open(corev1.StreamTypeError, "70000", 0) },
		"no such type":     func(f *forwarder) { f.open(corev1.StreamTypeStdin, "80", 0) },
		"two of one type":  func(f *forwarder) { f.open(corev1.StreamTypeData, "80", 0); f.open(corev1.StreamTypeData, "80", 0) },
		"data before both": func(f *forwarder) { f.send(f.open(corev1.StreamTypeData, "80", 0)) },
		"a late second": func(f *forwarder) {
			f.open(corev1.StreamTypeError, "80", 0)
			for told := false; !told; {
				frame, err := f.ReadFrame()
				must(f.t, err)
				_, told = frame.(*frames.DataFrame)
			}
			f.open(corev1.StreamTypeData, "80", 0)
		},
		"too many": func(f *forwarder) {
			for request := range maxClientConnections + 1 {
				f.open(corev1.StreamTypeError, "80", request)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			n := startNode(t, func(s *Server) { s.setup = 200 * time.Millisecond })
			f := n.forwarder()
			act(f)
			if _, err := io.Copy(io.Discard, f); errors.Is(err, os.ErrDeadlineExceeded) || len(n.dialed) > 0 {
				t.Errorf("got %v, and %d connections were made", err, len(n.dialed))
			}
		})
	}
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
