package decide_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/podstate"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
	"github.com/fargate-kubelet/fargate-kubelet/syncer/internal/decide"
)

var (
	backingOff = []step{{second: 0}, {1, on(answered(task.Refused, task.ReasonNoCapacity)), ""}}
	starting   = []step{{second: 0}, {5, on(appears), ""}}
	running    = whenRunning("app")
	succeeded  = whenRunning("app", step{20, on(exits("app", 0), stopped), ""})
)

func after(t *testing.T, policy corev1.RestartPolicy, steps []step) *world {
	w := newWorld(t, policy, "app")
	for _, s := range steps {
		w.sync(s.second, s.changes...)
	}
	return w
}

func (w *world) verify(second int) (podstate.State, bool) {
	w.Now = at(second)
	return decide.Verify(w.Input)
}

func TestAnHonestAnnotationOpensWhole(t *testing.T) {
	unlisted := after(t, always, append(running, step{20, on(exits("app", 1)), ""}))
	unlisted.Tasks = nil
	for name, w := range map[string]*world{
		"its task is in no list": unlisted,
		"launching":              after(t, never, []step{{second: 0}}),
		"backing off":            after(t, never, backingOff),
		"starting":               after(t, never, starting),
		"running":                after(t, never, running),
		"new image":              after(t, always, append(running, step{15, on(newImage), ""})),
		"succeeded":              after(t, never, succeeded),
		"crashing": after(t, always, append(running, step{20, on(exits("app", 1), stopped), ""},
			step{21, on(appears, runs("app")), ""}, step{22, on(exits("app", 1), stopped), ""})),
	} {
		got, agrees := w.verify(25)
		equal(t, name, []any{got, agrees}, []any{w.State, true})
	}
}

func TestAForgedAnnotationIsContradictedOrMadeHarmless(t *testing.T) {
	const dropped = "dropped"
	type state = podstate.State
	for _, c := range []struct {
		name  string
		steps []step
		forge func(*state)
		want  string
	}{
		{"a final phase", running, func(s *state) { s.Final = corev1.PodSucceeded }, dropped},
		{"another final phase", succeeded, func(s *state) { s.Final = corev1.PodFailed }, dropped},
		{"an ended task", running, func(s *state) { s.Ended = true }, dropped},
		{"a launch that is open and has a task", running, func(s *state) { s.Open = true }, dropped},
		{"a later attempt", starting, func(s *state) { s.Attempt++ }, dropped},
		{"another task", starting, func(s *state) { s.Task = "other" }, dropped},
		{"a version to wait for", running, func(s *state) { s.TaskVersion += 10 }, dropped},
		{"a count about to overflow", backingOff, func(s *state) { s.Attempt = 1<<31 - 2 }, dropped},
		{"other images", running, func(s *state) { s.Images = "other" }, "Running Ready; app running"},
		{"a start long ago", starting, func(s *state) { s.Since = at(-3600) }, "Pending; app ContainerCreating"},
		{"a task that never was", backingOff, func(s *state) { *s = state{UID: s.UID, Seq: 9, Attempt: 1, Task: "gone", Since: at(-7200)} },
			"Pending; app ContainerCreating; launch 1"},
		{"a reason of its own", backingOff, func(s *state) { s.Reason = "MadeUp" }, "Pending; app ContainerCreating; launch 2"},
		{"a wait without end", backingOff, func(s *state) { s.NextTry = s.NextTry.Add(time.Hour) }, "Pending; app ContainerCreating; launch 2"},
	} {
		w := after(t, never, c.steps)
		c.forge(&w.State)
		got := dropped
		if verified, agrees := w.verify(25); agrees {
			w.State = verified
			got = w.summary(w.sync(25, func(w *world) {
				for _, t := range w.Tasks {
					t.ReadAt = w.Now
				}
			}))
		}
		equal(t, c.name, got, c.want)
	}
}

func TestALateEventDoesNotRefuteAnAnnotation(t *testing.T) {
	for _, c := range []struct {
		name            string
		readAt          time.Time
		lost            bool
		agrees, refutes bool
	}{
		{name: "ECS has not been asked"},
		{name: "ECS has forgotten the task", lost: true, agrees: true},
		{name: "ECS shows the old version too", readAt: at(20), refutes: true},
	} {
		w := after(t, never, running)
		w.Pod.Status = corev1.PodStatus{Phase: corev1.PodPending}
		late := w.Tasks[0]
		late.Version, late.ReadAt, late.Lost = w.State.TaskVersion-1, c.readAt, c.lost
		_, agrees := w.verify(7200)
		equal(t, c.name, []bool{agrees, !agrees && decide.CanRefute(w.Input)}, []bool{c.agrees, c.refutes})
	}
}
