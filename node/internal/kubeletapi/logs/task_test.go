package logs

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/runlog"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// keptLog is the launcher's own code for the log of the fixture's run, with pipes in place of sockets.
type keptLog struct {
	*runlog.Sender
	shim  net.Conn
	dials atomic.Int32
	// dropChannel ends every connection of the node.
	dropChannel func()
}

func startWithTask(t *testing.T, adjust ...func(*Handler)) (*fixture, *keptLog) {
	log, err := runlog.Create(t.TempDir())
	check(t, err)
	t.Cleanup(log.Close)
	shim, agent := net.Pipe()
	go func() {
		defer agent.Close()
		_ = log.Receive(agent)
	}()
	t.Cleanup(func() { _ = shim.Close() })
	connected, drop := context.WithCancel(t.Context())
	k := &keptLog{Sender: runlog.NewSender(shim), shim: shim, dropChannel: drop}
	return start(t, append(adjust, func(h *Handler) {
		h.feeds.dial = func(_ context.Context, _ types.UID, id task.ContainerID) (net.Conn, error) {
			if id != (task.ContainerID{Task: "t1", Container: "main"}) || connected.Err() != nil {
				return nil, net.ErrClosed
			}
			k.dials.Add(1)
			node, agent := net.Pipe()
			context.AfterFunc(connected, func() { _ = agent.Close() })
			go log.Serve(agent)
			return node, nil
		}
	})...), k
}

// print returns once the log has the text's whole lines: the empty write is taken only after they have been stored.
func (k *keptLog) print(text string) {
	_, _ = io.WriteString(k.Stdout, text)
	_, _ = k.shim.Write(nil)
}

// wideLines returns lines of 1 KiB, each with its number.
func wideLines(from, to int) string {
	var text strings.Builder
	for n := from; n <= to; n++ {
		fmt.Fprintf(&text, "%-1023d\n", n)
	}
	return text.String()
}

// follower is a call whose headers have come.
type follower struct {
	*fixture
	response *http.Response
}

func (f *fixture) follow(query string) follower {
	return follower{f, f.open("follow=true&" + query)} //nolint:bodyclose // The end of the test cancels it.
}

func (f follower) gets(want string) {
	f.t.Helper()
	got := make([]byte, len(want))
	if n, err := io.ReadFull(f.response.Body, got); err != nil || string(got) != want {
		f.t.Fatalf("a follower got %.200q and %v, want %.200q", got[:n], err, want)
	}
}

func (f follower) endsWith(want string) {
	f.t.Helper()
	f.expectRest(f.response, want)
}

func (f follower) expectCutShort(words string) {
	f.t.Helper()
	if rest, err := io.ReadAll(f.response.Body); err == nil || !regexp.MustCompile(`^fargate-kubelet: the log is cut short: .*`+words).Match(rest) {
		f.t.Errorf("the log ended with %q and %v", rest, err)
	}
}

func TestOptionsOnATasksLog(t *testing.T) {
	f, k := startWithTask(t)
	f.expect("", "")
	f.expect("tailLines=3", "")
	long := strings.Repeat("x", 5*channel.LogBlockSize) + "\n"
	early := "one\n\n\xff\x00\r\n" + long + wideLines(1, 200)
	k.print(early)
	since := "sinceTime=" + time.Now().UTC().Format(time.RFC3339Nano)
	late := wideLines(201, 400) + "a\nb\n"
	k.print(late + "unfinished")
	for query, want := range map[string]string{
		"":                               early + late,
		"sinceSeconds=3600":              early + late,
		"tailLines=0":                    "",
		"tailLines=1":                    "b\n",
		"tailLines=302":                  wideLines(101, 400) + "a\nb\n",
		"tailLines=403":                  long + wideLines(1, 400) + "a\nb\n",
		"tailLines=406":                  early + late,
		"tailLines=9999":                 early + late,
		"limitBytes=6":                   "one\n\n\xff",
		"limitBytes=2&follow=true":       "on",
		"tailLines=2&limitBytes=3":       "a\nb",
		since:                            late,
		since + "&tailLines=1":           "b\n",
		since + "&tailLines=300":         late,
		"sinceTime=2999-01-01T00:00:00Z": "",
	} {
		f.expect(query, want)
	}
	stamps := regexp.MustCompile(`(?m)^\d{4}-\S+\.\d{9}Z `)
	stamped := f.rest(f.open("timestamps=true")) //nolint:bodyclose // rest closes it.
	if count := len(stamps.FindAllString(stamped, -1)); count != 406 || stamps.ReplaceAllString(stamped, "") != early+late {
		t.Errorf("%d of 406 lines have a time, or a time is inside a line", count)
	}

	k.End()
	f.expect("", early+late+"unfinished")
	f.expect("tailLines=2", "b\nunfinished")
	f.expect("tailLines=1&follow=true", "unfinished")
	f.expect("tailLines=0&follow=true", "")
	if calls := f.Calls("GetLogEvents"); calls != 0 {
		t.Errorf("CloudWatch Logs was read %d times", calls)
	}
}

func TestTheTwoStreamsDoNotMixWithinALine(t *testing.T) {
	f, k := startWithTask(t)
	k.print("out")
	_, _ = io.WriteString(k.Stderr, "err\n")
	k.print("put\n")
	f.expect("", "err\noutput\n")
}

func TestFollowersShareOneConnectionAndEndWithTheRun(t *testing.T) {
	f, k := startWithTask(t)
	k.print("old\n")
	fromNow := f.follow("tailLines=0")
	var followers []follower
	for range 200 {
		followers = append(followers, f.follow(""))
	}
	k.print("new\n")
	fromNow.gets("new\n")
	last := wideLines(1, 150) + "bye"
	k.print(last)
	// The status says all along that the container runs.
	k.End()
	fromNow.endsWith(last)
	for _, follower := range followers {
		follower.endsWith("old\nnew\n" + last)
	}
	if dials := k.dials.Load(); dials != 1 {
		t.Errorf("the task was dialled %d times", dials)
	}
	f.until("the feed to be dropped", func() bool {
		f.handler.feeds.mu.Lock()
		defer f.handler.feeds.mu.Unlock()
		return len(f.handler.feeds.open) == 0
	})
}

func TestRotationDropsTheStartButNothingOfAFollowers(t *testing.T) {
	f, k := startWithTask(t)
	const step, total = 1 << 10, 12 << 10
	follower := f.follow("")
	for n := 0; n < total; n += step {
		k.print(wideLines(n+1, n+step))
		follower.gets(wideLines(n+1, n+step))
	}
	kept := f.rest(f.open("")) //nolint:bodyclose // rest closes it.
	if size := len(kept); size > runlog.MaxSize || size < runlog.MaxSize*3/4 || kept != wideLines(total-size/1024+1, total) {
		t.Errorf("the task gave %d bytes, from %.20q", size, kept)
	}
	f.expect("tailLines=99999", kept)

	k.End()
	follower.endsWith("")
	f.print(longAgo, "the whole log")
	f.end(longAgo)
	f.expect("", "the whole log\n")
	f.expect("tailLines=1", wideLines(total, total))
}

// stalledClient takes nothing until it is told to.
type stalledClient struct {
	http.ResponseWriter
	stalled func()
	resume  <-chan struct{}
}

func (c stalledClient) Write(p []byte) (int, error) {
	c.stalled()
	<-c.resume
	return c.ResponseWriter.Write(p)
}

func (c stalledClient) Unwrap() http.ResponseWriter { return c.ResponseWriter }

func TestAFollowerThatRotationOvertakesGoesOnInCloudWatch(t *testing.T) {
	f, k := startWithTask(t)
	stalled, resume := make(chan struct{}), make(chan struct{})
	f.router.HandleFunc("/containerLogs/{namespace}/{pod}/main", func(w http.ResponseWriter, req *http.Request) {
		req.SetPathValue("container", "main")
		f.handler.ServeHTTP(stalledClient{w, sync.OnceFunc(func() { close(stalled) }), resume}, req)
	})
	k.print("first\n")
	flood := wideLines(1, 11<<10)
	go func() {
		defer close(resume)
		<-stalled
		k.print(flood)
		for line := range strings.Lines(flood) {
			f.print(time.Now(), strings.TrimSuffix(line, "\n"))
		}
		f.until("the node to hear of the flood", func() bool {
			feed, leave := f.handler.feeds.join(feedKey{"u", task.ContainerID{Task: "t1", Container: "main"}})
			defer leave()
			feed.mu.Lock()
			defer feed.mu.Unlock()
			return feed.newest.Block*channel.LogBlockSize > runlog.MaxSize
		})
		f.end(time.Now())
	}()
	f.follow("").endsWith("first\n" + flood)
}

func TestAFollowerGoesOnInCloudWatch(t *testing.T) {
	for name, befall := range map[string]func(*keptLog){
		"when the channel drops":  func(k *keptLog) { k.dropChannel() },
		"when the shim is killed": func(k *keptLog) { _ = k.shim.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			f, k := startWithTask(t, func(h *Handler) { h.timings.maxSettle = h.timings.minSettle })
			f.print(longAgo, "early")
			k.print("early\n")
			follower, fromNow := f.follow(""), f.follow("tailLines=0")
			k.print("tick\ntick\n")
			part := strings.Repeat("x", channel.MaxLogText)
			k.print(part)
			follower.gets("early\ntick\ntick\n" + part)
			fromNow.gets("tick\ntick\n" + part)
			befall(k)
			for _, line := range []string{"tick", "tick", part + "y", "tick"} {
				f.print(time.Now(), line)
			}
			follower.gets("\n" + part + "y\ntick\n")
			f.print(time.Now(), "last")
			f.end(time.Now())
			follower.endsWith("last\n")
			fromNow.endsWith("\n" + part + "y\ntick\nlast\n")
			f.expect("tailLines=1", "last\n")
		})
	}
}

func TestALineBeforeSinceDoesNotHideItsRepeatInCloudWatch(t *testing.T) {
	f, k := startWithTask(t)
	k.print("tick\n")
	f.print(time.Now(), "tick")
	since := time.Now().Add(time.Millisecond)
	follower := f.follow("sinceTime=" + since.UTC().Format(time.RFC3339Nano))
	f.print(since, "tick")
	f.print(since, "last")
	k.dropChannel()
	follower.gets("tick\n")
	follower.gets("last\n")
}

func TestWithNoLogGroupOnlyTheTaskServes(t *testing.T) {
	f, k := startWithTask(t, func(h *Handler) { h.cfg.Group = "" })
	k.print("one\n")
	follower := f.follow("")
	follower.gets("one\n")
	k.dropChannel()
	follower.expectCutShort("--log-group")
	f.expectRefusal("", http.StatusBadRequest, "--log-group")
}

func TestAnIdleFollowerOfATaskIsToldSo(t *testing.T) {
	f, _ := startWithTask(t, func(h *Handler) { h.timings.idle = time.Millisecond })
	f.follow("").expectCutShort("no line for 1ms")
}

func TestThePreviousRunComesFromItsOwnTask(t *testing.T) {
	f, k := startWithTask(t)
	k.print("first run\n")
	k.End()
	for _, id := range []string{"ecs://t1/main#1", "ecs://t2/main"} {
		f.set(corev1.ContainerStatus{ContainerID: id, State: running(time.Now()), LastTerminationState: exited("t1", time.Now())})
		f.expect("previous=true", "first run\n")
		f.expect("", "")
	}
}

func TestPagesThatDoNotFitEndTheFeed(t *testing.T) {
	for name, page := range map[string]channel.LogPage{
		"a gap":          {Offset: 1},
		"before a block": {Offset: -1},
		"over a block":   {Records: make([]byte, channel.LogBlockSize+1)},
		"over a message": {Fetched: true, Records: make([]byte, 2*channel.LogBlockSize)},
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t, func(h *Handler) {
				h.feeds.dial = func(context.Context, types.UID, task.ContainerID) (net.Conn, error) {
					node, agent := net.Pipe()
					go func() {
						if channel.Read(agent, 1<<10, &channel.LogFetch{}) == nil && channel.Write(agent, page) == nil {
							_ = channel.Write(agent, channel.LogPage{Fetched: true, State: channel.LogEnded})
						}
					}()
					return node, nil
				}
			})
			f.print(longAgo, "archived")
			f.expect("", "archived\n")
		})
	}
}
