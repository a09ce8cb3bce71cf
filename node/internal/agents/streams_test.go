package agents

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

func TestDialSaysWhyItCannot(t *testing.T) {
	owner := task.Owner{UID: "mine"}
	key, err := channel.NewNodeKey(make([]byte, 32))
	if err != nil {
		t.Fatal(err)
	}
	oldAgent, err := channel.NewAcceptor(key.Public(), key.LaunchValue(owner.ClientToken()), channel.KindControl)
	if err != nil {
		t.Fatal(err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	go func() {
		for raw, err := listener.Accept(); err == nil; raw, err = listener.Accept() {
			go func() {
				defer raw.Close()
				if conn, err := oldAgent.Handshake(raw); err == nil {
					_, _ = io.Copy(io.Discard, conn)
				}
			}()
		}
	}()
	pool := NewPool(t.Context(), Config{
		Key: key, Port: int32(listener.Addr().(*net.TCPAddr).Port), Log: slog.New(slog.DiscardHandler), Report: func(types.UID, intent.Report) {},
	})
	dial := func() error {
		_, err := pool.Dial(t.Context(), owner.UID, channel.KindExec, channel.Exec{})
		return err
	}
	if err := dial(); !errors.Is(err, errNoAgent) {
		t.Errorf("with no task: %v", err)
	}
	pool.Follow(owner.UID, &intent.Link{Pod: &corev1.Pod{}, Owner: owner, ARN: "arn", Addresses: []string{"127.0.0.1"}, AgentRunning: true})
	if _, err := pool.Dial(t.Context(), owner.UID, channel.KindAttach, channel.Exec{}); !strings.Contains(fmt.Sprint(err), "too old to serve attach streams: replace the pod") {
		t.Errorf("attach, with an old launcher: %v", err)
	}
	// A failure must give its handshake slot back.
	for range maxHandshakes + 1 {
		if err := dial(); !strings.Contains(fmt.Sprint(err), "too old to serve exec") {
			t.Errorf("with an old launcher: %v", err)
		}
	}
	_ = listener.Close()
	if err := dial(); !strings.Contains(fmt.Sprint(err), "cannot reach the task's launcher") {
		t.Errorf("with no launcher: %v", err)
	}
	owner.UID = "pending"
	pool.Follow(owner.UID, &intent.Link{Pod: &corev1.Pod{}, Owner: owner, ARN: "arn", Addresses: []string{"127.0.0.1"}})
	if err := dial(); !errors.Is(err, errStarting) {
		t.Errorf("with a launcher that ECS has not started: %v", err)
	}
}
