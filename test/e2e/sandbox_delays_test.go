package e2e

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/child"
)

func TestSandboxModelsFargatesDelays(t *testing.T) {
	t.Parallel()
	const startDelay, stopDelay = 2 * time.Second, 3 * time.Second
	program, dir := binary(t, "fargate-sandbox"), t.TempDir()
	args := []string{"up", "--scripted", "--dir", dir, "--binary", binary(t, "fargate-kubelet")}
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
	defer cancel()
	for flag, want := range map[string]string{"--start-delay=-1s": "cannot be negative", "--stop-delay=-1s": "cannot be negative", "--stop-delay=25": "missing unit"} {
		if out, err := exec.CommandContext(ctx, program, append(args, flag)...).CombinedOutput(); err == nil || !strings.Contains(string(out), want) {
			t.Errorf("%s: want %q, got %v:\n%s", flag, want, err, out)
		}
	}

	up, err := child.Start(child.Spec{
		Path: program, Env: os.Environ(), LogPath: filepath.Join(t.TempDir(), "up.log"),
		Args: append(args, "--start-delay", startDelay.String(), "--stop-delay", stopDelay.String()),
	})
	must(t, err)
	t.Cleanup(func() { _ = up.Stop(patience) })
	kubeconfig := filepath.Join(dir, "kubeconfig")
	must(t, up.Await(ctx, func(context.Context) error {
		_, err := os.Stat(kubeconfig)
		return err
	}))
	cluster, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	must(t, err)
	pods := kubernetes.NewForConfigOrDie(cluster).CoreV1().Pods("default")

	created := time.Now()
	must(t, up.Await(ctx, func(ctx context.Context) error { // the service account may come late
		_, err := pods.Create(ctx, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "brief"}, Spec: corev1.PodSpec{
			NodeName: "fargate", RestartPolicy: corev1.RestartPolicyNever,
			Containers: []corev1.Container{{Name: "main", Image: "busybox", Command: []string{"sh", "-c", "exit 0"}}},
		}}, metav1.CreateOptions{})
		if apierrors.IsAlreadyExists(err) {
			return nil // an attempt that timed out made it
		}
		return err
	}))
	must(t, up.Await(ctx, func(ctx context.Context) error {
		pod, err := pods.Get(ctx, "brief", metav1.GetOptions{})
		if err == nil && pod.Status.Phase != corev1.PodSucceeded {
			err = errors.New(pod.Status.String())
		}
		return err
	}))
	if took := time.Since(created); took < startDelay+stopDelay {
		t.Errorf("a plain pod succeeded after %s, want at least %s", took, startDelay+stopDelay)
	}
}
