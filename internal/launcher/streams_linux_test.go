package launcher_test

import (
	"encoding/json"
	"fmt"
	"net"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

// A pod's limits.
const maxExecs, maxForwards = 16, 64

type stream struct {
	*channel.Stream
	net.Conn
}

func (k *task) open(kind string, request any) stream {
	conn, _, err := k.key.Dial(k.Context(), k.address, clientToken)
	must(k, err)
	k.Cleanup(func() { _ = conn.Close() })
	must(k, conn.SetDeadline(time.Now().Add(patience)))
	must(k, channel.Write(conn, channel.Open{Kind: kind}))
	must(k, channel.Write(conn, request))
	return stream{channel.NewStream(conn), conn}
}

func (k *task) exec(container, script string) stream {
	return k.open(channel.KindExec, channel.Exec{Container: container, Argv: [][]byte{[]byte("sh"), []byte("-c"), []byte(script)}})
}

func (k *task) forward(address string) stream {
	_, text, _ := net.SplitHostPort(address)
	port, err := strconv.ParseInt(text, 10, 32)
	must(k, err)
	return k.open(channel.KindForward, channel.Forward{Port: int32(port)})
}

func (k *task) result(s stream) (output string, end channel.End) {
	defer s.Close()
	for {
		kind, payload, err := s.Receive()
		must(k, err)
		if kind == channel.FrameEnd {
			must(k, json.Unmarshal(payload, &end))
			return output, end
		}
		output += string(payload)
	}
}

// fillStreams opens all that a pod admits. Each has begun, and has a full window of input that nobody reads.
func (k *task) fillStreams(container string) (execs, forwards []stream, port string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(k, err)
	k.Cleanup(func() { _ = listener.Close() })
	for range maxExecs {
		execs = append(execs, k.exec(container, "exec yes"))
	}
	for range maxForwards {
		forwards = append(forwards, k.forward(listener.Addr().String()))
		conn, err := listener.Accept()
		must(k, err)
		k.Cleanup(func() { _ = conn.Close() })
		_, err = conn.Write(make([]byte, channel.MaxFrame))
		must(k, err)
	}
	for _, s := range append(forwards, execs...) {
		kind, _, err := s.Receive()
		must(k, err)
		equal(k, "the first frame", kind, channel.FrameOutput)
		for range channel.InputWindow {
			must(k, s.SendInput(k.Context(), make([]byte, channel.MaxFrame)))
		}
	}
	return execs, forwards, listener.Addr().String()
}

func startIdle(t testing.TB) (*task, *process) {
	k := startTask(t)
	shim := k.start("app")
	k.sendPod(false, app("app", idle))
	k.await("app", ready)
	// Killing the shim would leave its processes behind.
	t.Cleanup(func() {
		_ = shim.cmd.Process.Signal(syscall.SIGTERM)
		_ = k.agent.cmd.Process.Signal(syscall.SIGTERM)
		shim.exits(143)
	})
	return k, shim
}

func TestStreamsAreBounded(t *testing.T) {
	t.Parallel()
	k, _ := startIdle(t)
	_, end := k.result(k.exec("other", "true"))
	equal(t, "the refusal", end.Refusal, `container "other" is not running`)
	_, end = k.result(k.forward(k.address))
	equal(t, "the refusal of the launcher's port", strings.Contains(end.Refusal, "the launcher's own"), true)

	execs, _, port := k.fillStreams("app")
	_, end = k.result(k.exec("app", "true"))
	equal(t, "the refusal", end.Refusal, fmt.Sprintf("the pod already has %d commands running, which is its limit", maxExecs))
	_, end = k.result(k.forward(port))
	equal(t, "the refusal", end.Refusal, fmt.Sprintf("the pod already has %d forwarded connections, which is its limit", maxForwards))

	must(t, execs[0].Close())
	k.eventually("a stalled command to give up its place", func() bool {
		output, _ := k.result(k.exec("app", "echo $FROM_IMAGE"))
		return output == "image\n"
	})
}

func TestBackgroundWorkOutlivesItsCommand(t *testing.T) {
	t.Parallel()
	k, _ := startIdle(t)
	output, end := k.result(k.exec("app", "(for i in $(seq 600); do [ -e go ] && exec touch went; sleep 0.1; done) & echo left; exit 5"))
	equal(t, "the output", output, "left\n")
	equal(t, "the end", end, channel.End{Code: 5})
	k.write("go", "")
	k.awaitFile("went")
}

// BenchmarkFullStreams measures a pod of one container with every stream open, and the commands stalled.
func BenchmarkFullStreams(b *testing.B) {
	var total float64
	for b.Loop() {
		k, shim := startIdle(b)
		k.fillStreams("app")
		// Lets the commands fill the buffers on their way.
		time.Sleep(2 * time.Second)
		total += k.agent.kibibytes() + shim.kibibytes()
	}
	b.ReportMetric(total/1024/float64(b.N), "PSS-MiB")
}
