package decide_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/podstate"
	"github.com/fargate-kubelet/fargate-kubelet/syncer/internal/decide"
)

func TestAPodThatHasRunDoesNotEndBeforeItsTasksAreKnown(t *testing.T) {
	for name, ends := range map[string]change{
		"past its deadline": deadline(60),
		"deleted":           func(w *world) { w.Pod.DeletionTimestamp = new(metav1.NewTime(at(90))) },
	} {
		for _, unasked := range []bool{false, true} {
			w := newWorld(t, always, "app")
			w.sync(0)
			w.sync(10, appears, runs("app"))

			// A new leader finds a state from before the launch.
			w.State, w.Tasks, w.Launch = podstate.State{UID: w.Pod.UID, Seq: 1}, nil, decide.Input{}.Launch
			w.ClusterReadAt, w.ConfirmedAt, w.SparesUnasked = time.Time{}, time.Time{}, unasked
			d := w.sync(60, ends)
			if w.Pod.Status.Phase != corev1.PodRunning || d.Delete {
				t.Errorf("%s, with spares unasked %t: %s", name, unasked, w.summary(d))
			}

			w.ClusterReadAt, w.ConfirmedAt, w.SparesUnasked = at(61), at(61), false
			if d = w.sync(62); w.Pod.Status.Phase != corev1.PodFailed {
				t.Errorf("%s, once the cluster has shown no task: %s", name, w.summary(d))
			}
		}
	}
}
