//go:build stack && linux

package release

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/toolcache"
)

// runSandbox starts the sandbox in binDir from an empty folder, waits for the
// manifest's pod to be Ready, stops it, and returns what it printed.
func runSandbox(t *testing.T, binDir, manifest string) string {
	t.Helper()
	kubernetes, err := toolcache.Kubernetes(t.Context())
	need(t, err)
	outside := shell{dir: t.TempDir()}
	log, err := os.Create(filepath.Join(outside.dir, "output"))
	must(t, err)
	defer log.Close()
	printed := func() string { return string(read(t, log.Name())) }

	up := outside.command(t, filepath.Join(binDir, "fargate-sandbox"), "up")
	up.Stdout, up.Stderr = log, log
	up.Cancel = func() error { return up.Process.Signal(syscall.SIGTERM) }
	up.WaitDelay = time.Minute
	must(t, up.Start())
	var exit error
	ended := make(chan struct{})
	go func() { exit = up.Wait(); close(ended) }()
	t.Cleanup(func() {
		<-ended
		if t.Failed() {
			t.Logf("the sandbox printed:\n%s", printed())
		}
	})

	deadline := time.After(5 * time.Minute)
	for !strings.Contains(printed(), "is Ready") {
		select {
		case <-ended:
			t.Fatalf("the sandbox ended: %v", exit)
		case <-deadline:
			t.Fatal("the node never became Ready")
		case <-time.After(100 * time.Millisecond):
		}
	}
	kubeconfig := filepath.Join(outside.dir, ".sandbox", "kubeconfig")
	outside.env = []string{"KUBECONFIG=" + kubeconfig, "KUBECACHEDIR=" + t.TempDir()}
	outside.run(t, kubernetes.Kubectl, "create", "--filename", manifest)
	outside.run(t, kubernetes.Kubectl, "wait", "--for=condition=Ready", "--timeout=3m", "--filename", manifest)

	must(t, up.Process.Signal(syscall.SIGTERM))
	select {
	case <-ended:
		must(t, exit)
	case <-time.After(2 * time.Minute):
		t.Fatal("the sandbox outlived SIGTERM")
	}
	if _, err := os.Stat(kubeconfig); err == nil {
		t.Error("the sandbox left its kubeconfig")
	}
	return printed()
}

// wantRealContainers fails if the sandbox ran its pods without the launcher.
func wantRealContainers(t *testing.T, printed string) {
	t.Helper()
	switch {
	case strings.Contains(printed, "Containers are real processes"):
	case os.Getenv("CI") == "true" || strings.Contains(printed, "fargate-launcher"):
		t.Error("the sandbox ran no real container")
	default:
		t.Logf("this machine cannot run containers:\n%s", printed)
	}
}
