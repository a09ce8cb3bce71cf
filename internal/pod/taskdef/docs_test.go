package taskdef

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "rewrite the table in docs/pod-fields.md")

const (
	fieldsPage = "../../../docs/pod-fields.md"
	tableMark  = "<!-- The rest is written by: go test ./internal/pod/taskdef -run TestFieldsPage -update -->\n"
)

func TestFieldsPage(t *testing.T) {
	page, err := os.ReadFile(fieldsPage)
	if err != nil {
		t.Fatal(err)
	}
	prose, table, found := strings.Cut(strings.ReplaceAll(string(page), "\r\n", "\n"), tableMark)
	switch want := fieldTables(); {
	case !found:
		t.Fatalf("the page lacks the line %s", tableMark)
	case *update:
		if err := os.WriteFile(fieldsPage, []byte(prose+tableMark+want), 0o644); err != nil {
			t.Fatal(err)
		}
	case table != want:
		t.Error("docs/pod-fields.md is out of date: run this test with -update")
	}
}

func fieldTables() string {
	wrapped, plain := Fields(true), Fields(false)
	var paths []string
	for _, f := range slices.Concat(wrapped, plain) {
		paths = append(paths, f.Path)
	}
	slices.Sort(paths)
	paths = slices.Compact(paths)
	sections := [][2]string{{"Pod", ""}, {"Volumes", "spec.volumes[]."}, {"Containers and init containers", "spec.containers[]."}}
	var out strings.Builder
	for _, section := range sections {
		fmt.Fprintf(&out, "\n### %s\n\n| Field | Wrapped | Plain |\n|---|---|---|\n", section[0])
		for _, path := range paths {
			name, inSection := strings.CutPrefix(path, section[1])
			if !inSection || (section[1] == "" && strings.Contains(path, "[].")) {
				continue
			}
			first, second := cell(wrapped, path), cell(plain, path)
			if first == second && first != "Supported" {
				second = "As wrapped"
			}
			fmt.Fprintf(&out, "| `%s` | %s | %s |\n", name, first, second)
		}
	}
	return out.String()
}

func cell(table []Field, path string) string {
	var lines []string
	for support, label := range []string{Supported: "Supported", Different: "**Different**", NeedsLauncher: "**Refused**", Impossible: "**Refused**"} {
		for _, f := range table {
			if f.Path == path && f.Support == Support(support) && f.Why != asOnAnyNode {
				lines = append(lines, label+": "+strings.ReplaceAll(f.Why, "*", `\*`))
			}
		}
	}
	if len(lines) == 0 {
		return "Supported"
	}
	if !strings.HasPrefix(lines[0], "Supported") && slices.Contains(table, Field{Path: path, Why: asOnAnyNode}) {
		lines = append(lines, "Otherwise supported")
	}
	return strings.Join(lines, "<br>")
}
