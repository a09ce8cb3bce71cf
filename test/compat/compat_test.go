//go:build compat

// Package compat compares this tree with each release: whatever a user could name there must still
// be here. Both sides are read by the same code, so no list is kept by hand.
package compat

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/fargate-kubelet/fargate-kubelet/internal/devtools"
)

const repository = "../.."

// A tree is one version of the project: its files, and its built commands.
type tree struct{ source, bin string }

// A list is one kind of thing that users depend on.
type list struct {
	// offers is what a user may use. A later version must keep each.
	offers []string
	// demands is what a user must give. A later version must add none.
	demands []demand
}

// A demand is a required input. It applies to everyone, or only to the users of the offer that contains it.
type demand struct{ what, within string }

func (l *list) offer(words ...string) { l.offers = append(l.offers, strings.Join(words, " ")) }

func TestNothingReleasedIsBroken(t *testing.T) {
	now := build(t, repository)
	for _, release := range releases(t) {
		for _, broken := range compare(t, tree{release.Source, release.Bin}, now) {
			t.Errorf("since release %s: %s", release.Name, broken)
		}
	}
}

// compare returns all that would break for a user who moves from one tree to the other.
func compare(t *testing.T, before, after tree) []string {
	broken := incompatibleGo(t, before, after)
	for name, read := range map[string]func(*testing.T, tree) list{
		"flags":                 flags,
		"variables and metrics": variablesAndMetrics,
		"alerts":                alerts,
		"annotations":           annotations,
		"chart values":          chartValues,
		"chart objects":         func(t *testing.T, tr tree) list { return chartObjects(t, tr, before) },
		"Terraform names":       terraform,
	} {
		was, is := read(t, before), read(t, after)
		if len(was.offers) == 0 {
			t.Fatalf("found no %s in %s", name, before.source)
		}
		t.Logf("%s: %d before, %d after", name, len(was.offers), len(is.offers))
		for _, offer := range was.offers {
			if !slices.Contains(is.offers, offer) {
				broken = append(broken, "gone: "+offer)
			}
		}
		for _, d := range is.demands {
			if !slices.Contains(was.demands, d) && (d.within == "" || slices.Contains(was.offers, d.within)) {
				broken = append(broken, "now required: "+d.what)
			}
		}
	}
	slices.Sort(broken)
	return slices.Compact(broken)
}

func releases(t *testing.T) []devtools.Release {
	all, err := devtools.Releases(t.Context())
	must(t, err)
	return all
}

func build(t *testing.T, source string) tree {
	source, err := filepath.Abs(source)
	must(t, err)
	built := tree{source, t.TempDir()}
	built.run(t, "go", "build", "-buildvcs=false", "-o", built.bin+"/", "./cmd/fargate-kubelet", "./cmd/fargate-sandbox")
	return built
}

// run returns the output of a program that must succeed.
func (tr tree) run(t *testing.T, program string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, args...)
	var complaint strings.Builder
	cmd.Dir, cmd.Stderr = tr.source, &complaint
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s in %s: %v\n%s", cmd, tr.source, err, &complaint)
	}
	return string(out)
}

func (tr tree) read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(tr.source, path))
	must(t, err)
	return string(text)
}

// files lists the paths with a suffix, apart from those in hidden folders.
func (tr tree) files(t *testing.T, suffix string) (paths []string) {
	must(t, fs.WalkDir(os.DirFS(tr.source), ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
		case entry.IsDir() && path != "." && strings.HasPrefix(entry.Name(), "."):
			return fs.SkipDir
		case !entry.IsDir() && strings.HasSuffix(path, suffix):
			paths = append(paths, path)
		}
		return err
	}))
	return paths
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
