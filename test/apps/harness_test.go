//go:build apps

// Package apps runs programs that were not written for this project, as pods in the sandbox.
package apps

import (
	"context"
	"errors"
	"fmt"
	"os"
	"testing"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox"
	"github.com/fargate-kubelet/fargate-kubelet/test/internal/harness"
)

var (
	programs harness.Programs
	must     = harness.Must
)

// fetch does at once what needs the internet, and keeps the outcome for the tests that use it.
// Call it in the declaration of a package's variable, which comes before sandbox.Isolate. That
// starts the program again with no internet, so get must then find its result in a cache.
func fetch[T any](get func(context.Context) (T, error)) func(testing.TB) T {
	if os.Geteuid() != 0 { // said before the long builds
		exitOn(errors.New("the programs run as several users, which the sandbox can do only as root"))
	}
	result, err := get(context.Background())
	if err != nil {
		fmt.Fprintln(os.Stderr, err) // the second start can only blame the lack of internet
	}
	return func(t testing.TB) T {
		t.Helper()
		must(t, err)
		return result
	}
}

func TestMain(m *testing.M) {
	harness.FetchModules()
	noContainers, err := sandbox.Isolate(context.Background())
	exitOn(err)
	// If the tests skipped, a run that had started no program would pass.
	if noContainers != nil {
		exitOn(fmt.Errorf("the programs need real containers: %w", noContainers))
	}
	programs.Dir, err = os.MkdirTemp("", "fargate-apps-")
	exitOn(err)
	code := m.Run()
	_ = os.RemoveAll(programs.Dir)
	os.Exit(code)
}

func exitOn(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// env is a sandbox of the test's own, with real containers, in which an unknown image fails to pull.
type env struct {
	harness.Env
	node *sandbox.Node
}

// start returns once the node, which gets the flags, is Ready and the namespace admits pods.
func start(t *testing.T, flags ...string) env {
	t.Helper()
	stack, err := sandbox.Start(t.Context(), sandbox.Options{
		Dir: t.TempDir(), Containers: true,
		Binary: programs.Command(t, "fargate-kubelet"), Launcher: programs.Command(t, "fargate-launcher"),
	})
	must(t, err)
	t.Cleanup(stack.Stop)
	e := env{Env: harness.Env{Stack: stack, T: t, Namespace: "apps", NodeName: sandbox.DefaultNodeName}}
	t.Cleanup(e.KillAndReport)
	e.Watch = e.CreateNamespace()
	e.node, err = e.StartNode(sandbox.NodeOptions{Flags: append([]string{"--log-level=debug"}, flags...)})
	must(t, err)
	must(t, e.node.WaitReady(t.Context()))
	e.WaitServiceAccount()
	return e
}
