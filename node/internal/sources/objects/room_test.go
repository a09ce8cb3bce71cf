package objects

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/controlplane/controlplanetest"
)

func TestAPodHoldsABoundedAmount(t *testing.T) {
	core := controlplanetest.APIServer(t).Client().CoreV1()
	client := core.ConfigMaps("default")
	sized := func(name string, kib int) *corev1.ConfigMap {
		return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string]string{"k": strings.Repeat("x", kib<<10)}}
	}
	resize := func(name string, kib int) { must(client.Update(t.Context(), sized(name, kib), metav1.UpdateOptions{})) }
	for name, kib := range map[string]int{"a": 600, "b": 1, "ca": 1} {
		must(client.Create(t.Context(), sized(name, kib), metav1.CreateOptions{}))
	}
	watches := New(t.Context(), core.RESTClient(), "configmaps", &corev1.ConfigMap{}, func(types.UID) {})
	watches.maxBytes = 1 << 20
	sees := func(pod types.UID, want string, names ...string) {
		t.Helper()
		eventually(t, string(pod)+" sees "+want, func() bool {
			found, err := watches.Get(t.Context(), pod, "default", names)
			unread, partial := errors.AsType[Unread](err)
			if err != nil && (!partial || !strings.Contains(err.Error(), "the pod's ConfigMaps come to more than 1 MiB")) {
				t.Fatal(err)
			}
			return fmt.Sprint(slices.Sorted(maps.Keys(found)), slices.Sorted(maps.Keys(unread))) == want
		})
	}
	all := []string{"a", "b", "ca"}
	sees("greedy", "[a b ca] []", all...)
	resize("b", 600)
	sees("greedy", "[a ca] [b]", all...)

	// What is too much for one pod is still there for another.
	sees("modest", "[b] []", "b")
	watches.Release("modest")
	watches.Release("greedy")

	sees("later", "[a] []", "a")
	sees("later", "[a ca] [b]", all...)
	resize("a", 1)
	sees("later", "[a b ca] []", all...)

	watches.Release("later")
	watches.mu.Lock()
	defer watches.mu.Unlock()
	if len(watches.watched)+len(watches.bytes) > 0 {
		t.Errorf("still held: %v, %v", watches.watched, watches.bytes)
	}
}
