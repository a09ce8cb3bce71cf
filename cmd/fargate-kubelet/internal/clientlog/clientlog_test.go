package clientlog

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

func TestCancelledWorkIsNotLogged(t *testing.T) {
	var out bytes.Buffer
	Route(&out, slog.LevelDebug)
	t.Cleanup(klog.ClearLogger)
	reflector := cache.NewReflector(&cache.ListWatch{}, &corev1.ServiceAccount{}, cache.NewStore(cache.MetaNamespaceKeyFunc), 0)
	cancelled, cancel := context.WithCancelCause(t.Context())
	cancel(errors.New("asked to stop"))
	timedOut, release := context.WithTimeout(t.Context(), 0)
	defer release()

	cache.DefaultWatchErrorHandler(cancelled, reflector, context.Cause(cancelled))
	klog.Background().WithValues("lock", "a").Error(fmt.Errorf("get: %w", context.Canceled), "Error retrieving lease lock")
	if out.Len() > 0 {
		t.Fatalf("cancelled work was logged:\n%s", &out)
	}
	cache.DefaultWatchErrorHandler(t.Context(), reflector, errors.New("forbidden"))
	cache.DefaultWatchErrorHandler(timedOut, reflector, timedOut.Err())
	if strings.Count(out.String(), `"level":"ERROR"`) != 2 {
		t.Fatalf("want the refusal and the timeout, got:\n%s", &out)
	}
}
