package ledger

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
	"github.com/fargate-kubelet/fargate-kubelet/internal/podstate"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
	"github.com/fargate-kubelet/fargate-kubelet/syncer/internal/decide"
)

// The simulation covers how these parts work together. The tests here pin their figures.

func at(seconds float64) time.Time {
	return time.Unix(1_800_000_000, 0).Add(time.Duration(seconds * float64(time.Second)))
}

// withOnePod returns a ledger that has one pod, and has found ECS empty at time 0.
func withOnePod() *Ledger {
	l := New(Config{
		StartedBy: "node", Cluster: "here", Interval: time.Minute, Enqueue: func(types.UID) {},
		Policy: decide.Policy{Consistency: 5 * time.Minute, StartTimeout: time.Hour},
		Check:  func(pod *corev1.Pod) podmodel.Verdict { return podmodel.Verdict{Model: podmodel.Read(pod)} },
	})
	l.PodChanged(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "pod", UID: "uid", ResourceVersion: "1"}}, at(0))
	l.BeginReconcile(at(0)).End(at(0))
	return l
}

func snapshot(version int64) task.Snapshot {
	return task.Snapshot{
		ARN: "task/1", ClusterARN: "cluster/here", StartedBy: "node", Version: version, CreatedAt: at(0),
		Group: task.Owner{UID: "uid", Attempt: 1, NameKey: task.NameKey("ns", "pod")}.Group(),
	}
}

func reconcile(l *Ledger, now time.Time, found []task.Snapshot, missing ...string) *Reconcile {
	s := l.BeginReconcile(now)
	s.Batches()
	s.Described(found, missing, now)
	s.End(now)
	return s
}

func TestOfferKeepsOnlyANewerSnapshotOfOurTask(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*task.Snapshot)
		want   Relevance
	}{
		"newer":               {func(s *task.Snapshot) { s.Version = 4 }, Newer},
		"equal":               {func(*task.Snapshot) {}, Stale},
		"older":               {func(s *task.Snapshot) { s.Version = 2 }, Stale},
		"equal but stopping":  {func(s *task.Snapshot) { s.DesiredStatus = task.StatusStopped }, Newer},
		"another node":        {func(s *task.Snapshot) { s.StartedBy = "node2" }, Foreign},
		"another ECS cluster": {func(s *task.Snapshot) { s.ClusterARN = "cluster/there" }, Foreign},
		"old provider, our pod": {func(s *task.Snapshot) {
			s.ARN, s.StartedBy, s.DefinitionARN = "task/2", "uid", ":task-definition/vk-podspec_x"
		}, Newer},
		"old provider, another pod": {func(s *task.Snapshot) { s.StartedBy, s.DefinitionARN = "other", ":task-definition/vk-podspec_x" }, Foreign},
	} {
		l := withOnePod()
		l.Offer(snapshot(3), at(1), func(bool) {})
		s := snapshot(3)
		c.change(&s)
		if got := l.Offer(s, at(2), func(bool) { t.Errorf("%s: acknowledged with no sync", name) }); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}

func planSync(l *Ledger, now time.Time) *Plan {
	draft := l.BeginSync("uid", now)
	draft.Decide()
	return l.Accept(draft)
}

func TestARefusedWriteIsShortenedAndThenGivenUp(t *testing.T) {
	l := withOnePod()
	reconcile(l, at(1), []task.Snapshot{snapshot(1)})
	l.Offer(snapshot(2), at(1), func(bool) {})
	whole := planSync(l, at(2))
	if gaveUp := l.Refused(whole, false, at(2)); len(l.entries["uid"].changes) != 2 || gaveUp || whole.Write.Annotation == "" {
		t.Fatalf("the first refusal, of a write with annotation %q, left %v and gave up: %t", whole.Write.Annotation, l.entries["uid"].changes, gaveUp)
	}
	brief := planSync(l, at(3))
	if gaveUp, changes := l.Refused(brief, false, at(3)), l.Skipped(brief); len(changes) != 2 || changes[1].Done == nil || !gaveUp || brief.Write.Annotation != "" {
		t.Fatalf("the second refusal, of a write with annotation %q, handed back %v and gave up: %t", brief.Write.Annotation, changes, gaveUp)
	}
	if held := l.Counts(at(4)).OldestChange; held != 0 {
		t.Errorf("a change is held for %s", held)
	}
	// The refusal has shown that the state is current, which a stop needs.
	next := planSync(l, at(4))
	if l.Skipped(next); len(brief.Stops) != 0 || len(next.Stops) != 1 || !next.SkipWrite || !next.Wake.Equal(at(33)) || l.Counts(at(4)).Refused != 1 {
		t.Errorf("stops %v and then %v; write skipped: %t; next try at %s", brief.Stops, next.Stops, next.SkipWrite, next.Wake)
	}
	again := planSync(l, at(33))
	if store(l, again, at(33)); again.SkipWrite || again.Write.Annotation == "" || l.Counts(at(33)).Refused != 0 {
		t.Errorf("the next try has annotation %q; write skipped: %t", again.Write.Annotation, again.SkipWrite)
	}
}

// store commits a plan as the API server would take it.
func store(l *Ledger, plan *Plan, now time.Time) *LaunchPermit {
	stored := plan.Pod.DeepCopy()
	stored.ResourceVersion, stored.Status = stored.ResourceVersion+"0", *plan.Write.Status
	stored.Annotations = map[string]string{podstate.Annotation: plan.Write.Annotation}
	_, permit := l.Commit(plan, stored, now)
	return permit
}

// withContainer gives the pod one, and returns a version of its task in which that is pending.
func withContainer(l *Ledger) task.Snapshot {
	pod := l.PodByUID("uid").DeepCopy()
	pod.ResourceVersion, pod.Spec.Containers = "2", []corev1.Container{{Name: "main", Image: "app"}}
	l.PodChanged(pod, at(0))
	s := snapshot(1)
	s.Containers = []task.Container{{Name: "main", LastStatus: "PENDING"}}
	return s
}

func TestABriefStatusServesOnlyUntilTheNextChange(t *testing.T) {
	l := withOnePod()
	s := withContainer(l)
	l.Refused(planSync(l, at(1)), false, at(1))
	store(l, planSync(l, at(1)), at(1))
	if planSync(l, at(2)).Write != nil {
		t.Error("the whole status is tried again with nothing changed")
	}
	l.Offer(s, at(3), func(bool) {})
	if planSync(l, at(3)).Write.Annotation == "" {
		t.Error("the next change is brief too")
	}
}

func TestATaskThatCannotBeRecordedStillTimesOut(t *testing.T) {
	l := withOnePod()
	s := withContainer(l)
	store(l, planSync(l, at(1)), at(1))
	reconcile(l, at(2), []task.Snapshot{s})
	l.Refused(planSync(l, at(2)), false, at(2))
	l.Refused(planSync(l, at(2)), false, at(2))
	reconcile(l, at(3603), []task.Snapshot{s})
	if stops := planSync(l, at(3603)).Stops; len(stops) != 1 || stops[0].Cause != decide.StopStartTimeout {
		t.Errorf("stops: %v", stops)
	}
}

func TestAnotherSpellingOfAStrangersTaskIsGivenUp(t *testing.T) {
	l := withOnePod()
	e := l.entries["uid"]
	e.state = podstate.State{Seq: 1, Attempt: 1, Task: "1"}
	stranger := snapshot(1)
	stranger.StartedBy = "someone else"
	if reconcile(l, at(1), []task.Snapshot{stranger}); e.task("1") == nil || !e.task("1").Lost {
		t.Error("the pod waits for it")
	}
}

func TestADraftIsDroppedIfItsLaunchMovesOn(t *testing.T) {
	l := withOnePod()
	permit := store(l, planSync(l, at(1)), at(1))
	draft := l.BeginSync("uid", at(2))
	if !l.BeginSend(permit) {
		t.Fatal("the launch was not allowed")
	}
	if draft.Decide(); l.Accept(draft) != nil || planSync(l, at(2)) == nil {
		t.Error("want no plan from the draft that missed the RunTask, and one from the next")
	}
}

// changedAt is a version of the task whose latest timestamp is the given second.
func changedAt(version int64, second float64) []task.Snapshot {
	s := snapshot(version)
	s.PullStartedAt = at(second)
	return []task.Snapshot{s}
}

func expectPath(t *testing.T, l *Ledger, seconds float64, broken, hurried bool) {
	t.Helper()
	if gotBroken, gotHurried := l.EventPathFault(at(seconds)) != "", l.hurried(at(seconds)); gotBroken != broken || gotHurried != hurried {
		t.Errorf("at %v s: broken %v and hurried %v, want %v and %v", seconds, gotBroken, gotHurried, broken, hurried)
	}
}

func TestTwoChangesWithNoEventBreakThePathUntilOneComes(t *testing.T) {
	l := withOnePod()
	if drift := reconcile(l, at(60), changedAt(1, 50)).Drift; drift != 1 {
		t.Fatalf("drift is %d, want 1", drift)
	}
	expectPath(t, l, 74, false, false)
	expectPath(t, l, 75, false, true)
	reconcile(l, at(75), changedAt(2, 70))
	if l.ReconcileDue(at(77)) || !l.ReconcileDue(at(78)) {
		t.Error("hurried reconciles must be 3 s apart")
	}
	expectPath(t, l, 89, false, true)
	expectPath(t, l, 90, true, true)
	l.Offer(snapshot(1), at(91), func(bool) {})
	expectPath(t, l, 91, false, false)
}

func TestSuspicionOfThePathEndsOnAQuietNode(t *testing.T) {
	l := withOnePod()
	reconcile(l, at(60), changedAt(1, 50))
	expectPath(t, l, 179, false, true)
	expectPath(t, l, 180, false, false)

	reconcile(l, at(1000), changedAt(2, 990))
	expectPath(t, l, 1899, true, true)
	expectPath(t, l, 1900, false, false)
	// Still no event has come, so the next change needs no second.
	reconcile(l, at(5000), changedAt(3, 4990))
	expectPath(t, l, 5000, true, true)
}

func TestStaleReadsAfterAFailoverExpectNoEvent(t *testing.T) {
	l := withOnePod()
	for version := range int64(4) {
		found := changedAt(1+version, float64(version-10))
		found[0].CreatedAt = at(-60)
		reconcile(l, at(float64(3+version)), found)
	}
	expectPath(t, l, 60, false, false)
}

func TestAChangeIsDatedNoEarlierThanTheLookThatMissedIt(t *testing.T) {
	l := withOnePod()
	reconcile(l, at(10), changedAt(1, 8))
	reconcile(l, at(30), changedAt(1, 8))
	reconcile(l, at(33), changedAt(2, 8))
	reconcile(l, at(60), changedAt(3, 55))
	l.StopAnswered("uid", "task/1", &changedAt(4, 55)[0], at(70))
	event := changedAt(5, 55)[0]
	event.UpdatedAt = at(65)
	l.Offer(event, at(80), func(bool) {})
	report := intent.Report{Agent: &channel.Report{}, ChangedAt: at(81)}
	l.Reported("uid", report, at(82))
	report.Connected = true
	l.Reported("uid", report, at(83))

	var got []string
	for _, change := range l.entries["uid"].changes {
		got = append(got, fmt.Sprint(change.Source, " ", change.At.Sub(at(0))))
	}
	if want := []string{"reconcile 8s", "reconcile 30s", "reconcile 55s", "reply 1m10s", "event 1m5s", "agent 1m21s"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAHurriedReconcileKeepsToTenReadsASecond(t *testing.T) {
	l := withOnePod()
	l.QueueReachable(false, at(0))
	var arns []string
	for i := range 4950 {
		arns = append(arns, fmt.Sprint("task/", i))
	}
	s := l.BeginReconcile(at(20))
	s.Listed(arns)
	if batches := s.Batches(); len(batches) != 50 || len(batches[0]) != 100 {
		t.Fatalf("%d batches, the first of %d", len(batches), len(batches[0]))
	}
	s.End(at(21))
	if l.ReconcileDue(at(29.9)) || !l.ReconcileDue(at(30)) {
		t.Error("100 reads must be 10 s apart")
	}
}

func TestMissingIsBelievedOnlyOfAnOldTask(t *testing.T) {
	l := withOnePod()
	l.Offer(snapshot(1), at(1), func(bool) {})
	lost := func() bool { return l.entries["uid"].task("task/1").Lost }
	if reconcile(l, at(299), nil, "task/1"); lost() {
		t.Error("a young task was given up")
	}
	s := l.BeginReconcile(at(300))
	s.Failed(task.Problem{})
	s.Batches()
	s.Described(nil, []string{"task/1"}, at(300))
	if s.End(at(300)); lost() {
		t.Error("a task was given up after a partial list")
	}
	if reconcile(l, at(300), nil, "task/1"); !lost() {
		t.Error("an old, missing task was kept")
	}
}

func TestPace(t *testing.T) {
	refused := task.LaunchResult{Outcome: task.Refused, Problem: task.Problem{AccountWide: true}}
	pace := Pace{Max: 20}
	for _, step := range []struct {
		at     float64
		result task.LaunchResult
		want   float64
	}{
		{0, task.LaunchResult{Outcome: task.Rejected}, 20},
		{1, refused, 10},
		{1.1, refused, 10},
		{2, refused, 5},
		{3, refused, 2.5},
		{4, refused, 2},
		{5, task.LaunchResult{Outcome: task.Launched}, 2.5},
		{65, task.LaunchResult{Outcome: task.Rejected}, 20},
	} {
		if pace.Record(step.result, at(step.at)); pace.Rate(at(step.at)) != step.want {
			t.Errorf("at %v s the rate is %v, want %v", step.at, pace.Rate(at(step.at)), step.want)
		}
	}
}

func TestALeaderThatInheritsTasksHurriesAtFirst(t *testing.T) {
	l := New(withOnePod().cfg)
	s := snapshot(1)
	s.DesiredStatus = task.StatusStopped
	l.Offer(s, at(0), func(bool) {})
	reconcile(l, at(0), nil)
	if !l.ReconcileDue(at(3)) || l.ReconcileDue(at(25)) || withOnePod().ReconcileDue(at(3)) {
		t.Error("want a reconcile at 3 s, none at 25 s, and none for a node with no tasks")
	}
}

func TestAGonePodKeepsItsLinkUntilItsTaskStops(t *testing.T) {
	l := withOnePod()
	s := withContainer(l)
	s.IPv4, s.Containers = "10.0.0.1", append(s.Containers, task.Container{Name: task.AgentContainer, LastStatus: task.StatusRunning})
	reconcile(l, at(1), []task.Snapshot{s})
	store(l, planSync(l, at(1)), at(1))
	l.PodGone("uid", at(2))
	if link := planSync(l, at(3)).Link; link == nil || link.Pod.DeletionTimestamp == nil || !link.KillAt.Equal(at(2)) || link.Released || link.Recorded == 0 {
		t.Errorf("the link is %+v", link)
	}
	s.Version, s.LastStatus = 2, task.StatusStopped
	if reconcile(l, at(4), []task.Snapshot{s}); planSync(l, at(4)).Link != nil {
		t.Error("the link outlasts the task")
	}
}

func TestOnlyAReconcileThatNothingWaitsForIsRoutine(t *testing.T) {
	if New(Config{}).BeginReconcile(at(0)).Routine {
		t.Error("the first is routine")
	}
	l := withOnePod()
	if !reconcile(l, at(60), nil).Routine {
		t.Error("a periodic one is not routine")
	}
	l.QueueReachable(false, at(61))
	if reconcile(l, at(120), nil).Routine {
		t.Error("one that stands in for events is routine")
	}
}

func TestAnEditCutsShortOnlyTheWaitForAConfiguration(t *testing.T) {
	for _, c := range []struct {
		reason, annotation string
		want               bool
	}{
		{task.ReasonConfigError, "path", true},
		{task.ReasonConfigError, podstate.Annotation, false},
		{task.ReasonErrImagePull, "path", false},
	} {
		l := withOnePod()
		l.entries["uid"].state.Reason = c.reason
		pod := l.PodByUID("uid").DeepCopy()
		pod.ResourceVersion, pod.Annotations = "2", map[string]string{c.annotation: "new"}
		if l.PodChanged(pod, at(1)); l.entries["uid"].launch.retryNow != c.want {
			t.Errorf("%+v: got the opposite", c)
		}
	}
}

func TestOnlyAChangeOfImageIsTimed(t *testing.T) {
	l := withOnePod()
	edit := func(second int, change func(*corev1.Pod), want float64) {
		t.Helper()
		pod := l.PodByUID("uid").DeepCopy()
		pod.ResourceVersion = fmt.Sprint(second)
		change(pod)
		l.PodChanged(pod, at(float64(second)))
		if got := l.entries["uid"].imageEditedAt; !got.Equal(at(want)) {
			t.Errorf("after second %d: got %v, want %v", second, got, at(want))
		}
	}
	edit(2, func(p *corev1.Pod) {
		p.Spec.InitContainers, p.Spec.Containers = []corev1.Container{{Image: "side:1"}}, []corev1.Container{{Image: "app:1"}}
	}, 2)
	edit(3, func(p *corev1.Pod) { p.Spec.Containers[0].Image = "app:2" }, 3)
	edit(4, func(p *corev1.Pod) { p.Spec.InitContainers[0].Image = "side:2" }, 4)
	edit(5, func(p *corev1.Pod) { p.Generation, p.Spec.ActiveDeadlineSeconds = 2, new(int64(60)) }, 4)
}
