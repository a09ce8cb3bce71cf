package decide_test

import (
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
	"github.com/fargate-kubelet/fargate-kubelet/syncer/internal/decide"
)

func appearsWrapped(w *world) {
	appears(w)
	t := w.nextVersion()
	t.Containers = append(t.Containers, task.Container{Name: task.AgentContainer, LastStatus: task.StatusRunning})
}

func agentPending(w *world) { w.nextVersion().Container(task.AgentContainer).LastStatus = pending }

func heard(report intent.Report) change {
	return func(w *world) {
		report.ARN = w.Tasks[len(w.Tasks)-1].ARN
		w.Report = &report
	}
}

func agentSays(containers ...channel.ContainerReport) change {
	return heard(intent.Report{Connected: true, Agent: &channel.Report{HasPod: len(containers) > 0, Containers: containers}})
}

func up(name string, ready bool) channel.ContainerReport {
	return channel.ContainerReport{Name: name, StartedAt: at(11), Started: true, Ready: ready}
}

var unreachable = heard(intent.Report{Problem: task.Problem{Reason: task.ReasonLauncherUnreachable, Message: "no answer"}})

func nodeRestarts(w *world) { w.Report = nil }

func deletedWithGrace(seconds int) change {
	return func(w *world) { w.Pod.DeletionTimestamp = new(metav1.NewTime(at(w.Now.Second() + seconds))) }
}

// whenLaunched prefixes the steps of a wrapped pod whose containers are ready from 11 s.
func whenLaunched(names []string, steps ...step) []step {
	var reports []channel.ContainerReport
	for _, name := range names {
		reports = append(reports, up(name, true))
	}
	return slices.Concat([]step{{second: 0}, {10, on(appearsWrapped, runs(names...), agentSays()), ""}, {11, on(agentSays(reports...)), ""}}, steps)
}

func TestWrappedPods(t *testing.T) {
	app, crashed := []string{"app"}, &channel.Exit{Code: 3, StartedAt: at(11), FinishedAt: at(20)}
	tell(t, []story{
		{"a launcher that runs is not yet a container that does", always, "app", []step{
			{second: 0},
			{5, on(appearsWrapped, agentSays()), "Pending; app ContainerCreating; link"},
			{10, on(runs("app")), "Pending; app ContainerCreating; release"},
			{11, on(agentSays(up("app", false))), "Running; app running; release"},
			{12, on(agentSays(up("app", true))), "Running Ready; app running; release"},
			{13, on(agentSays(up("app", false))), "Running; app running; release"},
		}},
		{"a lost channel changes nothing", always, "app", whenLaunched(app,
			step{20, on(nodeRestarts), "Running Ready; app running; release"},
			step{900, on(unreachable, reread), "Running Ready; app running; release"},
		)},
		{"an agent never reached has run nothing, so the pod is launched again", never, "app", []step{
			{second: 0},
			{10, on(appearsWrapped, runs("app"), unreachable), "Pending/LauncherUnreachable; app LauncherUnreachable; link"},
			{610, on(reread), "Pending/LauncherUnreachable; app LauncherUnreachable; stop t1 StartTimeout; link"},
			{611, on(agentSays()), "Pending; app ContainerCreating; stop t1 StartTimeout; link"},
			{612, on(stopOrdered(decide.StopStartTimeout), exits("app", 143), stopped), "Pending/TaskStartTimeout; app TaskStartTimeout"},
			{620, nil, "Pending/TaskStartTimeout; app TaskStartTimeout; launch 2"},
		}},
		{"once released it may have run, and is neither stopped nor repeated", never, "app", []step{
			{second: 0},
			{10, on(appearsWrapped, runs("app"), agentSays()), "Pending; app ContainerCreating; release"},
			{700, on(unreachable, reread), "Pending/LauncherUnreachable; app LauncherUnreachable; release"},
			{710, on(exits("app", 0)), "Succeeded; app Completed(0); stop t1 PodEnded"},
		}},
		{"a release with no sign of a launcher does not outlast the start timeout", never, "app", []step{
			{second: 0},
			{10, on(appearsWrapped, agentPending), ""},
			{11, on(func(w *world) { w.State = w.State.Release() }, heard(intent.Report{})), "Pending; app ContainerCreating; release"},
			{610, on(reread), "Pending; app ContainerCreating; stop t1 StartTimeout; release"},
		}},
		{"a launcher that was heard is such a sign, whatever ECS shows", never, "app", []step{
			{second: 0},
			{10, on(appearsWrapped, agentPending, present("app")), "Pending; app ContainerCreating; release"},
			{610, on(func(w *world) { w.Report.Connected = false }, reread), "Pending; app ContainerCreating; release"},
		}},
		{"one image that cannot be pulled starts none", never, "a b", []step{
			{second: 0},
			{10, on(appearsWrapped, runs("a"), agentSays()), "Pending; a ContainerCreating; b ContainerCreating; link"},
			{11, on(because("b", "CannotPullContainerError: gone"), func(w *world) { w.nextVersion().Container("b").LastStatus = task.StatusStopped }),
				"Pending; a ContainerCreating; b ContainerCreating; stop t1 ContainerFailedToStart; link"},
			{12, on(stopOrdered(decide.StopStartFailed), exits("a", 143), stopped), "Pending/ErrImagePull; a ErrImagePull; b ErrImagePull"},
		}},
		{"one exit leaves the others running", never, "a b", whenLaunched([]string{"a", "b"},
			step{20, on(exits("a", 1)), "Running; a Error(1); b running; release"},
			step{30, on(exits("b", 0), stopped), "Failed; a Error(1); b Completed(0)"},
		)},
		{"only the failed container runs again", onFailure, "a b", whenLaunched([]string{"a", "b"},
			step{30, on(exits("a", 1), exits("b", 0), stopped), "Running; a ContainerCreating last=Error(1); b Completed(0); launch 2 without b"},
		)},
		{"a clean exit that the agent's crash caused is no success", never, "app", whenLaunched(app,
			step{20, on(exits(task.AgentContainer, 2), exits("app", 0), stopped), "Failed/Terminated; app Completed(0)"},
		)},
		{"a sidecar restarts in place, and its exit is not the pod's", never, "side app", whenLaunched([]string{"side", "app"},
			step{20, on(agentSays(channel.ContainerReport{Name: "side", Reason: "CrashLoopBackOff", LastExit: crashed}, up("app", true))),
				"Running; side CrashLoopBackOff last=Error(3); app running; release"},
			step{30, on(agentSays(channel.ContainerReport{Name: "side", StartedAt: at(30), Started: true, Ready: true, Restarts: 2, LastExit: crashed}, up("app", true))),
				"Running Ready; side running last=Error(3) restarts=2; app running; release"},
			step{40, on(exits("app", 0)), "Running; side running last=Error(3) restarts=2; app Completed(0); release"},
			step{41, on(exits("side", 143), stopped), "Succeeded; side Error(143) last=Error(3) restarts=2; app Completed(0)"},
		)},
		{"a grace period within ECS's limit stops the task at once", always, "app", whenLaunched(app,
			step{20, on(deletedWithGrace(120)), "Running Ready; app running; stop t1 PodDeleted; release"},
		)},
		{"a longer one is the launcher's until ECS can cover the rest", always, "app", whenLaunched(app,
			step{20, on(deletedWithGrace(300)), "Running Ready; app running; drain"},
			step{199, nil, "Running Ready; app running; drain"},
			step{200, nil, "Running Ready; app running; stop t1 PodDeleted; release"},
		)},
	})
}

func TestTheLauncherAddsToAnExitAndNeverChangesItsCode(t *testing.T) {
	for code, want := range map[int32]string{42: "input rejected", 7: ""} {
		w := newWorld(t, never, "app")
		for _, s := range whenLaunched([]string{"app"}) {
			w.sync(s.second, s.changes...)
		}
		report := up("app", false)
		report.Exit = &channel.Exit{Code: 42, Message: "input rejected", StartedAt: at(11), FinishedAt: at(15)}
		equal(t, "before ECS tells", w.summary(w.sync(15, agentSays(report))), "Running; app running; release")
		w.sync(40, exits("app", code), stopped)
		exit := w.Pod.Status.ContainerStatuses[0].State.Terminated
		equal(t, "exit", []any{exit.ExitCode, exit.Message, exit.StartedAt.Unix()}, []any{code, want, at(11).Unix()})
	}
}

func TestANewLeaderWaitsBrieflyForTheAgentsReportOfAnExit(t *testing.T) {
	exitHeard := func(w *world) {
		exits("app", 0)(w)
		w.nextVersion().HeardAt = w.Now
	}
	failover := func(then step) []step {
		return whenLaunched([]string{"app"}, step{20, on(nodeRestarts, exitHeard), "Running Ready; app running; release"}, then)
	}
	const unheard = "Succeeded; app Completed(0); stop t1 PodEnded"
	tell(t, []story{
		{"an agent that stays silent", never, "app", failover(step{30, nil, unheard})},
		{"an agent that cannot be reached", never, "app", failover(step{25, on(unreachable), unheard})},
		{"an agent that has gone", never, "app", failover(step{21, on(exits(task.AgentContainer, 0)), unheard})},
	})

	report := up("app", false)
	report.Exit = &channel.Exit{Message: "result", StartedAt: at(11), FinishedAt: at(15)}
	exited := heard(intent.Report{Connected: true, Agent: &channel.Report{Seq: 7, HasPod: true, Containers: []channel.ContainerReport{report}}})
	w := after(t, never, whenLaunched([]string{"app"}))
	equal(t, "recorded before ECS tells", w.sync(15, exited).Link.Recorded, 0)
	waiting := w.sync(20, nodeRestarts, exitHeard)
	equal(t, "while it waits", []any{waiting.Partial, waiting.Wake}, []any{true, at(30)})
	link := w.sync(21, exited).Link
	equal(t, "once heard", []any{w.Pod.Status.ContainerStatuses[0].State.Terminated.Message, link.Recorded, link.Released}, []any{"result", int64(7), false})
	equal(t, "link once the task has stopped", w.sync(22, stopped).Link, nil)
}

func TestAChannelIsLostOnlyWhileAContainerRuns(t *testing.T) {
	exited := up("app", false)
	exited.Exit = &channel.Exit{}
	for name, c := range map[string]struct {
		changes          []change
		unheard, noticed bool
	}{
		"connected":             {},
		"not yet dialled":       {on(nodeRestarts), true, false},
		"unreachable":           {on(unreachable), true, true},
		"the task is stopping":  {changes: on(unreachable, outsideStop)},
		"the agent's work done": {changes: on(agentSays(exited), func(w *world) { w.Report.Connected = false })},
	} {
		d := after(t, never, whenLaunched([]string{"app"})).sync(20, c.changes...)
		equal(t, name, []bool{d.Unheard, len(d.Notices) > 0}, []bool{c.unheard, c.noticed})
	}
}
