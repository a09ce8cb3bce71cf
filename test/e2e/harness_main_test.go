// Package e2e tests the real fargate-kubelet binary against a real control
// plane and local AWS. A test begins with start, and runs beside the others.
package e2e

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/controlplane"
)

const repositoryRoot = "../.."

var (
	runDir    string
	stopPlane = func() {}
	// noContainers says why real containers are unavailable, if they are.
	noContainers error
)

func TestMain(m *testing.M) {
	// Modules are fetched first, as there is no internet inside the namespaces. The builds report what is missing.
	_ = goCommand("list", "-buildvcs=false", "-deps", "./cmd/...").Run()
	var err error
	if noContainers, err = sandbox.Isolate(context.Background()); err == nil {
		runDir, err = os.MkdirTemp("", "fargate-e2e-")
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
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

var builds sync.Map

// binary builds a command from cmd/ once, with the race detector if the tests have it.
// The launcher runs in any image, so it is static, which rules the detector out.
func binary(t testing.TB, name string) string {
	t.Helper()
	return buildOnce(t, "./cmd/"+name, name == "fargate-launcher")
}

// testProgram builds a command from testdata/ for an image.
func testProgram(t testing.TB, name string) string {
	t.Helper()
	return buildOnce(t, "./test/e2e/testdata/"+name, true)
}

func buildOnce(t testing.TB, pkg string, static bool) string {
	t.Helper()
	path := filepath.Join(runDir, filepath.Base(pkg))
	build, _ := builds.LoadOrStore(pkg, sync.OnceValue(func() error {
		args := []string{"build", "-buildvcs=false", "-o", path}
		// The flag is that of a release, or of the tests, so that dependencies are compiled once.
		if static || builtWith("-trimpath") {
			args = append(args, "-trimpath")
		}
		if !static && builtWith("-race") {
			args = append(args, "-race")
		}
		cmd := goCommand(append(args, pkg)...)
		if static {
			cmd.Env = append(cmd.Environ(), "CGO_ENABLED=0")
		}
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("build %s: %w\n%s", pkg, err, out)
		}
		return dependOnSources(pkg)
	}))
	must(t, build.(func() error)())
	return path
}

func builtWith(flag string) bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: flag, Value: "true"})
}

// dependOnSources reads the folders that a command is built from. go test
// reuses a result until a file that the test read changes, and cannot see
// what go build read.
func dependOnSources(pkg string) error {
	out, err := goCommand("list", "-deps", "-f", "{{if and .Module .Module.Main}}{{.Dir}}\n{{end}}", pkg).Output()
	if err != nil {
		return fmt.Errorf("list the sources of %s: %w", pkg, err)
	}
	for dir := range strings.Lines(string(out)) {
		if _, err := os.ReadDir(strings.TrimSuffix(dir, "\n")); err != nil {
			return err
		}
	}
	_, err = os.Stat(filepath.Join(repositoryRoot, "go.mod"))
	return err
}

func goCommand(args ...string) *exec.Cmd {
	cmd := exec.Command("go", args...)
	cmd.Dir = repositoryRoot
	return cmd
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
