package harness

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
)

// RepositoryRoot is seen from a package of tests, such as test/e2e.
const RepositoryRoot = "../.."

// FetchModules comes before sandbox.Isolate, as there is no internet inside the namespaces.
// The builds report what is missing.
func FetchModules() { _ = Go("list", "-buildvcs=false", "-deps", "./cmd/...").Run() }

// Go returns a go command that runs in the repository's root.
func Go(args ...string) *exec.Cmd {
	cmd := exec.Command("go", args...)
	cmd.Dir = RepositoryRoot
	return cmd
}

// Programs builds each of the repository's commands once, into Dir.
type Programs struct {
	Dir    string
	builds sync.Map
}

// Command builds a command from cmd/, with the race detector if the tests have it.
// The launcher runs in any image, so it is static, which rules the detector out.
func (p *Programs) Command(t testing.TB, name string) string {
	t.Helper()
	return p.build(t, "./cmd/"+name, name == "fargate-launcher")
}

// Static builds a package, named from the repository's root, for an image.
func (p *Programs) Static(t testing.TB, pkg string) string {
	t.Helper()
	return p.build(t, pkg, true)
}

func (p *Programs) build(t testing.TB, pkg string, static bool) string {
	t.Helper()
	path := filepath.Join(p.Dir, filepath.Base(pkg))
	build, _ := p.builds.LoadOrStore(pkg, sync.OnceValue(func() error {
		args := []string{"build", "-buildvcs=false", "-o", path}
		// The flag is that of a release, or of the tests, so that dependencies are compiled once.
		if static || builtWith("-trimpath") {
			args = append(args, "-trimpath")
		}
		if !static && builtWith("-race") {
			args = append(args, "-race")
		}
		cmd := Go(append(args, pkg)...)
		if static {
			cmd.Env = append(cmd.Environ(), "CGO_ENABLED=0")
		}
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("build %s: %w\n%s", pkg, err, out)
		}
		return dependOnSources(pkg)
	}))
	Must(t, build.(func() error)())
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
	out, err := Go("list", "-deps", "-f", "{{if and .Module .Module.Main}}{{.Dir}}\n{{end}}", pkg).Output()
	if err != nil {
		return fmt.Errorf("list the sources of %s: %w", pkg, err)
	}
	for dir := range strings.Lines(string(out)) {
		if _, err := os.ReadDir(strings.TrimSuffix(dir, "\n")); err != nil {
			return err
		}
	}
	_, err = os.Stat(filepath.Join(RepositoryRoot, "go.mod"))
	return err
}
