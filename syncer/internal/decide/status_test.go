package decide_test

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
	"github.com/fargate-kubelet/fargate-kubelet/syncer/internal/decide"
)

// conditions reads "type=status[/reason]@second of the last transition".
func conditions(d decide.Decision) string {
	var list []string
	for _, c := range d.Status.Conditions {
		status := strings.TrimSuffix(string(c.Status)+"/"+c.Reason, "/")
		list = append(list, fmt.Sprintf("%s=%s@%.0f", c.Type, status, c.LastTransitionTime.Sub(at(0)).Seconds()))
	}
	return strings.Join(list, " ")
}

func reasons(events []decide.Event) string {
	var list []string
	for _, e := range events {
		list = append(list, e.Type+" "+e.Reason)
	}
	return strings.Join(list, ", ")
}

func TestConditions(t *testing.T) {
	w := newWorld(t, never, "init", "app")
	const unready = "Ready=False/ContainersNotReady@0 ContainersReady=False/ContainersNotReady@0"
	for _, s := range []step{
		{0, nil, "PodReadyToStartContainers=False@0 Initialized=False/ContainersNotInitialized@0 " + unready},
		{5, on(appears, runs("init")), "PodReadyToStartContainers=True@5 Initialized=False/ContainersNotInitialized@0 " + unready},
		{6, on(exits("init", 0)), "PodReadyToStartContainers=True@5 Initialized=True@6 " + unready},
		{7, on(runs("app")), "PodReadyToStartContainers=True@5 Initialized=True@6 Ready=True@7 ContainersReady=True@7"},
		{20, on(exits("app", 0), stopped), "PodReadyToStartContainers=False@20 Initialized=True/PodCompleted@6 Ready=False/PodCompleted@20 ContainersReady=False/PodCompleted@20"},
	} {
		equal(t, fmt.Sprint("conditions at ", s.second), conditions(w.sync(s.second, s.changes...)), s.want+" PodScheduled=True@0")
	}
	equal(t, "last address", w.Pod.Status.PodIP, "10.0.0.1")

	w = newWorld(t, never, "app")
	w.sync(0)
	w.sync(10, appears, runs("app"))
	w.sync(20, spotWarning)
	equal(t, "conditions after Spot", conditions(w.sync(30, exits("app", 143), stopped)),
		"PodReadyToStartContainers=False@30 Initialized=True@0 Ready=False/PodFailed@20 ContainersReady=False/PodFailed@20 "+
			"PodScheduled=True@0 DisruptionTarget=True/TerminationByKubelet@30")
}

func TestReadinessGates(t *testing.T) {
	w := newWorld(t, always, "app")
	w.Pod.Spec.ReadinessGates = []corev1.PodReadinessGate{{ConditionType: "example.com/lb"}}
	w.sync(0)
	const before = "PodReadyToStartContainers=True@10 Initialized=True@0 "
	equal(t, "absent", conditions(w.sync(10, appears, runs("app"))),
		before+"Ready=False/ReadinessGatesNotReady@0 ContainersReady=True@10 PodScheduled=True@0")
	w.Pod.Status.Conditions = append(w.Pod.Status.Conditions,
		corev1.PodCondition{Type: "example.com/lb", Status: corev1.ConditionTrue, LastTransitionTime: metav1.NewTime(at(15))})
	equal(t, "open", conditions(w.sync(20)), before+"Ready=True@20 ContainersReady=True@10 PodScheduled=True@0 example.com/lb=True@15")
}

func TestStatusAfterARestart(t *testing.T) {
	w := newWorld(t, always, "app")
	w.sync(0)
	w.sync(10, appears, runs("app"))
	w.sync(20, exits("app", 3), stopped)
	equal(t, "address between tasks", w.Pod.Status.PodIP, "")
	w.Pod.Generation = 2
	got := *w.sync(30, appears, runs("app"), func(w *world) {
		w.Tasks[1].IPv6, w.Tasks[1].Containers[0].ImageDigest = "2001:db8::2", "sha256:abc"
	}).Status
	equal(t, "a condition's generation", got.Conditions[0].ObservedGeneration, 2)
	got.Conditions = nil
	equal(t, "status", got, corev1.PodStatus{
		Phase: corev1.PodRunning, ObservedGeneration: 2, QOSClass: corev1.PodQOSBurstable, StartTime: new(metav1.NewTime(at(0))),
		PodIP: "10.0.0.2", PodIPs: []corev1.PodIP{{IP: "10.0.0.2"}, {IP: "2001:db8::2"}},
		HostIP: "10.0.0.2", HostIPs: []corev1.HostIP{{IP: "10.0.0.2"}, {IP: "2001:db8::2"}},
		ContainerStatuses: []corev1.ContainerStatus{{
			Name: "app", Image: "app:1", ImageID: "app@sha256:abc", ContainerID: "ecs://t2/app", Ready: true, Started: new(true), RestartCount: 1,
			State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.NewTime(at(30))}},
			LastTerminationState: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{
				Reason: "Error", ExitCode: 3, ContainerID: "ecs://t1/app", StartedAt: metav1.NewTime(at(10)), FinishedAt: metav1.NewTime(at(20)),
			}},
		}},
	})
}

func TestEventsAndNotices(t *testing.T) {
	const started = "Normal Pulled, Normal Created, Normal Started"
	w := newWorld(t, always, "app")
	for _, s := range []step{
		{0, on(deadline(100)), ""},
		{1, on(answered(refused, "LaunchThrottled")), "Warning FailedCreatePodSandBox"},
		{5, nil, ""},
		{6, on(appears), "Normal Pulling"},
		{7, on(failedPull, stopped), "Warning Failed"},
		{9, nil, "Normal BackOff"},
		{30, nil, ""},
		{31, on(appears, runs("app")), started},
		{32, on(spotWarning), "Warning TaskInterrupted"},
		{33, on(exits("app", 0), stopped), "Normal SandboxChanged"},
		{34, on(appears, runs("app"), exits("app", 1), stopped), started + ", Warning BackOff"},
		{44, nil, ""},
		{45, on(appears, runs("app")), started},
		{100, nil, "Normal Killing"},
		{101, on(stopOrdered(decide.StopDeadline), exits("app", 0), stopped), "Normal DeadlineExceeded"},
	} {
		d := w.sync(s.second, s.changes...)
		equal(t, fmt.Sprint("at ", s.second), reasons(append(d.Events, d.Notices...)), s.want)
	}
	for reason, want := range map[string]string{"ProviderFailed": "Normal NotRetried", "": "Normal NotRetried", "Evicted": ""} {
		d := newWorld(t, never, "app").sync(0, controlled, written(corev1.PodFailed, reason, ""))
		equal(t, "a controlled pod failed with reason "+reason, reasons(d.Notices), want)
	}
}

func TestAcceptableLeavesOutWhatTheAPIServerRefuses(t *testing.T) {
	for _, c := range []struct {
		policy corev1.RestartPolicy
		exit   int32
		kept   int
	}{{always, 0, 1}, {onFailure, 1, 1}, {onFailure, 0, 0}, {never, 1, 0}} {
		w := newWorld(t, c.policy, "app")
		written(corev1.PodFailed, "", "", corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: c.exit}})(w)
		next := &corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{Name: "app", State: saidRunning}}}
		equal(t, fmt.Sprint(c.policy, " after exit ", c.exit), len(decide.Acceptable(w.Pod, podmodel.Read(w.Pod), next).ContainerStatuses), c.kept)
		equal(t, "the status given", next.ContainerStatuses[0].Name, "app")
	}
}
