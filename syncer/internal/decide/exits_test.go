package decide_test

import (
	"testing"

	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/syncer/internal/decide"
)

// cutOff is a container that exited at 20 s, when a stop from outside may have begun.
func cutOff(name string, code int32) channel.ContainerReport {
	return channel.ContainerReport{Name: name, StartedAt: at(11), Exit: &channel.Exit{Code: code, StartedAt: at(11), FinishedAt: at(20)}}
}

// finished is a container that exited at 20 s, of its own accord.
func finished(name string, code int32) channel.ContainerReport {
	c := cutOff(name, code)
	c.Exit.Conclusive = true
	return c
}

func presentAgentSays(containers ...channel.ContainerReport) change {
	return heard(intent.Report{Connected: true, Agent: &channel.Report{Revision: channel.Revision, HasPod: true, Containers: containers}})
}

func hangsUp(w *world) { w.Report = &intent.Report{ARN: w.Report.ARN, Agent: w.Report.Agent} }

func TestTheAgentsWordComesFirst(t *testing.T) {
	says, app, two := presentAgentSays, []string{"app"}, []string{"a", "b"}
	oom := because("app", "OutOfMemoryError: Container killed due to memory usage")
	succeeds := step{20, on(says(finished("app", 0))), "Succeeded; app Completed(0); link"}
	const done = "Succeeded; app Completed(0)"
	tell(t, []story{
		{"the task of a finished pod ends unasked", never, "app", whenLaunched(app, succeeds,
			step{21, on(hangsUp), done}, step{45, on(exits("app", 0)), done}, step{46, on(nodeRestarts, stopped), done}, step{900, nil, done},
		)},
		{"and is stopped if it does not", onFailure, "app", whenLaunched(app, succeeds,
			step{79, on(nodeRestarts), done}, step{80, nil, done + "; stop t1 PodEnded"},
		)},
		{"a later Spot cause changes nothing", never, "app", whenLaunched(app, succeeds,
			step{30, on(nodeRestarts, spotWarning, exits("app", 0), stopped), done},
		)},
		{"nor does an earlier one that had not reached the task", never, "app", whenLaunched(app, step{19, on(spotWarning), ""}, succeeds)},
		{"nor does an earlier one that had not reached the task", onFailure, "app", whenLaunched(app, step{19, on(spotWarning), ""}, succeeds)},
		{"work that was cut short waits for the cause", never, "app", whenLaunched(app,
			step{20, on(says(cutOff("app", 0))), "Running; app running; release"},
			step{25, on(spotWarning), "Failed/Terminated DisruptionTarget; app Completed(0)"},
		)},
		{"and is done again", onFailure, "app", whenLaunched(app,
			step{20, on(says(cutOff("app", 0))), "Running; app running; release"},
			step{25, on(spotWarning), "Running; app ContainerCreating last=Completed(0); release"},
			step{45, on(nodeRestarts, exits("app", 0), stopped), "Running; app ContainerCreating last=Completed(0); launch 2"},
		)},
		{"a signal that was not ECS's only delays a success", never, "app", whenLaunched(app,
			step{20, on(says(cutOff("app", 0))), "Running; app running; release"}, step{45, on(exits("app", 0), stopped), done},
		)},
		{"the first launcher's exits wait for ECS's", never, "app", whenLaunched(app,
			step{20, on(agentSays(cutOff("app", 0)), spotWarning), "Running; app running; release"},
		)},
		{"a deleted pod ends at once, and stays until its task has stopped", always, "app", whenLaunched(app,
			step{19, on(deletedWithGrace(30), stopOrdered(decide.StopPodDeleted)), "Running Ready; app running; release"},
			step{20, on(says(cutOff("app", 0))), done},
			step{45, on(exits("app", 0), stopped), done + "; delete"},
		)},
		{"a drained task needs no StopTask", always, "app", whenLaunched(app,
			step{19, on(deletedWithGrace(600)), "Running Ready; app running; drain"},
			step{20, on(says(finished("app", 0))), done + "; link"},
			step{45, on(exits("app", 0), stopped), done + "; delete"},
		)},
		{"a replacement waits until the task has stopped", always, "app", whenLaunched(app,
			step{20, on(says(finished("app", 1))), "Running; app Error(1); release"},
			step{25, on(nodeRestarts), "Running; app Error(1); release"},
			step{45, on(exits("app", 1), stopped), "Running; app ContainerCreating last=Error(1); launch 2"},
		)},
		{"a new leader keeps an exit that ECS has yet to show", never, "a b", whenLaunched(two,
			step{20, on(says(finished("a", 1), up("b", true))), "Running; a Error(1); b running; release"},
			step{21, on(nodeRestarts), "Running; a Error(1); b running; release"},
			step{22, on(says(finished("a", 1), finished("b", 0))), "Failed; a Error(1); b Completed(0); link"},
		)},
		{"another writer's exit ends no pod, and gives way to the agent", never, "app", whenLaunched(app,
			step{20, on(nodeRestarts, func(w *world) { w.Pod.Status.ContainerStatuses[0].State = saidCompleted }), "Running; app Completed(0); release"},
			step{21, on(says(up("app", true))), "Running Ready; app running; release"},
		)},
		{"ECS's label explains a failure later", never, "app", whenLaunched(app,
			step{20, on(says(finished("app", 1))), "Failed; app Error(1); link"},
			step{45, on(exits("app", 1), oom, stopped), "Failed; app OOMKilled(1)"},
		)},
		{"as it does at once", never, "app", whenLaunched(app,
			step{45, on(says(finished("app", 1)), exits("app", 1), oom, stopped), "Failed; app OOMKilled(1)"},
		)},
		{"it undoes no success later", never, "app", whenLaunched(app, succeeds, step{45, on(exits("app", 0), oom, stopped), done})},
		{"nor at once", never, "app", whenLaunched(app, step{45, on(says(finished("app", 0)), exits("app", 0), oom, stopped), done})},
	})
}

func TestAPodThatEndedBeforeECSSawItStartGetsItsDigest(t *testing.T) {
	w := after(t, never, whenLaunched([]string{"app"}, step{20, on(presentAgentSays(finished("app", 0))), ""}, step{21, on(digest), ""}))
	equal(t, "the image", w.Pod.Status.ContainerStatuses[0].ImageID, "app@sha256:abc")
}

func TestATasksClockCannotKeepItBilled(t *testing.T) {
	report := finished("app", 0)
	report.Exit.FinishedAt = at(3000)
	w := after(t, never, whenLaunched([]string{"app"}))
	equal(t, "summary", w.summary(w.sync(20, presentAgentSays(report))), "Succeeded; app Completed(0); stop t1 PodEnded; link")
}
