package decide_test

import (
	"testing"

	"github.com/fargate-kubelet/fargate-kubelet/syncer/internal/decide"
)

func TestPhaseFollowsExits(t *testing.T) {
	ends := func(want string, changes ...change) []step {
		return whenRunning("app", step{20, append(changes, stopped), want})
	}
	tell(t, []story{
		{"start", always, "app", []step{
			{0, nil, "Pending; app ContainerCreating; launch 1"},
			{1, on(appears), "Pending; app ContainerCreating"},
			{10, on(runs("app")), "Running Ready; app running"},
			{9000, nil, "Running Ready; app running"},
		}},
		{"exit 0", always, "app", ends("Running; app ContainerCreating last=Completed(0); launch 2", exits("app", 0))},
		{"exit 0", onFailure, "app", ends("Succeeded; app Completed(0)", exits("app", 0))},
		{"exit 0", never, "app", ends("Succeeded; app Completed(0)", exits("app", 0))},
		{"exit 3", always, "app", ends("Running; app ContainerCreating last=Error(3); launch 2", exits("app", 3))},
		{"exit 3", onFailure, "app", ends("Running; app ContainerCreating last=Error(3); launch 2", exits("app", 3))},
		{"exit 3", never, "app", ends("Failed; app Error(3)", exits("app", 3))},
		{"out of memory with exit 0", never, "app", ends("Failed; app OOMKilled(137)", exits("app", 0), because("app", "OutOfMemoryError: killed"))},
		{"no exit code", never, "app", ends("Failed; app ContainerStatusUnknown(137)")},
		{"no exit code", onFailure, "app", ends("Running; app ContainerCreating last=ContainerStatusUnknown(137); launch 2")},
		{"only the last event arrives", never, "app", []step{
			{0, nil, ""},
			{20, on(appears, runs("app"), exits("app", 0), stopped), "Succeeded; app Completed(0)"},
			{90000, nil, "Succeeded; app Completed(0)"},
		}},
		{"cannot execute", never, "app", []step{
			{0, nil, ""},
			{20, on(appears, because("app", "CannotStartContainerError: no such file"), failedStart, stopped), "Failed; app StartError(128)"},
		}},
		{"cannot execute", always, "app", []step{
			{0, nil, ""},
			{20, on(appears, because("app", "CannotStartContainerError: no such file"), failedStart, stopped), "Running; app ContainerCreating last=StartError(128); launch 2"},
		}},
		{"not terminal while a container runs", never, "a b", whenRunning("a b",
			step{20, on(exits("a", 1)), "Running; a Error(1); b running"},
			step{21, on(exits("b", 0), stopped), "Failed; a Error(1); b Completed(0)"},
		)},
		{"pending while a container waits", always, "a b", whenRunning("a", step{11, nil, "Pending; a running; b ContainerCreating"})},
		{"no new task until the old one is gone", always, "app", whenRunning("app",
			step{20, on(exits("app", 1)), "Running; app Error(1)"},
			step{30, on(stopped), "Running; app ContainerCreating last=Error(1); launch 2"},
			step{40, on(appears, runs("app")), "Running Ready; app running last=Error(1) restarts=1"},
			step{50, on(exits("app", 2), stopped), "Running; app CrashLoopBackOff last=Error(2) restarts=1"},
			step{59, on(retryNow), "Running; app CrashLoopBackOff last=Error(2) restarts=1"},
			step{60, nil, "Running; app ContainerCreating last=Error(2) restarts=1; launch 3"},
			step{70, on(appears, runs("app")), "Running Ready; app running last=Error(2) restarts=2"},
		)},
		{"finished work is not repeated", onFailure, "a b", whenRunning("a b",
			step{20, on(exits("a", 0), exits("b", 143), stopped), "Running; a Completed(0); b ContainerCreating last=Error(143); launch 2 without a"},
			step{30, on(appears, runs("b"), exits("b", 0), stopped), "Succeeded; a Completed(0); b Completed(0) last=Error(143) restarts=1"},
		)},
		{"work cut short by a failed start is repeated", onFailure, "a b", whenRunning("a",
			step{20, on(failedPull, exits("a", 0), stopped), "Pending/ErrImagePull; a ErrImagePull last=Completed(0); b ErrImagePull"},
			step{30, nil, "Pending/ErrImagePull; a ErrImagePull last=Completed(0); b ErrImagePull; launch 2"},
		)},
	})
}

func TestInitContainersAndSidecars(t *testing.T) {
	initFails := func(want string) []step {
		return whenRunning("init", step{20, on(exits("init", 1), failedStart, stopped), want})
	}
	tell(t, []story{
		{"in order", always, "init1 init2 app", []step{
			{0, nil, "Pending; init1 PodInitializing; init2 PodInitializing; app PodInitializing; launch 1"},
			{5, on(appears, runs("init1")), "Pending; init1 running; init2 PodInitializing; app PodInitializing"},
			{6, on(exits("init1", 0), runs("init2")), "Pending; init1 Completed(0); init2 running; app PodInitializing"},
			{7, on(exits("init2", 0), runs("app")), "Running Ready; init1 Completed(0); init2 Completed(0); app running"},
		}},
		{"failure", never, "init app", initFails("Failed; init Error(1); app PodInitializing")},
		{"failure", onFailure, "init app", initFails("Pending; init PodInitializing last=Error(1); app PodInitializing; launch 2")},
		{"failure in a task that hangs", always, "init app", whenRunning("init",
			step{20, on(exits("init", 1)), "Pending; init Error(1); app PodInitializing; stop t1 InitContainerFailed"},
			step{21, on(stopOrdered(decide.StopInitFailed), stopped), "Pending; init PodInitializing last=Error(1); app PodInitializing; launch 2"},
			step{30, on(appears, runs("init"), exits("init", 1), failedStart, stopped), "Pending; init CrashLoopBackOff last=Error(1) restarts=1; app PodInitializing"},
		)},
		{"failure beside a sidecar", never, "side init app", whenRunning("side init",
			step{20, on(exits("init", 1)), "Pending; side running; init Error(1); app PodInitializing; stop t1 InitContainerFailed"},
			step{21, on(stopOrdered(decide.StopInitFailed), exits("side", 0), stopped), "Failed; side Completed(0); init Error(1); app PodInitializing"},
		)},
		{"a passed one keeps its status", onFailure, "init app", whenRunning("init",
			step{11, on(exits("init", 0), runs("app"), exits("app", 1), stopped), ""},
			step{20, on(appears, runs("init")), "Running; init Completed(0); app PodInitializing last=Error(1)"},
			step{21, on(exits("init", 5), failedStart, stopped), "Running; init Completed(0); app CrashLoopBackOff last=Error(1)"},
		)},
		{"one that ran is not run again", never, "init app", whenRunning("init",
			step{20, on(exits("init", 0), failedPull, stopped), "Failed; init Completed(0); app ContainerStatusUnknown(137)"},
		)},
		{"a sidecar's exit code does not count", never, "side app", whenRunning("side app",
			step{20, on(exits("app", 0), stopping("EssentialContainerExited", "")), "Running; side running; app Completed(0)"},
			step{21, on(exits("side", 143)), "Succeeded; side Error(143); app Completed(0)"},
		)},
	})
}

func TestDeletion(t *testing.T) {
	graceful := func(code int32, want string) []step {
		return whenRunning("app",
			step{20, on(deleted), "Running Ready; app running; stop t1 PodDeleted"},
			step{21, on(stopOrdered(decide.StopPodDeleted)), "Running; app running"},
			step{500, nil, "Running; app running"},
			step{501, on(exits("app", code)), want},
			step{510, on(stopped), want + "; delete"},
		)
	}
	tell(t, []story{
		{"clean exit", always, "app", graceful(0, "Succeeded; app Completed(0)")},
		{"clean exit", onFailure, "app", graceful(0, "Succeeded; app Completed(0)")},
		{"clean exit", never, "app", graceful(0, "Succeeded; app Completed(0)")},
		{"killed", always, "app", graceful(137, "Failed; app Error(137)")},
		{"killed", onFailure, "app", graceful(137, "Failed; app Error(137)")},
		{"killed", never, "app", graceful(137, "Failed; app Error(137)")},
		{"before any launch", always, "app", []step{{0, on(deleted), "Failed; app ContainerStatusUnknown(137); delete"}}},
		{"while RunTask is under way", always, "app", []step{
			{0, nil, ""},
			{1, on(deleted, func(w *world) { w.Launch.InFlight = true }), "Pending; app ContainerCreating"},
			{2, on(appears), "Pending; app ContainerCreating; stop t1 PodDeleted"},
			{3, on(stopOrdered(decide.StopPodDeleted), stopped), "Failed; app ContainerStatusUnknown(137); delete"},
		}},
		{"after a lost reply", always, "app", []step{
			{0, nil, ""},
			{1, on(answered(unknown, "AWSUnavailable"), deleted), "Pending; app ContainerCreating"},
			{30, on(clusterRead), "Pending; app ContainerCreating"},
			{31, nil, "Pending; app ContainerCreating; read cluster"},
			{32, on(clusterRead), "Failed; app ContainerStatusUnknown(137); delete"},
		}},
		{"between tasks", always, "app", whenRunning("app",
			step{20, on(exits("app", 2), stopped), ""},
			step{21, on(deleted), "Failed; app Error(2); delete"},
		)},
		{"interrupted work is no success", onFailure, "app", whenRunning("app",
			step{20, on(spotWarning, exits("app", 0), stopped), ""},
			step{21, on(deleted), "Failed; app Completed(0); delete"},
		)},
		{"ended, with its task unheard of since a restart", never, "app", whenRunning("app",
			step{20, on(exits("app", 0)), "Succeeded; app Completed(0); stop t1 PodEnded"},
			step{30, on(deleted, func(w *world) { w.Tasks = nil }), "Succeeded; app Completed(0); read"},
		)},
	})
}

func TestDeadline(t *testing.T) {
	expires := whenRunning("app",
		step{59, on(deadline(60)), "Running Ready; app running"},
		step{60, nil, "Running Ready; app running; stop t1 DeadlineExceeded"},
		step{61, on(stopOrdered(decide.StopDeadline), exits("app", 0), stopped), "Failed/DeadlineExceeded; app Completed(0)"},
	)
	tell(t, []story{
		{"running", always, "app", expires},
		{"running", onFailure, "app", expires},
		{"running", never, "app", expires},
		{"never launched", never, "app", []step{
			{0, on(deadline(60)), ""},
			{60, on(answered(refused, "FargateCapacityUnavailable")), "Failed/DeadlineExceeded; app ContainerStatusUnknown(137)"},
		}},
		{"finished in time, heard of late", never, "app", whenRunning("app",
			step{100, on(deadline(60), exits("app", 0), stopped, func(w *world) { w.Tasks[0].ExecutionStoppedAt = at(50) }), "Succeeded; app Completed(0)"},
		)},
		{"drained within the deadline's own second", never, "app", whenLaunched([]string{"app"},
			step{60, on(deadline(60), func(w *world) { w.Pod.Spec.TerminationGracePeriodSeconds = new(int64(300)) }), "Running Ready; app running; drain"},
			step{60, on(exits("app", 0), stopped), "Failed/DeadlineExceeded; app Completed(0)"},
		)},
		{"finished late", never, "app", whenRunning("app",
			step{100, on(deadline(60), exits("app", 0), stopped), "Failed/DeadlineExceeded; app Completed(0)"},
		)},
	})
}

func TestImageUpdates(t *testing.T) {
	replaced := whenRunning("app",
		step{20, on(newImage), "Running Ready; app running; stop t1 ImageChanged"},
		step{21, on(stopOrdered(decide.StopImageChanged), exits("app", 0), stopped), "Running; app ContainerCreating last=Completed(0); launch 2"},
		step{30, on(appears, runs("app")), "Running Ready; app running last=Completed(0) restarts=1"},
	)
	tell(t, []story{
		{"running", always, "app", replaced},
		{"running", onFailure, "app", replaced},
		{"just edited", always, "app", whenRunning("app",
			step{20, on(newImage, func(w *world) { w.ImageEditedAt = w.Now }), "Running Ready; app running"},
			step{23, nil, "Running Ready; app running; stop t1 ImageChanged"},
		)},
		{"running", never, "app", whenRunning("app", step{20, on(newImage, reread), "Running Ready; app running"})},
		{"not started", never, "app", []step{
			{0, nil, ""},
			{1, on(appears), ""},
			{20, on(newImage), "Pending; app ContainerCreating; read"},
			{22, on(reread), "Pending; app ContainerCreating; stop t1 ImageChanged"},
			{23, on(stopOrdered(decide.StopImageChanged), stopped), "Pending; app ContainerCreating; launch 2"},
		}},
		{"ends a pull back-off", always, "app", []step{
			{0, nil, ""},
			{10, on(appears, failedPull, stopped), "Pending/ErrImagePull; app ErrImagePull"},
			{11, on(newImage), "Pending; app ContainerCreating; launch 2"},
		}},
		{"resets the restart delay", always, "app", whenRunning("app",
			step{20, on(exits("app", 1), stopped), ""},
			step{30, on(appears, runs("app"), exits("app", 1), stopped), "Running; app CrashLoopBackOff last=Error(1) restarts=1"},
			step{31, on(newImage), "Running; app ContainerCreating last=Error(1) restarts=1; launch 3"},
			step{40, on(appears, runs("app"), exits("app", 1), stopped), "Running; app ContainerCreating last=Error(1) restarts=2; launch 4"},
		)},
		{"of a passed init container", always, "init app", whenRunning("init",
			step{11, on(exits("init", 0), runs("app")), ""},
			step{20, on(func(w *world) { w.Pod.Spec.InitContainers[0].Image = "init:2" }), "Running Ready; init Completed(0); app running"},
		)},
		{"a label edit is none", always, "app", whenRunning("app",
			step{20, on(func(w *world) { w.Pod.Labels = map[string]string{"tier": "web"} }), "Running Ready; app running"},
		)},
	})
}

func TestInterruptedAndLostTasks(t *testing.T) {
	taken := func(how change, want string) []step {
		return whenRunning("app", step{20, on(how), "Running; app running"}, step{30, on(exits("app", 0), stopped), want})
	}
	forgotten := func(want string) []step { return whenRunning("app", step{4000, on(lost), want}) }
	const replaced = "Running; app ContainerCreating last=Completed(0); launch 2"
	tell(t, []story{
		{"Spot", always, "app", taken(spotWarning, replaced)},
		{"Spot", onFailure, "app", taken(spotWarning, replaced)},
		{"Spot", never, "app", taken(spotWarning, "Failed/Terminated DisruptionTarget; app Completed(0)")},
		{"retirement", never, "app", taken(retirement, "Failed/Terminated DisruptionTarget; app Completed(0)")},
		{"StopTask", onFailure, "app", taken(outsideStop, replaced)},
		{"StopTask", never, "app", taken(outsideStop, "Failed/Terminated; app Completed(0)")},
		{"Spot before any start", never, "app", []step{
			{0, nil, ""},
			{5, on(appears, spotWarning, stopped), "Pending/FargateCapacityUnavailable; app FargateCapacityUnavailable"},
			{9, nil, "Pending/FargateCapacityUnavailable; app FargateCapacityUnavailable; launch 2"},
		}},
		{"lost", always, "app", forgotten("Running; app ContainerCreating last=ContainerStatusUnknown(137); launch 2")},
		{"lost", onFailure, "app", forgotten("Running; app ContainerCreating last=ContainerStatusUnknown(137); launch 2")},
		{"lost", never, "app", forgotten("Failed; app ContainerStatusUnknown(137)")},
		{"lost while pending", never, "app", []step{{0, nil, ""}, {1, on(appears), ""}, {4000, on(lost), "Failed; app ContainerStatusUnknown(137)"}}},
		{"lost while pending", always, "app", []step{{0, nil, ""}, {1, on(appears), ""}, {4000, on(lost), "Pending/LaunchFailed; app LaunchFailed"}}},
		{"unheard of since a restart", never, "app", whenRunning("app",
			step{20, on(func(w *world) { w.Tasks = nil }), "Running Ready; app running; read"},
		)},
		{"an older version after a restart", always, "app", whenRunning("app",
			step{20, on(func(w *world) { w.Tasks = nil }, appears), "Running Ready; app running; read"},
		)},
		{"duplicate", always, "app", whenRunning("app", step{20, on(appears), "Running Ready; app running; stop t2 Duplicate"})},
	})
}
