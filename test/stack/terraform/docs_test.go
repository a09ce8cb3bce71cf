//go:build stack

package terraform_test

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

var update = flag.Bool("update", false, "rewrite the lists in docs/terraform.md")

const generatedFrom = "<!-- The rest is generated: go test -tags stack ./test/stack/terraform -run TestDocs -update -->\n"

func TestDocsListEveryInputAndOutput(t *testing.T) {
	path := filepath.Join(repository, "docs", "terraform.md")
	page, err := os.ReadFile(path)
	must(t, err)
	prose, lists, found := strings.Cut(string(page), generatedFrom)
	if !found {
		t.Fatalf("%s lacks the line %q", path, generatedFrom)
	}
	want := section(t, "The module", "terraform") + section(t, "The EKS example", "terraform/examples/eks")
	if *update {
		must(t, os.WriteFile(path, []byte(prose+generatedFrom+want), 0o644))
	} else if diff := cmp.Diff(want, lists); diff != "" {
		t.Fatalf("%s is out of date; run this test with -update (-module +page):\n%s", path, diff)
	}
}

func TestDocsHaveAnEntryForEveryAlarm(t *testing.T) {
	alarms, err := os.ReadFile(filepath.Join(repository, "terraform", "alarms.tf"))
	must(t, err)
	runbook, err := os.ReadFile(filepath.Join(repository, "docs", "runbook.md"))
	must(t, err)
	links := regexp.MustCompile(`runbook += "(.+)"`).FindAllStringSubmatch(string(alarms), -1)
	if len(links) == 0 {
		t.Fatal("no alarm names an entry of the runbook")
	}
	for _, link := range links {
		if !strings.Contains(strings.ToLower(string(runbook)), "\n## "+strings.ReplaceAll(link[1], "-", " ")+"\n") {
			t.Errorf("the runbook has no heading for #%s", link[1])
		}
	}
}

// section lists a module's names. The page leaves their meaning to the module's own descriptions.
func section(t *testing.T, title, dir string) string {
	var required, optional, outputs []string
	for _, b := range blocks(t, dir, "variables.tf", "variable") {
		if b.has("default") {
			optional = append(optional, b.name)
		} else {
			required = append(required, b.name)
		}
	}
	for _, b := range blocks(t, dir, "outputs.tf", "output") {
		outputs = append(outputs, b.name)
	}
	item := func(label, file string, names []string) string {
		return fmt.Sprintf("- [%s](../%s/%s): `%s`\n", label, dir, file, strings.Join(names, "`, `"))
	}
	return "\n## " + title + "\n\n" +
		item("Required inputs", "variables.tf", required) +
		item("Optional inputs", "variables.tf", optional) +
		item("Outputs", "outputs.tf", outputs)
}

type block struct{ name, body string }

// blocks requires each block to have a description. It relies on the layout that tofu fmt and tflint enforce.
func blocks(t *testing.T, dir, file, kind string) []block {
	source, err := os.ReadFile(filepath.Join(repository, dir, file))
	must(t, err)
	var found []block
	for _, match := range regexp.MustCompile(`(?ms)^`+kind+` "(\w+)" \{$(.*?)^\}`).FindAllStringSubmatch(string(source), -1) {
		b := block{match[1], match[2]}
		if !b.has("description") {
			t.Errorf("%s/%s: %s has no description", dir, file, b.name)
		}
		found = append(found, b)
	}
	return found
}

func (b block) has(attribute string) bool {
	return regexp.MustCompile(`(?m)^  ` + attribute + ` += `).MatchString(b.body)
}
