package streams

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"runtime/pprof"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/remotecommand"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

const patience = 20 * time.Second

func TestMain(m *testing.M) {
	// The libraries report every call that fails, which most here are meant to.
	utilruntime.ErrorHandlers = nil
	m.Run()
}

// node is the handlers on a local server. The test plays the launcher of the pod "box".
type node struct {
	*Server
	t       testing.TB
	url     string
	endTerm context.CancelFunc
	dialed  chan net.Conn
	// attached is the last request for an attach.
	attached atomic.Pointer[channel.Attach]
}

func (n *node) Has(uid types.UID) bool { return uid == "box" || uid == "unreachable" }

func (n *node) Dial(_ context.Context, uid types.UID, kind string, request any) (net.Conn, error) {
	if kind == channel.KindAttach {
		n.attached.Store(request.(channel.Exec).Attach)
	}
	if uid == "unreachable" {
		return nil, errors.New("no answer from the launcher")
	}
	near, far := net.Pipe()
	must(n.t, far.SetDeadline(time.Now().Add(patience)))
	n.dialed <- far
	return near, nil
}

func findPod(_, name string) *corev1.Pod {
	pod := &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "app"}, {Name: "shell", Stdin: true}}}}
	pod.UID, pod.Status.Phase = types.UID(name), corev1.PodRunning
	switch name {
	case "missing":
		return nil
	case "pending":
		pod.Status.Phase = corev1.PodPending
	case "plain":
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}}}
	}
	return pod
}

// startNode fails the test if any goroutine of a call outlives it.
func startNode(t testing.TB, adjust ...func(*Server)) *node {
	n := &node{t: t, dialed: make(chan net.Conn, 8)}
	n.Server = New(findPod, n, 0)
	n.aliveCheckEvery = 10 * time.Millisecond
	for _, f := range adjust {
		f(n.Server)
	}
	router := http.NewServeMux()
	router.HandleFunc("/exec/{namespace}/{pod}/{container}", n.ServeExec)
	router.HandleFunc("/attach/{namespace}/{pod}/{container}", n.ServeAttach)
	router.HandleFunc("/portForward/{namespace}/{pod}", n.ServePortForward)
	term, endTerm := context.WithCancel(context.Background())
	server := httptest.NewUnstartedServer(router)
	server.Config.BaseContext = func(net.Listener) context.Context { return term }
	server.Start()
	n.url, n.endTerm = server.URL, endTerm
	t.Cleanup(func() {
		defer endTerm()
		server.Close()
		n.awaitNo("goroutine")
	})
	return n
}

// awaitNo waits until no goroutine of a call has the word in its stack.
func (n *node) awaitNo(word string) {
	n.t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(5 * time.Millisecond) {
		left := callGoroutines()
		if !strings.Contains(left, word) {
			return
		} else if time.Now().After(deadline) {
			n.t.Fatalf("goroutines are left:\n%s", left)
		}
	}
}

func callGoroutines() (left string) {
	var all strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&all, 2)
	for stack := range strings.SplitSeq(all.String(), "\n\n") {
		for _, mark := range []string{"kubeletapi/streams.", "wsstream.", "spdystream."} {
			if strings.Contains(stack, mark) && !strings.Contains(stack, "testing.tRunner") && !strings.Contains(stack, "testing.(*B)") {
				left += stack + "\n\n"
				break
			}
		}
	}
	return left
}

// launcher waits for the node's next stream.
func (n *node) launcher() (net.Conn, *channel.Stream) {
	n.t.Helper()
	select {
	case conn := <-n.dialed:
		return conn, channel.NewStream(conn)
	case <-time.After(patience):
		n.t.Fatal("the node did not dial the launcher")
		return nil, nil
	}
}

// exec runs client-go's client in the background.
func (n *node) exec(webSocket bool, pod string, options remotecommand.StreamOptions) <-chan error {
	path := pod + "/app?command=x&output=1"
	if options.Stdin != nil {
		path += "&input=1"
	}
	return n.call(webSocket, path, options)
}

func (n *node) call(webSocket bool, path string, options remotecommand.StreamOptions) <-chan error {
	return n.stream(webSocket, "/exec/ns/"+path, options)
}

func (n *node) stream(webSocket bool, path string, options remotecommand.StreamOptions) <-chan error {
	address := n.url + path
	parsed, err := url.Parse(address)
	must(n.t, err)
	executor, err := remotecommand.NewSPDYExecutor(&rest.Config{}, http.MethodPost, parsed)
	if webSocket {
		executor, err = remotecommand.NewWebSocketExecutor(&rest.Config{}, http.MethodGet, address)
	}
	must(n.t, err)
	result := make(chan error, 1)
	go func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		result <- executor.StreamWithContext(ctx, options)
	}()
	return result
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
