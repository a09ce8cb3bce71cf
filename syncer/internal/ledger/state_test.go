package ledger

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/podstate"
)

func TestAnAnnotationAloneStartsNoPod(t *testing.T) {
	held := podstate.State{UID: "uid", Seq: 1, Attempt: 1, Task: "arn"}
	released := held.Release()
	released.Seq++
	for _, c := range []struct {
		name                 string
		status, annotation   podstate.State
		agentHasPod, release bool
	}{
		{"in the status", released, released, false, true},
		{"in the annotation alone", held, released, false, false},
		{"taken back", held, held, false, false},
		{"started by an earlier release", held, released, true, true},
	} {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: held.UID, Annotations: map[string]string{podstate.Annotation: c.annotation.Encode()}}}
		pod.Status.Conditions = []corev1.PodCondition{podstate.ConditionFor(&pod.Status, c.status.Encode())}
		e := &entry{state: released, stateText: released.Encode(), report: &intent.Report{ARN: held.Task, Agent: &channel.Report{HasPod: c.agentHasPod}}}
		if got := e.releaseIsSafe(pod, held.Task); got != c.release {
			t.Errorf("%s: got %t, want %t", c.name, got, c.release)
		}
	}
}
