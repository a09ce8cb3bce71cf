package agents

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

const patience = time.Minute

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// bench plays the syncer and the agents. All of its tasks share one address and launch, and differ by ARN.
type bench struct {
	testing.TB
	pool     *Pool
	sources  *fakeSources
	listener *net.TCPListener
	acceptor *channel.Acceptor
	// gone has the names of the pods that no longer exist.
	gone sync.Map
	// clusterDomain, if set, has the pods want Services.
	clusterDomain string

	mu      sync.Mutex
	reports map[string][]intent.Report
	events  []channel.Event
}

var owner = task.Owner{UID: "pod"}

func newBench(t testing.TB) *bench {
	key, err := channel.NewNodeKey(make([]byte, 32))
	must(t, err)
	b := &bench{TB: t, sources: new(fakeSources), reports: map[string][]intent.Report{}}
	b.acceptor, err = channel.NewAcceptor(key.Public(), key.LaunchValue(owner.ClientToken()), channel.KindControl)
	must(t, err)
	b.listener, err = net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	t.Cleanup(func() { _ = b.listener.Close() })
	b.pool = NewPool(t.Context(), Config{
		Key: key, Port: int32(b.listener.Addr().(*net.TCPAddr).Port), Sources: b.sources, Log: slog.New(slog.DiscardHandler),
		Report: func(_ types.UID, r intent.Report) {
			b.mu.Lock()
			defer b.mu.Unlock()
			b.reports[r.ARN] = append(b.reports[r.ARN], r)
		},
		Pod: func(_, name string) *corev1.Pod {
			if _, gone := b.gone.Load(name); gone {
				return nil
			}
			return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: types.UID(name)}}
		},
		RecordEvent: func(_ *corev1.Pod, e channel.Event) {
			b.mu.Lock()
			defer b.mu.Unlock()
			b.events = append(b.events, e)
		},
	})
	return b
}

// eventually tries the condition with the bench's lock held.
func (b *bench) eventually(what string, condition func() bool) {
	b.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(2 * time.Millisecond) {
		b.mu.Lock()
		met := condition()
		b.mu.Unlock()
		if met {
			return
		} else if time.Now().After(deadline) {
			b.Fatalf("never saw %s", what)
		}
	}
}

func (b *bench) awaitEvent(is func(channel.Event) bool) (found channel.Event) {
	b.Helper()
	b.eventually("the Event", func() bool {
		i := slices.IndexFunc(b.events, is)
		if i >= 0 {
			found = b.events[i]
		}
		return i >= 0
	})
	return found
}

type fakeAgent struct {
	*bench
	link intent.Link
	conn net.Conn
}

// follow has the node dial a pod with the sidecar "side" and the container "app".
func (b *bench) follow(name string) *fakeAgent {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: name, CreationTimestamp: metav1.Now()}, Spec: corev1.PodSpec{
		InitContainers: []corev1.Container{{Name: "side", RestartPolicy: new(corev1.ContainerRestartPolicyAlways)}},
		Containers:     []corev1.Container{{Name: "app", VolumeMounts: []corev1.VolumeMount{{Name: "token"}}}},
		Volumes:        []corev1.Volume{{Name: "token", VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{}}}},
	}}
	a := &fakeAgent{bench: b, link: intent.Link{Pod: pod, Model: podmodel.Read(pod), Owner: owner, ARN: name, Addresses: []string{"127.0.0.1"}, Released: true}}
	a.change(func(link *intent.Link) { link.Model.DNS.ClusterDomain = b.clusterDomain })
	a.accept()
	return a
}

func (a *fakeAgent) change(change func(*intent.Link)) {
	change(&a.link)
	a.pool.Follow(types.UID(a.link.ARN), new(a.link))
}

func (a *fakeAgent) refresh() { a.pool.Refresh(types.UID(a.link.ARN)) }

func (a *fakeAgent) accept() {
	must(a, a.listener.SetDeadline(time.Now().Add(patience)))
	raw, err := a.listener.Accept()
	must(a, err)
	a.Cleanup(func() { _ = raw.Close() })
	a.conn, err = a.acceptor.Handshake(raw)
	must(a, err)
	must(a, errors.Join(a.conn.SetDeadline(time.Now().Add(patience)), channel.Read(a.conn, channel.MaxToAgent, new(channel.Open))))
}

func (a *fakeAgent) send(message channel.ToNode) { must(a, channel.Write(a.conn, message)) }

func running(seq int64, containers ...channel.ContainerReport) channel.ToNode {
	return channel.ToNode{Report: &channel.Report{Seq: seq, HasPod: true, Containers: containers}}
}

// receive reads until a message is the awaited one.
func (a *fakeAgent) receive(is func(channel.ToAgent) bool) channel.ToAgent {
	a.Helper()
	for {
		var message channel.ToAgent
		if err := channel.Read(a.conn, channel.MaxToAgent, &message); errors.Is(err, os.ErrDeadlineExceeded) {
			a.Fatalf("%s never got the message", a.link.ARN)
		} else if must(a, err); is(message) {
			return message
		}
	}
}

func (a *fakeAgent) receiveVolume(name string) channel.Volume {
	a.Helper()
	return a.receive(func(m channel.ToAgent) bool { return len(m.Volumes) > 0 && m.Volumes[0].Name == name }).Volumes[0]
}

func isPod(m channel.ToAgent) bool { return m.Pod != nil }

// awaitReport waits until the syncer's latest report is the awaited one.
func (a *fakeAgent) awaitReport(is func(intent.Report) bool) (last intent.Report) {
	a.Helper()
	a.eventually(fmt.Sprint("the report of ", a.link.ARN), func() bool {
		if all := a.reports[a.link.ARN]; len(all) > 0 {
			last = all[len(all)-1]
		}
		return is(last)
	})
	return last
}

func hasSeq(seq int64) func(intent.Report) bool {
	return func(r intent.Report) bool { return r.Connected && r.Agent != nil && r.Agent.Seq == seq }
}
