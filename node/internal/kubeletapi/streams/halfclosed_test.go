package streams

import (
	"io"
	"strconv"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/streaming/pkg/httpstream"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

func startForward(t *testing.T) (*node, httpstream.Connection) {
	n := startNode(t, func(s *Server) { s.closeGrace, s.answerGrace = time.Millisecond, time.Hour })
	raw, conn := n.spdy("/portForward/ns/box", "portforward.k8s.io")
	must(t, raw.SetDeadline(time.Now().Add(2*patience)))
	return n, conn
}

// Before 1.32, kubectl waits for the error stream's end with its data stream open.
func TestAPortThatClosesFirstEndsTheConnection(t *testing.T) {
	n, conn := startForward(t)
	problems, data := createStream(t, conn, corev1.StreamTypeError, "80"), createStream(t, conn, corev1.StreamTypeData, "80")
	launcher, stream := n.launcher()
	must(t, stream.Send(channel.FrameOutput, []byte("bye")))
	must(t, stream.Send(channel.FrameOutput, nil))
	if got, _ := io.ReadAll(data); string(got) != "bye" {
		t.Errorf("got %q", got)
	}
	_, err := io.Copy(io.Discard, launcher)
	must(t, err)
	if got, _ := io.ReadAll(problems); len(got) > 0 {
		t.Errorf("got the error %q", got)
	}
}

func TestAbandonedConnectionsMakeRoom(t *testing.T) {
	const abandoned = 100
	n, conn := startForward(t)
	closed := make(chan error, abandoned)
	for i := range abandoned {
		port := strconv.Itoa(i + 1)
		createStream(t, conn, corev1.StreamTypeError, port)
		must(t, createStream(t, conn, corev1.StreamTypeData, port).Close())
		launcher, _ := n.launcher()
		go func() {
			_, err := io.Copy(io.Discard, launcher)
			closed <- err
		}()
	}
	for range abandoned - maxHalfClosed {
		must(t, <-closed)
	}

	// One more that is half closed still gets its answer, at the cost of the oldest.
	createStream(t, conn, corev1.StreamTypeError, "8080")
	data := createStream(t, conn, corev1.StreamTypeData, "8080")
	must(t, data.Close())
	launcher, stream := n.launcher()
	go discard(launcher)
	must(t, <-closed)
	must(t, stream.Send(channel.FrameOutput, []byte("late")))
	must(t, stream.SendJSON(channel.FrameEnd, channel.End{}))
	if got, _ := io.ReadAll(data); string(got) != "late" || len(closed) > 0 {
		t.Errorf("got %q, and %d connections too many were ended", got, len(closed))
	}
}
