// Package e2e tests the real fargate-kubelet binary against a real control
// plane and local AWS. A test begins with start, and runs beside the others.
package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/controlplane"
	"github.com/fargate-kubelet/fargate-kubelet/test/internal/harness"
)

var (
	runDir    string
	programs  harness.Programs
	stopPlane = func() {}
	// noContainers says why real containers are unavailable, if they are.
	noContainers error
)

func TestMain(m *testing.M) {
	harness.FetchModules()
	var err error
	if noContainers, err = sandbox.Isolate(context.Background()); err == nil {
		runDir, err = os.MkdirTemp("", "fargate-e2e-")
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	programs.Dir = runDir
	code := m.Run()
	stopPlane()
	_ = os.RemoveAll(runDir)
	os.Exit(code)
}

var sharedPlane = sync.OnceValues(func() (*controlplane.ControlPlane, error) {
	plane, err := controlplane.Start(context.Background(), controlplane.Options{Dir: filepath.Join(runDir, "controlplane")})
	if err == nil {
		stopPlane = plane.Stop
	}
	return plane, err
})

// binary builds a command from cmd/ once.
func binary(t testing.TB, name string) string {
	t.Helper()
	return programs.Command(t, name)
}

// testProgram builds a command from testdata/ for an image.
func testProgram(t testing.TB, name string) string {
	t.Helper()
	return programs.Static(t, "./test/e2e/testdata/"+name)
}
