// Package harness holds what the packages that test the real binaries in a sandbox have in common.
package harness

import (
	"context"
	"os"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/podwatch"
)

// Patience bounds every wait. It is long, since only a failing test uses it up.
const Patience = 90 * time.Second

// Env is one test's view of a sandbox. Its methods fail the test in place of returning an error.
type Env struct {
	*sandbox.Stack
	T                   *testing.T
	Namespace, NodeName string
	// Watch records the namespace's pods.
	Watch *podwatch.Recorder
}

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// NeedContainers takes what sandbox.Isolate said of real containers. Their lack only skips the test, except in CI.
func NeedContainers(t testing.TB, unavailable error) {
	t.Helper()
	if unavailable != nil && os.Getenv("CI") != "true" {
		t.Skip("containers cannot run here:", unavailable)
	}
	Must(t, unavailable)
}

// CreateNamespace returns a record of the namespace's pods, which lasts as long as the test.
func (e Env) CreateNamespace() *podwatch.Recorder {
	e.T.Helper()
	client := e.Plane.Client()
	_, err := client.CoreV1().Namespaces().Create(e.T.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: e.Namespace}}, metav1.CreateOptions{})
	Must(e.T, err)
	watch, err := podwatch.Start(e.T.Context(), client, e.Namespace)
	Must(e.T, err)
	return watch
}

// WaitServiceAccount waits until the namespace admits pods.
func (e Env) WaitServiceAccount() {
	e.T.Helper()
	accounts := e.Plane.Client().CoreV1().ServiceAccounts(e.Namespace)
	e.Eventually("the namespace's default service account", func() bool {
		_, err := accounts.Get(e.T.Context(), "default", metav1.GetOptions{})
		return err == nil
	})
}

// Eventually polls for what no watch shows.
func (e Env) Eventually(what string, done func() bool) {
	e.T.Helper()
	if wait.PollUntilContextTimeout(e.T.Context(), 50*time.Millisecond, Patience, true, func(context.Context) (bool, error) {
		return done(), nil
	}) != nil {
		e.T.Fatalf("waited %s for %s", Patience, what)
	}
}
