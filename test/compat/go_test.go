//go:build compat

package compat

import (
	"go/scanner"
	"go/token"
	"go/types"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/exp/apidiff"
	"golang.org/x/tools/go/packages"
)

// incompatibleGo runs apidiff on every package that another module can import.
func incompatibleGo(t *testing.T, before, after tree) (broken []string) {
	was, is := exportedPackages(t, before), exportedPackages(t, after)
	t.Logf("Go packages: %d before, %d after", len(was), len(is))
	for path, old := range was {
		if is[path] == nil {
			broken = append(broken, "gone: package "+path)
			continue
		}
		for _, change := range apidiff.Changes(old, is[path]).Changes {
			if !change.Compatible && !onlyMovesInternalTypes(change.Message) {
				broken = append(broken, "package "+old.Name()+": "+change.Message)
			}
		}
	}
	return broken
}

const modulePath = "github.com/fargate-kubelet/fargate-kubelet/"

// movedTypes gives the new home of each internal type that a released signature names. Another
// module cannot import either package, so none of its code spells their paths.
var movedTypes = strings.NewReplacer(
	modulePath+"internal/task.Verdict", modulePath+"internal/pod.Verdict",
	modulePath+"internal/task.LaunchRequest", modulePath+"internal/intent.LaunchRequest",
	modulePath+"internal/task.Link", modulePath+"internal/intent.Link",
	modulePath+"internal/task.Report", modulePath+"internal/intent.Report",
	modulePath+"internal/channel.Event", modulePath+"internal/launcher/channel.Event",
)

var changedSignature = regexp.MustCompile(`: changed from (.+) to (.+)$`)

// onlyMovesInternalTypes reports whether movedTypes is the whole difference between two signatures.
func onlyMovesInternalTypes(message string) bool {
	sides := changedSignature.FindStringSubmatch(message)
	return sides != nil && sides[1] != sides[2] && movedTypes.Replace(sides[1]) == sides[2]
}

func TestOnlyAListedMoveIsExcused(t *testing.T) {
	for after, want := range map[string]bool{
		"func(" + modulePath + "internal/intent.Report)":      true,
		"func(" + modulePath + "internal/intent.Status)":      false,
		"func(" + modulePath + "internal/pod.Report)":         false,
		"func(*" + modulePath + "internal/intent.Report)":     false,
		"func(" + modulePath + "internal/intent.Report, int)": false,
		"func(" + modulePath + "syncer.Report)":               false,
	} {
		if got := onlyMovesInternalTypes("F: changed from func(" + modulePath + "internal/task.Report) to " + after); got != want {
			t.Errorf("%s: got %t", after, got)
		}
	}
}

var notExported = regexp.MustCompile(`/(internal|test)(/|$)`)

func exportedPackages(t *testing.T, tr tree) map[string]*types.Package {
	var paths []string
	for path := range strings.FieldsSeq(tr.run(t, "go", "list", "-buildvcs=false", "-f", `{{if ne .Name "main"}}{{.ImportPath}}{{end}}`, "./...")) {
		if !notExported.MatchString(path) {
			paths = append(paths, path)
		}
	}
	loaded, err := packages.Load(&packages.Config{Context: t.Context(), Dir: tr.source, Mode: packages.NeedName | packages.NeedTypes}, paths...)
	must(t, err)
	if packages.PrintErrors(loaded) > 0 {
		t.Fatalf("cannot load the packages of %s", tr.source)
	}
	found := map[string]*types.Package{}
	for _, p := range loaded {
		found[p.PkgPath] = p.Types
	}
	return found
}

var annotationKey = regexp.MustCompile(`^"((fargate-kubelet\.io|[a-z.]+\.amazonaws\.com)/[\w.-]+)"$`)

// annotations lists the keys in this project's domain and in AWS's that the product's code names.
func annotations(t *testing.T, tr tree) (l list) {
	for _, path := range tr.files(t, ".go") {
		if strings.HasSuffix(path, "_test.go") || strings.HasPrefix(path, "test/") || strings.HasPrefix(path, "internal/sandbox/") {
			continue
		}
		source := []byte(tr.read(t, path))
		var s scanner.Scanner
		s.Init(token.NewFileSet().AddFile(path, -1, len(source)), source, nil, 0)
		for _, kind, text := s.Scan(); kind != token.EOF; _, kind, text = s.Scan() {
			if key := annotationKey.FindStringSubmatch(text); key != nil {
				l.offer("annotation or label", key[1])
			}
		}
	}
	return l
}
