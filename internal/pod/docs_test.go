package pod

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
	fieldsPage = "../../docs/pod-fields.md"
	tableMark  = "<!-- The rest is written by: go test ./internal/pod -run TestFieldsPage -update -->\n"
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

// rowsFor returns the table of fields for wrapped or for plain pods, with whole paths.
// A path that has rows only in the other table is supported in this one.
func rowsFor(wrapped bool) []row {
	const container = "spec.containers[]."
	return slices.Concat(
		rowsOf(wrapped, "", podRules),
		rowsOf(wrapped, "spec.securityContext.", podSecurityRules),
		rowsOf(wrapped, "spec.volumes[].", volumeRules),
		rowsOf(wrapped, "spec.volumes[].", emptyDirRules),
		rowsOf(wrapped, container, containerRules),
		rowsOf(wrapped, container+"securityContext.", containerSecurityRules),
		rowsOf(wrapped, container+"ports[].", portRules),
		rowsOf(wrapped, container+"env[].", envRules),
		rowsOf(wrapped, container+"envFrom[].", envFromRules),
		rowsOf(wrapped, container+"volumeMounts[].", mountRules),
	)
}

func rowsOf[T any](wrapped bool, prefix string, rules []rule[T]) (rows []row) {
	for _, r := range rules {
		if r.scope.covers(wrapped) {
			r.path = prefix + r.path
			rows = append(rows, r.row)
		}
	}
	return rows
}

func fieldTables() string {
	wrapped, plain := rowsFor(true), rowsFor(false)
	var refused, differing, remarked, plainRefused, plainDiffering []row
	var working []string
	for _, r := range wrapped {
		if !slices.Contains(plain, r) {
			r.why += " †"
		}
		switch {
		case r.support == fieldDiffers:
			differing = append(differing, r)
		case r.support != fieldWorks:
			refused = append(refused, r)
		case r.why != byControlPlane && !strings.HasSuffix(r.why, "as on any node"):
			remarked = append(remarked, r)
		}
	}
	explained := slices.Concat(refused, differing, remarked)
	for _, r := range slices.Concat(wrapped, plain) {
		if !slices.ContainsFunc(explained, func(e row) bool { return e.path == r.path }) {
			working = append(working, r.path)
		}
	}
	for _, r := range plain {
		switch {
		case slices.Contains(wrapped, r):
		case r.support == fieldDiffers:
			plainDiffering = append(plainDiffering, r)
		default:
			plainRefused = append(plainRefused, r)
		}
	}
	return "\n### Refused\n" + table("Why", refused) +
		"\n### Different\n" + table("How", differing) +
		"\n### Supported\n" + table("Remark", remarked) +
		"\nThese work as on any node: " + pathList(working) + ".\n" +
		"\n### Also refused in plain pods\n" + table("Why", plainRefused) +
		"\n### Also different in plain pods\n" + table("How", plainDiffering)
}

// table has one line for each explanation, sorted by its first field.
func table(heading string, rows []row) string {
	paths := map[string][]string{}
	for _, r := range rows {
		paths[r.why] = append(paths[r.why], r.path)
	}
	var lines []string
	for why, list := range paths {
		lines = append(lines, fmt.Sprintf("| %s | %s |\n", pathList(list), strings.ReplaceAll(why, "*", `\*`)))
	}
	slices.Sort(lines)
	return fmt.Sprintf("\n| Fields | %s |\n|---|---|\n%s", heading, strings.Join(lines, ""))
}

var shortenPath = strings.NewReplacer("spec.containers[].", "", "spec.volumes[].", "volumes[].")

func pathList(paths []string) string {
	var short []string
	for _, path := range paths {
		short = append(short, "`"+shortenPath.Replace(path)+"`")
	}
	return strings.Join(unique(short), ", ")
}
