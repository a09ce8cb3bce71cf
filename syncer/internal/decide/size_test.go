package decide_test

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
	"github.com/fargate-kubelet/fargate-kubelet/syncer/internal/decide"
)

// refusedCrowd is a pod of n containers, a third of each kind, that is refused at great length.
func refusedCrowd(n int) decide.Input {
	var names []string
	for i := range n {
		names = append(names, fmt.Sprint([]string{"side", "init", "app"}[3*i/n], i))
	}
	in := newWorld(nil, never, names...).Input
	in.Verdict = podmodel.Verdict{Model: podmodel.Read(in.Pod), Problem: &task.Problem{Reason: task.ReasonUnsupported, Message: strings.Repeat("no ", 5000)}}
	in.Previous = &in.Pod.Status
	in.Pod.Status = *decide.Decide(in).Status
	return in
}

func TestACauseIsNotRepeatedForEveryContainer(t *testing.T) {
	status := refusedCrowd(3000).Pod.Status
	if size := status.Size(); size > 256<<10 || !strings.HasPrefix(status.InitContainerStatuses[0].State.Waiting.Message, "no no") {
		t.Errorf("a status of %d bytes begins with %+v", size, status.InitContainerStatuses[0])
	}
}

func TestABriefEndedStatusIsSmallerThanARunningOne(t *testing.T) {
	names := strings.Fields("a b c d e f g h")
	w := newWorld(t, never, names...)
	w.sync(0)
	w.sync(10, appears, runs(names...), func(w *world) {
		for _, name := range names {
			w.nextVersion().Container(name).ImageDigest = "sha256:" + strings.Repeat("0", 64)
		}
	})
	before := w.Pod.Status.Size()
	for _, name := range names {
		exits(name, 1)(w)
		because(name, "a long story")(w)
	}
	brief := decide.Brief(w.sync(20, stopped).Status)
	if brief.Size() > before || brief.Phase != corev1.PodFailed || brief.ContainerStatuses[7].State.Terminated.ExitCode != 1 {
		t.Errorf("%d bytes became %d: %+v", before, brief.Size(), brief)
	}
}

func BenchmarkDecideBySize(b *testing.B) {
	for _, n := range []int{9, 90, 900, 9000} {
		b.Run(fmt.Sprint("containers=", n), func(b *testing.B) {
			in := refusedCrowd(n)
			b.ReportAllocs()
			for b.Loop() {
				decide.Acceptable(in.Pod, in.Verdict.Model, decide.Decide(in).Status)
			}
		})
	}
}
