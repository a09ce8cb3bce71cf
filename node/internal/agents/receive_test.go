package agents

import (
	"encoding/json"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

type status = channel.ContainerReport

func TestAReportIsMadeFitForStatus(t *testing.T) {
	t.Parallel()
	a := newBench(t).follow("pod")
	long, future, now := strings.Repeat("x", 20<<10), time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC), time.Now().UTC()
	a.send(running(1,
		status{Name: "stranger"},
		status{Name: "app", Reason: long, Message: long, StartedAt: future, Restarts: 5, LastExit: &channel.Exit{},
			Exit: &channel.Exit{Code: -1, Reason: "Evicted", Message: long, StartedAt: time.Unix(1, 0), FinishedAt: now}},
		status{Name: "app", Ready: true},
		status{Name: "side", Reason: "CrashLoopBackOff", Restarts: math.MaxInt32, User: &channel.User{UID: -1}, LastExit: &channel.Exit{Code: 128, Reason: "StartError", Message: long, FinishedAt: now}},
	))
	created := a.link.Pod.CreationTimestamp.Time
	if diff := cmp.Diff([]status{
		{Name: "app", Reason: "ContainerCreating", Message: long[:1024], StartedAt: created, Restarts: 5, LastExit: &channel.Exit{},
			Exit: &channel.Exit{Code: 255, Message: long[:4096], StartedAt: created, FinishedAt: now}},
		{Name: "side", Reason: "CrashLoopBackOff", Restarts: 1_000_000, LastExit: &channel.Exit{Code: 128, Reason: "StartError", Message: long[:1024], FinishedAt: now}},
	}, a.awaitReport(hasSeq(1)).Agent.Containers); diff != "" {
		t.Errorf("(-want +got):\n%.2000s", diff)
	}
}

func TestTheSyncerHearsWhichShimsArePresent(t *testing.T) {
	t.Parallel()
	a := newBench(t).follow("pod")
	a.send(channel.ToNode{Report: &channel.Report{Seq: 1, Revision: 1}})
	a.awaitReport(hasSeq(1))
	a.send(channel.ToNode{Report: &channel.Report{Seq: 2, Revision: 1, Present: []string{"app", "app", "stranger"}}})
	if diff := cmp.Diff(&channel.Report{Seq: 2, Revision: 1, Present: []string{"app"}}, a.awaitReport(hasSeq(2)).Agent); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestOnlyThePodsOwnStampsAndUsageAreKept(t *testing.T) {
	t.Parallel()
	a, now := newBench(t).follow("pod"), time.Now()
	sanitize := sanitizer{link: &a.link, now: now}
	for stamp, want := range map[string]int{"s": 1, strings.Repeat("s", maxStamp+1): 0} {
		if got := sanitize.stamps(map[string]string{"token": stamp, "other": "s"}); len(got) != want {
			t.Errorf("kept %v", got)
		}
	}
	got := sanitize.usage(&channel.Usage{Containers: []channel.ContainerUsage{
		{Name: "stranger", At: now}, {Name: "side", At: now.Add(24 * time.Hour)}, {Name: "app", At: now, StartedAt: time.Unix(1, 0)}, {Name: task.AgentContainer, At: now},
	}})
	if diff := cmp.Diff([]channel.ContainerUsage{{Name: "app", At: now}, {Name: task.AgentContainer, At: now}}, got.Containers); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestAFloodOfReportsIsMergedAndTheLastArrives(t *testing.T) {
	t.Parallel()
	const flood = 150
	began, a := time.Now(), newBench(t).follow("pod")
	for seq := int64(1); seq <= flood; seq++ {
		a.send(running(seq, status{Name: "side", Restarts: int32(seq)}))
		time.Sleep(time.Millisecond)
	}
	a.receive(func(m channel.ToAgent) bool { return m.Ack == flood })
	a.mu.Lock()
	defer a.mu.Unlock()
	reported := a.reports["pod"]
	if last := reported[len(reported)-1].Agent.Seq; last != flood {
		t.Errorf("the last report was acknowledged while the syncer had number %d", last)
	}
	if allowed := 40 + 2*time.Since(began).Seconds(); float64(len(reported)) > allowed {
		t.Errorf("the syncer got %d reports, and %.0f are allowed", len(reported), allowed)
	}
}

func TestAFloodOfEventsIsDropped(t *testing.T) {
	t.Parallel()
	began, a := time.Now(), newBench(t).follow("pod")
	a.send(channel.ToNode{Events: []channel.Event{{Reason: "Evicted"}, {Reason: "Failed", Container: "stranger"}}})
	for range 5 {
		a.send(channel.ToNode{Events: slices.Repeat([]channel.Event{{Container: "app", Warning: true, Reason: "Unhealthy", Message: "no"}}, 1000)})
	}
	a.send(channel.ToNode{Events: []channel.Event{{Reason: "Killing", Message: strings.Repeat("x", 5000)}}})
	last := a.awaitEvent(func(e channel.Event) bool { return e.Reason == "Killing" })
	if allowed := 26 + time.Since(began).Seconds()/2; float64(len(a.events)) > allowed || a.events[0].Reason != "Unhealthy" || len(last.Message) != 1024 {
		t.Errorf("%d Events of %.0f allowed, the first %+v, the last of %d bytes", len(a.events), allowed, a.events[0], len(last.Message))
	}
}

func TestChangeTime(t *testing.T) {
	now := time.Unix(1000, 0)
	for name, c := range map[string]struct {
		age   *time.Duration
		first bool
		want  time.Time
	}{
		"an age":                        {new(2 * time.Second), false, time.Unix(998, 0)},
		"an age in a first report":      {new(2 * time.Second), true, time.Unix(998, 0)},
		"older than the message before": {new(time.Hour), false, time.Unix(990, 0)},
		"in the future":                 {new(-time.Hour), false, now},
		"no age":                        {nil, false, now},
		"no age in a first report":      {nil, true, time.Time{}},
	} {
		if got := changeTime(c.age, c.first, time.Unix(990, 0), now); !got.Equal(c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestAReportThatIsSentAgainIsNotDated(t *testing.T) {
	t.Parallel()
	a := newBench(t).follow("pod")
	message := running(1, status{Name: "app", Ready: true})
	message.Age = new(time.Minute)
	a.send(message)
	first := a.awaitReport(hasSeq(1))
	if age := time.Since(first.ChangedAt); age < time.Minute || age > time.Minute+patience {
		t.Errorf("the change is %s old", age)
	}
	must(t, a.conn.Close())
	a.awaitReport(func(r intent.Report) bool { return !r.Connected })
	a.accept()
	a.send(message)
	if again := a.awaitReport(hasSeq(1)); !again.ChangedAt.IsZero() || again.Agent != first.Agent {
		t.Errorf("sent again: %+v", again)
	}
}

func TestTheAgentHearsWhatIsRecorded(t *testing.T) {
	t.Parallel()
	a := newBench(t).follow("pod")
	a.send(running(7))
	if ack := a.receive(func(m channel.ToAgent) bool { return m.Ack == 7 }); ack.Recorded == nil || *ack.Recorded != 0 {
		t.Errorf("an Ack does not say that nothing is recorded yet: %+v", ack)
	}
	a.change(func(l *intent.Link) { l.Recorded = 7 })
	a.receive(func(m channel.ToAgent) bool { return m.Recorded != nil && *m.Recorded == 7 })
}

func TestTheNodeRedactsForAnAgentThatDoesNot(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	b.sources.pod.Store(&channel.Pod{Secrets: [][]byte{[]byte("CANARY-in-the-environment")}})
	file := func(text string) channel.Volume {
		return channel.Volume{Name: "v", Stamp: text, Files: []channel.File{{Data: []byte(text), Secret: true}}}
	}
	b.sources.set("pod", file("CANARY-1"))
	a := b.follow("pod")
	a.send(channel.ToNode{Report: &channel.Report{Seq: 1}})
	a.receive(isPod)
	b.sources.set("pod", file("CANARY-2"))
	b.sources.secret.Store(new("CANARY-not-sent-by-this-leader"))
	a.refresh()
	a.receiveVolume("v")

	const text = "failed: CANARY-1 CANARY-2 CANARY-not-sent-by-this-leader eyJhbGciOiJCANARY.e30.c2ln CANARY-in-t"
	message := running(2,
		status{Name: "side", Message: text, LastExit: &channel.Exit{Reason: "StartError", Message: text}},
		status{Name: "app", Exit: &channel.Exit{Message: "CANARY-1"}})
	message.Events = []channel.Event{{Reason: "Unhealthy", Message: text}}
	a.send(message)
	reported := a.awaitReport(hasSeq(2)).Agent
	if all, _ := json.Marshal([]any{a.events, reported.Containers[0]}); strings.Count(string(all), `"failed: [secret] [secret] [secret] [secret] [secret]"`) != 3 {
		t.Errorf("the node passed on %s", all)
	}
	if got := reported.Containers[1].Exit.Message; got != "CANARY-1" {
		t.Errorf("the termination message became %q", got)
	}
}

func TestTheNodeReadsNoSecretForAnAgentThatRedacts(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	b.sources.set("pod", channel.Volume{Name: "v", Stamp: "s", Files: []channel.File{{Data: []byte("value"), Secret: true}}})
	a := b.follow("pod")
	message := running(1)
	message.Redacted, message.Events = true, []channel.Event{{Reason: "Unhealthy", Message: "as it is"}}
	a.send(message)
	a.receiveVolume("v")
	if size := b.pool.find("pod").secrets.Load().Size(); size != 0 || b.sources.secretReads.Load() != 0 {
		t.Errorf("the node keeps %d bytes, after %d reads", size, b.sources.secretReads.Load())
	}
	a.awaitEvent(func(e channel.Event) bool { return e.Message == "as it is" })
}
