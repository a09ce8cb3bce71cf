package decide_test

import (
	"testing"

	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/fargate-kubelet/fargate-kubelet/internal/podstate"
	"github.com/fargate-kubelet/fargate-kubelet/syncer/internal/decide"
)

func namesItsPod(w *world) {
	t := w.nextVersion()
	t.Group = t.Owner.Group()
}

func noAddress(w *world) { w.nextVersion().IPv4 = "" }
func address(w *world)   { w.nextVersion().IPv4 = "10.0.0.1" }
func digest(w *world)    { w.nextVersion().Container("app").ImageDigest = "sha256:abc" }

// writesAt returns the seconds of the steps that change the status or the state.
func (w *world) writesAt(steps ...step) (seconds []int) {
	for _, s := range steps {
		status, state := w.Pod.Status.DeepCopy(), w.State
		w.sync(s.second, s.changes...)
		if state.TaskVersion = w.State.TaskVersion; state != w.State || !equality.Semantic.DeepEqual(status, &w.Pod.Status) {
			seconds = append(seconds, s.second)
		}
	}
	return seconds
}

func TestAWrappedPodsLifeTakesFiveWrites(t *testing.T) {
	starts := []step{
		{second: 0},
		{1, on(appearsWrapped, namesItsPod, noAddress), ""},
		{5, on(address), ""},
		{9, on(agentSays()), ""},
		{10, on(present("app")), ""},
		{11, on(presentAgentSays(up("app", false))), ""},
		{12, on(runs("app"), digest), ""},
		{15, on(presentAgentSays(up("app", true))), ""},
	}
	w := newWorld(t, always, "app")
	equal(t, "a server's start", w.writesAt(starts...), []int{0, 10, 11, 15})
	equal(t, "its address and image", []string{w.Pod.Status.PodIP, w.Pod.Status.ContainerStatuses[0].ImageID}, []string{"10.0.0.1", "app@sha256:abc"})
	equal(t, "its deletion", w.writesAt(
		step{18, on(deletedWithGrace(30), func(w *world) { w.Pod.Generation++ }), ""},
		step{19, on(stopOrdered(decide.StopPodDeleted)), ""},
		step{20, on(presentAgentSays(finished("app", 0))), ""},
		step{45, on(exits("app", 0)), ""},
		step{60, on(stopped), ""},
	), []int{20})
	equal(t, "its last generation", w.Pod.Status.ObservedGeneration, 2)

	equal(t, "a Job's pod", newWorld(t, never, "app").writesAt(append(starts,
		step{20, on(presentAgentSays(finished("app", 0))), ""}, step{45, on(exits("app", 0)), ""}, step{60, on(stopped), ""},
	)...), []int{0, 10, 11, 15, 20})
}

func TestWhatIsNotPostponed(t *testing.T) {
	for name, s := range map[string]step{
		"a task whose group names no pod": {1, on(func(w *world) { w.nextVersion().Group = "other" }), ""},
		"a problem":                       {1, on(unreachable), ""},
		"a stop":                          {1, on(spotWarning), ""},
		"a deletion":                      {1, on(deleted), ""},
		"an edit":                         {1, on(func(w *world) { w.Pod.Generation++ }), ""},
		"a slow start":                    {second: 120},
	} {
		w := newWorld(t, never, "app")
		w.sync(0)
		equal(t, "the wake", w.sync(0, appearsWrapped, namesItsPod).Wake, at(120))
		w.sync(s.second, s.changes...)
		equal(t, name, []any{w.State.Stage(), w.Pod.Status.PodIP}, []any{podstate.Launched, "10.0.0.1"})
	}
}

func TestAPostponedRecordLeavesTheStartTimeoutAsItIs(t *testing.T) {
	tell(t, []story{{"an agent that never answers", never, "app", []step{
		{second: 0},
		{5, on(appearsWrapped, namesItsPod), ""},
		{120, nil, ""},
		{604, on(reread), "Pending; app ContainerCreating; link"},
		{605, on(reread), "Pending; app ContainerCreating; stop t1 StartTimeout; link"},
	}}})
}

func TestADigestDoesNotWaitForEverForReadiness(t *testing.T) {
	w := after(t, always, whenLaunched([]string{"app"}, step{12, on(agentSays(up("app", false))), ""}))
	equal(t, "writes", w.writesAt(step{13, on(digest), ""}, step{second: 130}, step{second: 131}), []int{131})
}
