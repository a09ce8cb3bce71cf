//go:build stack

package alerts

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/fargate-kubelet/fargate-kubelet/internal/metrics"
)

// A query is an expression and the text that shows its labels.
type query struct{ owner, expr, text string }

func panelQueries(t *testing.T) (queries []query) {
	t.Helper()
	var dashboard struct {
		Panels []struct {
			Title   string
			Targets []struct{ Expr, LegendFormat string }
		}
	}
	must(t, json.Unmarshal([]byte(read(t, dashboardPath)), &dashboard))
	variables := strings.NewReplacer("$__rate_interval", "1m", "$node", ".+")
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, query{panel.Title, variables.Replace(target.Expr), target.LegendFormat})
		}
	}
	if len(queries) == 0 {
		t.Fatal("the dashboard has no queries")
	}
	return queries
}

// captures returns the first group of each match.
func captures(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

// registered maps each series name to its labels. It asks for descriptions,
// because a scrape leaves out a vector that has no series yet.
func registered() map[string][]string {
	descriptions := make(chan *prometheus.Desc)
	go func() {
		defer close(descriptions)
		metrics.New().Registry.Describe(descriptions)
	}()
	labels := map[string][]string{up: {"job", "node"}}
	for d := range descriptions {
		name := captures(`fqName: "(\w+)"`, d.String())[0]
		labels[name] = append(captures(`(\w+)`, captures(`variableLabels: \{(.*?)\}`, d.String())[0]), "job", "node")
	}
	families, _ := metrics.New().Registry.Gather()
	for _, family := range families {
		if name := family.GetName(); family.GetMetric()[0].GetHistogram() != nil {
			labels[name+"_count"], labels[name+"_sum"] = labels[name], labels[name]
			labels[name+"_bucket"] = append(slices.Clone(labels[name]), "le")
			delete(labels, name)
		}
	}
	return labels
}

func TestEveryMetricAndLabelExists(t *testing.T) {
	known, documented := registered(), read(t, root+"/docs/metrics.md")
	queries := panelQueries(t)
	for _, r := range shippedRules(t).rules() {
		queries = append(queries, query{r.Alert, r.Expr, r.Annotations["description"]})
	}
	for _, q := range queries {
		selectors := regexp.MustCompile(`(\w+)\{([^}]*)\}`).FindAllStringSubmatch(q.expr, -1)
		if n := len(captures(`\b(up|`+metricPrefix+`\w+)\b`, q.expr)); n == 0 || n != len(selectors) || n != strings.Count(q.expr, jobMatcher) {
			t.Errorf("%s: each selector must name one of our metrics and have %s", q.owner, jobMatcher)
		}
		var available []string
		for _, selector := range selectors {
			labels, found := known[selector[1]]
			if !found {
				t.Errorf("%s: no metric %s", q.owner, selector[1])
			}
			available = append(available, labels...)
			for _, label := range captures(`(\w+)[=!]`, selector[2]) {
				if !slices.Contains(labels, label) {
					t.Errorf("%s: %s has no label %s", q.owner, selector[1], label)
				}
			}
		}
		grouped := captures(`(\w+)`, strings.Join(captures(`\b(?:by|on) \(([^)]*)\)`, q.expr), ","))
		for _, label := range grouped {
			if !slices.Contains(available, label) {
				t.Errorf("%s groups by %s, which its metrics lack", q.owner, label)
			}
		}
		for _, label := range slices.Concat(captures(`\$labels\.(\w+)`, q.text), captures(`\{\{(\w+)\}\}`, q.text)) {
			if !slices.Contains(grouped, label) {
				t.Errorf("%s shows %s, which its result lacks", q.owner, label)
			}
		}
	}
	for _, name := range captures(`\b(`+metricPrefix+`\w+)`, read(t, root+"/docs/runbook.md")) {
		if known[name] == nil {
			t.Errorf("the runbook names %s, which does not exist", name)
		}
	}
	for name := range known {
		short, ours := strings.CutPrefix(regexp.MustCompile(`_(bucket|count|sum)$`).ReplaceAllString(name, ""), metricPrefix)
		if ours && !strings.Contains(documented, "`"+short+"`") {
			t.Errorf("docs/metrics.md lacks %s", short)
		}
	}
}

func TestRunbookHasEveryAlertAndWaitingReason(t *testing.T) {
	runbook := read(t, root+"/docs/runbook.md")
	for _, r := range shippedRules(t).rules() {
		if link := r.Annotations["runbook_url"]; !strings.HasSuffix(link, "/docs/runbook.md#"+strings.ToLower(r.Alert)) {
			t.Errorf("%s links to %s", r.Alert, link)
		}
		if !strings.Contains(runbook, "\n## "+r.Alert+"\n") {
			t.Errorf("the runbook has no heading %s", r.Alert)
		}
	}
	headings := captures(`(?m)^##+-(.+)$`, strings.ToLower(strings.ReplaceAll(runbook, " ", "-")))
	for _, anchor := range captures(`\]\(#(.+?)\)`, runbook) {
		if !slices.Contains(headings, anchor) {
			t.Errorf("the runbook's link #%s has no heading", anchor)
		}
	}
	reasons := captures(`Reason\w+ += "(\w+)"`, read(t, root+"/internal/task/launch.go"))
	if len(reasons) == 0 {
		t.Fatal("found no waiting reasons")
	}
	for _, reason := range reasons {
		if !strings.Contains(runbook, "\n| `"+reason+"`") {
			t.Errorf("the runbook has no row for %s", reason)
		}
	}
}

// A matcher on a value that the node never sets would silence its alert.
func TestMatchedLabelValuesExist(t *testing.T) {
	setIn := map[string][]string{
		"result":  {"syncer/internal/driver/sync.go"},
		"verb":    {"syncer/internal/driver/sync.go"},
		"phase":   {"syncer/gauges.go"},
		"outcome": {"internal/metrics/metrics.go"},
		"source":  {"internal/task/snapshot.go"},
		"cause":   {"syncer/internal/decide/stopcause.go", "syncer/gauges.go"},
	}
	for _, r := range shippedRules(t).rules() {
		for _, matcher := range regexp.MustCompile(`(\w+)[=!][=~]?"([^"]*)"`).FindAllStringSubmatch(strings.ReplaceAll(r.Expr, jobMatcher, ""), -1) {
			var source string
			for _, path := range setIn[matcher[1]] {
				source += read(t, root+"/"+path)
			}
			for value := range strings.SplitSeq(matcher[2], "|") {
				if !strings.Contains(source, `"`+value+`"`) && !strings.Contains(source, "corev1.Pod"+value) {
					t.Errorf("%s: the node never sets %s=%q", r.Alert, matcher[1], value)
				}
			}
		}
	}
}
