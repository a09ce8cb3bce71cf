//nolint:bodyclose // The fixture's rest closes each body.
package logs

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/pod/taskdef"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/localaws"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

func TestOptionsOverShortAndEmptyPages(t *testing.T) {
	t.Parallel()
	f := start(t)
	for i, line := range []string{"a", "b", "c", "d"} {
		f.print(longAgo.Add(time.Duration(i)*time.Second), line)
	}
	f.print(time.Now().Add(-time.Minute), "e")
	f.ShortPages(2)
	for _, follow := range []string{"", "follow=true&"} {
		for query, want := range map[string]string{
			"":                               "a\nb\nc\nd\ne\n",
			"tailLines=0":                    "",
			"tailLines=1":                    "e\n",
			"tailLines=3":                    "c\nd\ne\n",
			"tailLines=5":                    "a\nb\nc\nd\ne\n",
			"tailLines=99999":                "a\nb\nc\nd\ne\n",
			"limitBytes=5":                   "a\nb\nc",
			"tailLines=3&limitBytes=2":       "c\n",
			"sinceSeconds=3600":              "e\n",
			"sinceSeconds=1":                 "",
			"sinceSeconds=99999999999999":    "a\nb\nc\nd\ne\n",
			"sinceTime=2020-01-02T03:04:07Z": "c\nd\ne\n",
			"sinceTime=2999-01-02T03:04:07Z": "",
			"sinceSeconds=3600&tailLines=3":  "e\n",
			"timestamps=true&limitBytes=35":  "2020-01-02T03:04:05.000000000Z a\n20",
		} {
			undo := f.EmptyLogPages(2)
			f.expect(follow+query, want)
			undo()
		}
		f.end(longAgo)
	}
}

func TestALineSplitByTheDriverIsJoined(t *testing.T) {
	t.Parallel()
	f := start(t)
	line := strings.Repeat("é", 300_000)
	f.print(longAgo, line)
	f.expect("timestamps=true", "2020-01-02T03:04:05.000000000Z "+line+"\n")
}

func TestRefusals(t *testing.T) {
	t.Parallel()
	f := start(t)
	for query, words := range map[string]string{
		"tailLines=-1": `"tailLines" is -1`, "limitBytes=0": `"limitBytes" is 0`, "follow=maybe": `could not parse "follow"`,
		"sinceTime=noon": `could not parse "sinceTime"`, "stream=Stderr": `stream is "Stderr": give All`,
		"sinceSeconds=1&sinceTime=2020-01-02T03:04:07Z": `both "sinceSeconds" and "sinceTime"`,
	} {
		f.expectRefusal(query, 400, words)
	}
	f.expectRefusal("previous=true", 400, `previous terminated container "main" in pod "p" not found`)
	undo := f.Outage("GetLogEvents", localaws.AccessDenied)
	f.expectRefusal("follow=true", 500, "allow logs:GetLogEvents")
	undo()
	f.end(longAgo)
	f.expectRefusal("", 400, `has no stream "fargate-kubelet/main/t1"`)
	f.set(corev1.ContainerStatus{State: waiting("ContainerCreating")})
	f.expectRefusal("follow=true", 400, `container "main" in pod "p" is waiting to start: ContainerCreating`)
	f.pod.Store(nil)
	f.expectRefusal("", 404, `pod "p" does not exist`)

	start(t, func(h *Handler) { h.cfg.Group = "" }).expectRefusal("", 400, "start it with --log-group")
	start(t, func(h *Handler) { h.cfg.Group = "typo" }).expectRefusal("", 500, "log group does not exist: check --log-group")
}

func TestEarlierInstances(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.print(longAgo, "new")
	f.AppendLog(localaws.LogGroup, "vk-podspec_prod_ns_p_main/main/t0", longAgo, "old")
	f.set(corev1.ContainerStatus{State: running(longAgo), LastTerminationState: exited("t0", longAgo)})
	f.expect("", "new\n")
	f.expect("previous=true&follow=true", "old\n")
	f.set(corev1.ContainerStatus{State: waiting("CrashLoopBackOff"), LastTerminationState: exited("t1", longAgo)})
	f.expect("", "new\n")
	f.expect("previous=true", "new\n")
}

func afterLongAgo(ms time.Duration) time.Time { return longAgo.Add(ms * time.Millisecond) }

// exactly gives the state of an instance in the task t1, as a launcher reported it.
func exactly(restarts int, started, finished time.Duration) corev1.ContainerState {
	id := task.ContainerID{Task: "t1", Container: "main", Restarts: restarts}
	return corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ContainerID: id.WithTimes(afterLongAgo(started), afterLongAgo(finished))}}
}

func TestTheStatusAloneTellsApartInstancesWithinASecond(t *testing.T) {
	t.Parallel()
	f := start(t)
	for i, at := range []time.Duration{100, 215, 230, 310, 330} {
		f.print(afterLongAgo(at), []string{"0", "0 late", "1", "1 late", "2"}[i])
	}
	f.AppendLog(localaws.LogGroup, taskdef.LogStream("t2", "main"), longAgo, "new")
	second := exactly(1, 230, 300)
	for name, c := range map[string]struct {
		id                string
		state, last       corev1.ContainerState
		current, previous string
	}{
		"running":              {"t1/main#2", running(longAgo), second, "2\n", "1\n1 late\n"},
		"ended for good":       {"t1/main#2", exactly(2, 330, 400), second, "2\n", "1\n1 late\n"},
		"ended, as ECS says":   {"t1/main#2", exited("t1", longAgo), second, "2\n", "1\n1 late\n"},
		"backing off":          {"t1/main#2", waiting("CrashLoopBackOff"), exactly(2, 330, 400), "2\n", "2\n"},
		"in a postStart hook":  {"t1/main#2", waiting("ContainerCreating"), second, "1\n1 late\n", "1\n1 late\n"},
		"after the first exit": {"t1/main#1", running(longAgo), exactly(0, 100, 200), "1\n1 late\n2\n", "0\n0 late\n"},
		"in a new task":        {"t2/main", running(longAgo), exactly(2, 330, 400), "new\n", "2\n"},
	} {
		t.Log(name)
		f.set(corev1.ContainerStatus{ContainerID: "ecs://" + c.id, State: c.state, LastTerminationState: c.last})
		f.expect("", c.current)
		f.expect("previous=true", c.previous)
		f.expect("previous=true&follow=true&tailLines=5", c.previous)
	}
}

func TestWholeSecondsTellApartInstancesInAnOlderStatus(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.print(afterLongAgo(100), "first")
	f.print(afterLongAgo(1510), "second")
	f.print(afterLongAgo(2600), "third")
	last := exited("t1", afterLongAgo(2000))
	last.Terminated.StartedAt.Time = afterLongAgo(1000)
	f.set(corev1.ContainerStatus{ContainerID: "ecs://t1/main#2", State: running(afterLongAgo(2000)), LastTerminationState: last})
	f.expect("", "third\n")
	f.expect("previous=true", "second\n")
}

func TestAFollowerEndsWithItsInstanceAheadOfTheStatus(t *testing.T) {
	t.Parallel()
	for name, later := range map[string]channel.ContainerReport{
		"the next runs":        {StartedAt: afterLongAgo(230), LastExit: &channel.Exit{StartedAt: afterLongAgo(100), FinishedAt: afterLongAgo(200)}},
		"the next has crashed": {Reason: "CrashLoopBackOff", LastExit: &channel.Exit{StartedAt: afterLongAgo(230), FinishedAt: afterLongAgo(300)}},
	} {
		t.Run(name, func(t *testing.T) {
			var report atomic.Pointer[channel.Report]
			f := start(t, func(h *Handler) {
				h.cfg.Report = func(types.UID) intent.Report { return intent.Report{ARN: "task/t1", Agent: report.Load()} }
			})
			response := f.open("follow=true")
			f.print(afterLongAgo(199), "first")
			later.Name, later.Restarts = "main", 1
			report.Store(&channel.Report{Containers: []channel.ContainerReport{later}})
			f.print(afterLongAgo(231), "second")
			f.expectRest(response, "first\n")
		})
	}
}

func TestFollowingALateStreamThroughFaults(t *testing.T) {
	t.Parallel()
	f := start(t)
	response := f.open("follow=true")
	f.EmptyLogPages(3)
	f.FailCalls(localaws.CallFault{Target: "GetLogEvents", Failure: localaws.Throttle, Times: 2})
	f.FailCalls(localaws.CallFault{Target: "GetLogEvents", Failure: localaws.LostReply, Times: 2})
	f.print(time.Now(), "one")
	f.print(time.Now(), "two")
	_, err := io.ReadFull(response.Body, make([]byte, len("one\ntwo\n")))
	check(t, err)
	fromNow := f.open("follow=true&tailLines=0")
	f.print(time.Now(), "three")
	f.pod.Store(nil)
	f.expectRest(response, "three\n")
	f.expectRest(fromNow, "three\n")
}

func TestLastLinesAreAwaitedForLongerWhenDeliveryIsSlow(t *testing.T) {
	t.Parallel()
	for query, want := range map[string]string{"follow=true": "early\nlast\n", "": "early\nlast\n", "tailLines=1": "last\n"} {
		f := start(t)
		f.print(time.Now().Add(-400*time.Millisecond), "early")
		f.DelayLogs(400 * time.Millisecond)
		f.print(time.Now(), "last")
		f.end(time.Now())
		f.expect(query, want)
	}
}

func TestAFailureMidwayIsNoSilentEnd(t *testing.T) {
	t.Parallel()
	for words, adjust := range map[string]func(*Handler){
		"read the log group": func(h *Handler) { h.timings.outage = 0 },
		"no line for":        func(h *Handler) { h.timings.idle = 0 },
	} {
		f := start(t, adjust)
		response := f.open("follow=true")
		f.Outage("GetLogEvents", localaws.Unavailable)
		body, err := io.ReadAll(response.Body)
		if !errors.Is(err, io.ErrUnexpectedEOF) || !strings.Contains(string(body), "the log is cut short: "+words) {
			t.Errorf("got %q and %v, want %q and a broken stream", body, err, words)
		}
	}
}

func TestStalledAndVanishedClientsGiveBackTheirPlaces(t *testing.T) {
	t.Parallel()
	f := start(t, func(h *Handler) { h.followers, h.timings.stall = make(chan struct{}, 1), 500*time.Millisecond })
	free := func() bool { return len(f.handler.followers) == 0 }
	vanishing := f.open("follow=true")
	f.expectRefusal("follow=true", http.StatusTooManyRequests, "limit of 1 logs")
	f.expect("", "")
	check(t, vanishing.Body.Close())
	f.until("the vanished client's place", free)

	stalled := f.open("follow=true")
	defer stalled.Body.Close()
	// This is more than the sockets hold.
	line := strings.Repeat("x", 100_000)
	for range 200 {
		f.print(longAgo, line)
	}
	f.until("the stalled client's place", free)
}

func TestAPlainReadOvertakesQueuedFollowers(t *testing.T) {
	t.Parallel()
	p := newPacer(20)
	served := make(chan lane, 51)
	ask := func(l lane) {
		if p.wait(t.Context(), l) == nil {
			served <- l
		}
	}
	for range 50 {
		go ask(laneFollowing)
	}
	<-served
	go ask(laneOneOff)
	for turn := 0; <-served != laneOneOff; turn++ {
		if turn > 25 {
			t.Fatal("the plain read waited behind the followers")
		}
	}
}

// heapWatcher is a client that weighs the heap inside writes. The reader stands
// still then, so nothing allocated during a collection passes for live.
type heapWatcher struct {
	*httptest.ResponseRecorder
	read, next, step int
	peak             float64
}

func (w *heapWatcher) Write(p []byte) (int, error) {
	if w.read += len(p); w.read >= w.next {
		w.next, w.peak = w.next+w.step, max(w.peak, liveHeapMiB())
	}
	return len(p), nil
}

func liveHeapMiB() float64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc) / (1 << 20)
}

// It is not parallel, since other tests' heaps would count.
func TestALogIsNotHeldInMemory(t *testing.T) {
	const lines, size = 10_000, 100_000_000
	f, line := start(t), strings.Repeat("x", size/lines-1)
	for i := range lines {
		f.print(longAgo.Add(time.Duration(i)*time.Millisecond), line)
	}
	before := liveHeapMiB()
	w := &heapWatcher{ResponseRecorder: httptest.NewRecorder(), step: size / 10}
	f.router.ServeHTTP(w, httptest.NewRequestWithContext(t.Context(), http.MethodGet, f.url, nil))
	if w.read != size || w.peak-before > 15 {
		t.Errorf("read %d bytes of %d, and the heap rose by %.1f MiB", w.read, size, w.peak-before)
	}
}

// BenchmarkReadALog reports how far the live heap rises while a log is read.
// That includes the buffers of the local AWS, which shares the process.
func BenchmarkReadALog(b *testing.B) {
	line := strings.Repeat("x", 99)
	for _, megabytes := range []int{10, 100, 400} {
		lines, size := megabytes*10_000, megabytes*1_000_000
		for name, query := range map[string]string{"whole": "", "tail": fmt.Sprint("tailLines=", lines)} {
			b.Run(fmt.Sprintf("%dMB/%s", megabytes, name), func(b *testing.B) {
				f := start(b)
				for i := range lines {
					f.print(longAgo.Add(time.Duration(i)*time.Millisecond), line)
				}
				before, peak := liveHeapMiB(), 0.0
				for b.Loop() {
					w := &heapWatcher{ResponseRecorder: httptest.NewRecorder(), step: size / 20}
					f.router.ServeHTTP(w, httptest.NewRequestWithContext(b.Context(), http.MethodGet, f.url+query, nil))
					if peak = max(peak, w.peak); w.read != size {
						b.Fatalf("read %d bytes of %d", w.read, size)
					}
				}
				b.ReportMetric(peak-before, "heap-rise-MiB")
			})
		}
	}
}
