package objects

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/controlplane/controlplanetest"
)

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	err := wait.PollUntilContextTimeout(t.Context(), 10*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) { return done(), nil })
	if err != nil {
		t.Fatalf("waiting until %s: %v", what, err)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// watchCounter counts the watches that are open.
type watchCounter struct {
	http.RoundTripper
	open *atomic.Int32
}

func (c watchCounter) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := c.RoundTripper.RoundTrip(r)
	if err == nil && response.StatusCode == http.StatusOK && r.URL.Query().Has("watch") {
		c.open.Add(1)
		response.Body = watchBody{response.Body, sync.OnceFunc(func() { c.open.Add(-1) })}
	}
	return response, err
}

type watchBody struct {
	io.ReadCloser
	closed func()
}

func (b watchBody) Close() error {
	b.closed()
	return b.ReadCloser.Close()
}

func TestObjects(t *testing.T) {
	plane := controlplanetest.APIServer(t)
	admin := plane.Client().CoreV1()

	t.Run("pods share a watch that follows one object", func(t *testing.T) {
		var open, first, second atomic.Int32
		config := plane.RESTConfig()
		config.Wrap(func(next http.RoundTripper) http.RoundTripper { return watchCounter{next, &open} })
		calls := map[types.UID]*atomic.Int32{"first": &first, "second": &second}
		watches := New(t.Context(), kubernetes.NewForConfigOrDie(config).CoreV1().RESTClient(), "configmaps", &corev1.ConfigMap{}, func(uid types.UID) { calls[uid].Add(1) })
		get := func(uid types.UID) *corev1.ConfigMap {
			return must(watches.Get(t.Context(), uid, "default", []string{"wanted"}))["wanted"]
		}
		create := func(name string) {
			must(admin.ConfigMaps("default").Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{}))
		}

		create("other")
		if get("first") != nil || get("second") != nil {
			t.Fatal("found a ConfigMap that does not exist")
		}
		create("wanted")
		eventually(t, "both pods are notified", func() bool { return first.Load() == 1 && second.Load() == 1 })
		if get("first") == nil {
			t.Fatal("the new ConfigMap is not found")
		}
		eventually(t, "one watch is open", func() bool { return open.Load() == 1 })

		watches.Release("first")
		if err := admin.ConfigMaps("default").Delete(t.Context(), "wanted", metav1.DeleteOptions{}); err != nil {
			t.Fatal(err)
		}
		eventually(t, "the remaining pod is notified", func() bool { return second.Load() == 2 })
		if get("second") != nil || first.Load() != 1 {
			t.Errorf("got %v, and the released pod was notified %d times", get("second"), first.Load())
		}
		watches.Release("second")
		eventually(t, "the watch ends", func() bool { return open.Load() == 0 })
	})

	t.Run("watches end with their context", func(t *testing.T) {
		var open atomic.Int32
		config := plane.RESTConfig()
		config.Wrap(func(next http.RoundTripper) http.RoundTripper { return watchCounter{next, &open} })
		ctx, end := context.WithCancel(t.Context())
		watches := New(ctx, kubernetes.NewForConfigOrDie(config).CoreV1().RESTClient(), "persistentvolumes", &corev1.PersistentVolume{}, func(types.UID) {})
		must(watches.Get(t.Context(), "pod", "", []string{"any"}))
		eventually(t, "one watch is open", func() bool { return open.Load() == 1 })
		end()
		eventually(t, "the watch ends", func() bool { return open.Load() == 0 })
		if _, err := watches.Get(t.Context(), "pod", "", []string{"any"}); !errors.Is(err, errClosed) {
			t.Errorf("got %v", err)
		}
	})

	t.Run("a denied read is an error, not an absence", func(t *testing.T) {
		config := plane.RESTConfig()
		config.Impersonate.UserName = "nobody"
		client := kubernetes.NewForConfigOrDie(config)
		watches := New(t.Context(), client.CoreV1().RESTClient(), "configmaps", &corev1.ConfigMap{}, func(types.UID) {})
		if _, err := watches.Get(t.Context(), "pod", "default", []string{"any"}); !apierrors.IsForbidden(err) {
			t.Errorf("ConfigMap: got %v", err)
		}
	})
}
