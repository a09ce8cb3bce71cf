package driver

import (
	"context"
	"log/slog"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"

	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
	"github.com/fargate-kubelet/fargate-kubelet/internal/metrics"
	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
	"github.com/fargate-kubelet/fargate-kubelet/internal/podevents"
	"github.com/fargate-kubelet/fargate-kubelet/internal/podstate"
	"github.com/fargate-kubelet/fargate-kubelet/syncer/internal/ledger"
)

// checker is a Launcher that reports each pod that it checks.
type checker struct {
	Launcher
	checking func(*corev1.Pod)
}

func (c checker) Check(pod *corev1.Pod) podmodel.Verdict {
	c.checking(pod)
	return podmodel.Verdict{Model: podmodel.Read(pod)}
}

func (checker) Follow(types.UID, *intent.Link) {}
func (checker) Forget(types.UID)               {}

// lockAndClock is a Scheduler that runs nothing.
type lockAndClock struct {
	Scheduler
	mu sync.Mutex
}

func (s *lockAndClock) Lock()          { s.mu.Lock() }
func (s *lockAndClock) Unlock()        { s.mu.Unlock() }
func (s *lockAndClock) Now() time.Time { return time.Now() }

func newDriver(t *testing.T, checking func(*corev1.Pod)) *Driver {
	queue := workqueue.NewTypedDelayingQueue[types.UID]()
	t.Cleanup(queue.ShutDown)
	return New(Config{Launcher: checker{checking: checking}, Queue: queue, Scheduler: &lockAndClock{}}, ledger.Config{})
}

func pendingPod(name string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name), ResourceVersion: "1", Annotations: map[string]string{}},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "app:1"}}},
		Status:     corev1.PodStatus{Phase: corev1.PodPending},
	}
}

func TestAVersionOfASpecIsCheckedOnce(t *testing.T) {
	checks, pod := 0, pendingPod("pod")
	d := newDriver(t, func(*corev1.Pod) { checks++ })
	for _, c := range []struct {
		name string
		edit func()
		want int
	}{
		{"new", func() {}, 1},
		{"the node's write", func() { pod.Status.Reason, pod.Annotations[podstate.Annotation] = "Waiting", "state" }, 1},
		{"an image", func() { pod.Spec.Containers[0].Image = "app:2" }, 2},
		{"an annotation", func() { pod.Annotations["fargate-kubelet.io/launcher"] = "false" }, 3},
	} {
		c.edit()
		pod.ResourceVersion += "0"
		d.verdictOf(pod)
		if d.verdictOf(pod); checks != c.want {
			t.Errorf("%s: %d checks, want %d", c.name, checks, c.want)
		}
	}
}

// patcher is an APIServer that takes every write.
type patcher struct{ APIServer }

func (patcher) PatchStatus(_ context.Context, pod *corev1.Pod, write *ledger.Write) (*corev1.Pod, error) {
	stored := pod.DeepCopy()
	stored.ResourceVersion += "0"
	stored.Status, stored.Annotations[podstate.Annotation] = *write.Status, write.Annotation
	return stored, nil
}

// Finished pods can pile up by the thousand, and each verdict holds a copy of a spec.
func TestNoVerdictIsKeptForAPodThatHasEnded(t *testing.T) {
	checks, pod := 0, pendingPod("pod")
	pod.Spec.ActiveDeadlineSeconds, pod.Status.StartTime = new(int64(1)), new(metav1.Unix(1, 0))
	d := newDriver(t, func(*corev1.Pod) { checks++ })
	d.API, d.Metrics, d.Log = patcher{}, metrics.New(), slog.New(slog.DiscardHandler)
	d.Record = func(*corev1.Pod, ...podevents.Event) {}
	d.PodChanged(pod)
	d.Locked(func(now time.Time) { d.Ledger.BeginReconcile(now).End(now) })
	for range 2 {
		if err := d.sync(t.Context(), pod.UID); err != nil {
			t.Fatal(err)
		}
		phase := d.Ledger.PodByUID(pod.UID).Status.Phase
		if _, kept := d.verdicts.Load(pod.UID); kept || checks != 1 || phase != corev1.PodFailed {
			t.Fatalf("the pod is %s after %d checks, want Failed after 1; verdict kept: %t", phase, checks, kept)
		}
	}
}

// If the check held the lock, this would never end.
func TestACheckHoldsUpNoOtherPod(t *testing.T) {
	var d *Driver
	planned := 0
	d = newDriver(t, func(pod *corev1.Pod) {
		if pod.Name != "neighbour" && d.plan("neighbour").Write != nil {
			planned++
		}
	})
	d.PodChanged(pendingPod("neighbour"))
	d.PodChanged(pendingPod("slow"))
	d.Locked(func(now time.Time) { d.Ledger.BeginReconcile(now).End(now) })
	if d.plan("slow"); planned != 1 {
		t.Errorf("the neighbour was planned during %d checks, want 1", planned)
	}
}
