package agents

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
	"github.com/fargate-kubelet/fargate-kubelet/node/internal/sources"
)

var megabyte = bytes.Repeat([]byte("x"), 1e6)

func volumeOf(name, stamp string, megabytes int) channel.Volume {
	return channel.Volume{Name: name, Stamp: stamp, Files: slices.Repeat([]channel.File{{Data: megabyte}}, megabytes)}
}

func occupy(all ...semaphore) {
	for _, in := range all {
		for range cap(in) {
			in <- struct{}{}
		}
	}
}

func TestARotationThatWasOvertakenSendsNothing(t *testing.T) {
	p := &transfer{to: &connection{stamps: map[string]string{"token": "sent meanwhile"}}}
	draft := sources.Draft{Name: "token", Finish: func(context.Context, string) (*channel.Volume, *task.Problem) {
		t.Error("the older draft was finished")
		return nil, nil
	}}
	must(t, p.sendDraft(draft, func(stamp string) bool { return stamp == "due" }))
}

func TestStartsStopsAndTokensPassAFanOut(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	occupy(b.pool.senders.updates)
	b.sources.set("old", volumeOf("config", "new", 1), volumeOf("token", "fresh", 0))
	b.sources.set("new", volumeOf("config", "new", 1))

	old, first := b.follow("old"), running(1)
	first.Report.Stamps = map[string]string{"token": "stale/1"}
	old.send(first)
	if got := old.receive(func(m channel.ToAgent) bool { return len(m.Volumes) > 0 }).Volumes[0].Name; got != "token" {
		t.Errorf("volume %s was sent out of its turn", got)
	}
	old.change(func(l *intent.Link) {
		l.Pod, l.KillAt = l.Pod.DeepCopy(), time.Now().Add(time.Minute)
		l.Pod.DeletionTimestamp = new(metav1.NewTime(l.KillAt))
	})
	old.receive(func(m channel.ToAgent) bool { return m.Stop != nil && m.Stop.Deleted })

	starting := b.follow("new")
	starting.send(channel.ToNode{Report: &channel.Report{Seq: 1}})
	starting.receiveVolume("config")
	starting.receive(isPod)

	occupy(b.pool.senders.large)
	small := b.follow("small")
	small.send(channel.ToNode{Report: &channel.Report{Seq: 1}})
	small.receive(isPod)

	<-b.pool.senders.updates
	old.receiveVolume("config")
}

func TestStalledAgentsLoseTheirPermit(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	b.sources.set("pod", volumeOf("config", "new", 10))
	b.sources.set("neighbour", volumeOf("config", "new", 1))
	var stalled []*fakeAgent
	for i := range 2 * cap(b.pool.senders.updates) {
		a := b.follow(fmt.Sprint("pod ", i))
		a.send(running(1))
		a.awaitReport(hasSeq(1))
		stalled = append(stalled, a)
	}
	neighbour := b.follow("neighbour")
	neighbour.send(running(1))
	neighbour.receiveVolume("config")
	// Their writes have not timed out, so the neighbour did not wait for that.
	if got := stalled[0].receiveVolume("config"); len(got.Files) != 10 {
		t.Errorf("an agent that reads again got %d files", len(got.Files))
	}
}

func TestAMessageThatIsTooLargeIsAProblem(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	b.sources.set("pod", volumeOf("huge", "s", 26), volumeOf("other", "s", 0))
	starting := b.follow("pod starting")
	starting.send(channel.ToNode{Report: &channel.Report{Seq: 1}})
	starting.receiveVolume("other")
	starting.awaitReport(func(r intent.Report) bool {
		return r.Connected && r.Problem.Reason == task.ReasonMountError && strings.Contains(r.Problem.Message, `"huge"`)
	})

	grown := b.follow("pod running")
	grown.send(running(1))
	grown.receiveVolume("other")
	b.awaitEvent(func(e channel.Event) bool { return e.Reason == "FailedMount" && strings.Contains(e.Message, `"huge"`) })

	b.sources.set("pod")
	b.sources.pod.Store(&channel.Pod{Secrets: slices.Repeat([][]byte{megabyte}, 26)})
	starting.refresh()
	starting.awaitReport(func(r intent.Report) bool { return r.Connected && r.Problem.Reason == task.ReasonConfigError })
	b.sources.pod.Store(nil)
	starting.refresh()
	starting.receive(isPod)
	starting.awaitReport(func(r intent.Report) bool { return r.Problem == task.Problem{} })
}

func TestALateStopReachesOnlyAPodThatNeverStarted(t *testing.T) {
	now := time.Now()
	for started, want := range map[bool]bool{true: false, false: true} {
		a := intent.Link{Pod: &corev1.Pod{}, KillAt: now.Add(-time.Minute)}
		if got := new(connection).nextStop(&a, started, now) != nil; got != want {
			t.Errorf("started %t: a stop is sent: %t", started, got)
		}
	}
}

// BenchmarkFanOut changes one volume of 1 MB in many pods. The bytes allocated include the agents' ends.
func BenchmarkFanOut(b *testing.B) {
	for _, pods := range []int{100, 1000} {
		b.Run(fmt.Sprint("pods=", pods), func(b *testing.B) {
			bench := newBench(b)
			var agents []*fakeAgent
			for i := range pods {
				a := bench.follow(fmt.Sprint("pod ", i))
				a.send(running(1))
				a.receive(func(m channel.ToAgent) bool { return m.Ack == 1 })
				agents = append(agents, a)
			}
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			for round := 0; b.Loop(); round++ {
				bench.sources.set("pod", volumeOf("config", fmt.Sprint(round), 1))
				var reading sync.WaitGroup
				for _, a := range agents {
					a.refresh()
					reading.Go(func() {
						var size uint32
						err := binary.Read(a.conn, binary.BigEndian, &size)
						if err == nil {
							_, err = io.CopyN(io.Discard, a.conn, int64(size))
						}
						if err != nil {
							b.Error(err)
						}
					})
				}
				reading.Wait()
			}
			runtime.ReadMemStats(&after)
			b.ReportMetric(float64(after.TotalAlloc-before.TotalAlloc)/float64(b.N*pods)/1024, "KiB/pod")
		})
	}
}

func TestContainersToStopAreNamedOnEachConnection(t *testing.T) {
	t.Parallel()
	a := newBench(t).follow("pod")
	stopsApp := func(m channel.ToAgent) bool { return slices.Equal(m.StopContainers, []string{"app"}) }
	a.send(running(1))
	a.receive(func(m channel.ToAgent) bool { return m.Ack == 1 })
	a.change(func(l *intent.Link) { l.AgentRunning, l.StopContainers = true, []string{"app"} })
	a.receive(stopsApp)
	must(t, a.conn.Close())
	a.accept()
	a.send(running(1))
	a.receive(stopsApp)
}
