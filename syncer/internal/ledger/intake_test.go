package ledger

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/podstate"
)

func TestOnlyANewPodAwaitsIntake(t *testing.T) {
	for name, c := range map[string]struct {
		edit    func(*corev1.Pod)
		hasTask bool
		want    bool
	}{
		"new":        {edit: func(*corev1.Pod) {}, want: true},
		"has a task": {edit: func(*corev1.Pod) {}, hasTask: true},
		"deleted":    {edit: func(p *corev1.Pod) { p.DeletionTimestamp = &metav1.Time{Time: at(1)} }},
		"failed":     {edit: func(p *corev1.Pod) { p.Status.Phase = corev1.PodFailed }},
		"has a state": {edit: func(p *corev1.Pod) {
			p.Annotations = map[string]string{podstate.Annotation: podstate.State{UID: "uid", Seq: 1}.Encode()}
		}},
	} {
		l := withOnePod()
		pod := l.PodByUID("uid").DeepCopy()
		pod.ResourceVersion, pod.Status.Phase = "2", corev1.PodPending
		c.edit(pod)
		l.PodChanged(pod, at(1))
		if c.hasTask {
			l.Offer(snapshot(1), at(1), func(bool) {})
		}
		if got := l.TakeIn("uid"); got != c.want || l.AwaitsIntake("uid") {
			t.Errorf("%s: taken in %t, want %t; still waits: %t", name, got, c.want, l.AwaitsIntake("uid"))
		}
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
