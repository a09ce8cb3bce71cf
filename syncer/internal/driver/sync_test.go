package driver

import (
	"context"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/metrics"
)

// deleter is an APIServer that counts deletions.
type deleter struct {
	APIServer
	deletes int
}

func (a *deleter) Delete(_ context.Context, pod *corev1.Pod) (*corev1.Pod, error) {
	a.deletes++
	return pod, nil
}

// A real API server leaves a pod with no grace and no finalizer only when its caller dies mid-request.
func TestAPodIsDeletedUnlessOnlyFinalizersHoldIt(t *testing.T) {
	for name, c := range map[string]struct {
		grace      int64
		finalizers []string
		want       int
	}{
		"in its grace period":       {30, nil, 1},
		"with a finalizer":          {30, []string{"example.com/hold"}, 1},
		"held by a finalizer alone": {0, []string{"example.com/hold"}, 0},
		"deleted halfway":           {0, nil, 1},
	} {
		api, d := &deleter{}, newDriver(t, nil)
		d.API, d.Metrics = api, metrics.New()
		err := d.remove(t.Context(), &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
			Namespace: "ns", Name: "pod", UID: "uid", DeletionGracePeriodSeconds: &c.grace, Finalizers: c.finalizers,
		}})
		if err != nil || api.deletes != c.want {
			t.Errorf("%s: %d deletions and error %v, want %d", name, api.deletes, err, c.want)
		}
	}
}
