package agents

import (
	"log/slog"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

func TestAnotherTaskAtTheAddressGetsNothing(t *testing.T) {
	key, err := channel.NewNodeKey(make([]byte, 32))
	if err != nil {
		t.Fatal(err)
	}
	acceptor, err := channel.NewAcceptor(key.Public(), key.LaunchValue(task.Owner{UID: "other"}.ClientToken()), channel.KindControl)
	if err != nil {
		t.Fatal(err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	var handshakes, received atomic.Int64
	go func() {
		for raw, err := listener.Accept(); err == nil; raw, err = listener.Accept() {
			if conn, err := acceptor.Handshake(raw); err == nil {
				n, _ := conn.Read(make([]byte, 1))
				received.Add(int64(n))
				handshakes.Add(1)
			}
			_ = raw.Close()
		}
	}()

	reports := make(chan intent.Report, 16)
	pool := NewPool(t.Context(), Config{
		Key: key, Port: int32(listener.Addr().(*net.TCPAddr).Port), Log: slog.New(slog.DiscardHandler),
		Report: func(_ types.UID, r intent.Report) { reports <- r },
	})
	pool.Follow("mine", &intent.Link{Pod: &corev1.Pod{}, Owner: task.Owner{UID: "mine"}, ARN: "arn", Addresses: []string{"127.0.0.1"}, AgentRunning: true, Released: true})
	select {
	case r := <-reports:
		if r.Connected || r.Problem.Reason != task.ReasonLauncherUnreachable || !strings.Contains(r.Problem.Message, channel.ErrWrongTask.Error()) {
			t.Errorf("reported %+v", r)
		}
	case <-time.After(time.Minute):
		t.Fatal("nothing was reported")
	}
	if handshakes.Load() == 0 || received.Load() != 0 {
		t.Errorf("the other task received %d bytes in %d handshakes", received.Load(), handshakes.Load())
	}
}
