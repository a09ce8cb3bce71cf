package syncer

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
	"github.com/fargate-kubelet/fargate-kubelet/internal/podstate"
)

func pendingPod(name string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name), ResourceVersion: "1", Annotations: map[string]string{}},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "app:1"}}},
		Status:     corev1.PodStatus{Phase: corev1.PodPending},
	}
}

func TestAVersionOfASpecIsCheckedOnce(t *testing.T) {
	checks, pod := 0, pendingPod("pod")
	v := verdicts{check: func(*corev1.Pod) podmodel.Verdict { checks++; return podmodel.Verdict{} }}
	for _, c := range []struct {
		name string
		edit func()
		want int
	}{
		{"new", func() {}, 1},
		{"the node's write", func() {
			pod.ResourceVersion, pod.Status.Reason, pod.Annotations[podstate.Annotation] = "2", "Waiting", "state"
		}, 1},
		{"an image", func() { pod.Spec.Containers[0].Image = "app:2" }, 2},
		{"an annotation", func() { pod.Annotations["fargate-kubelet.io/launcher"] = "false" }, 3},
	} {
		c.edit()
		v.of(pod)
		if v.of(pod); checks != c.want {
			t.Errorf("%s: %d checks, want %d", c.name, checks, c.want)
		}
	}
}

// If either check held the lock, this would never end.
func TestACheckHoldsUpNoOtherPod(t *testing.T) {
	s := New(Config{})
	s.PodChanged(pendingPod("neighbour"))
	s.PodChanged(pendingPod("at-intake"))
	s.PodChanged(pendingPod("at-launch"))
	s.locked(func(now time.Time) { s.ledger.BeginReconcile(now).End(now) })
	planned := 0
	s.verdicts.check = func(pod *corev1.Pod) podmodel.Verdict {
		if pod.Name != "neighbour" && s.planSync("neighbour").Write != nil {
			planned++
		}
		return podmodel.Verdict{}
	}
	s.deferNew("at-intake")
	if s.planSync("at-launch"); planned != 2 {
		t.Errorf("the neighbour was planned during %d checks, want 2", planned)
	}
}
