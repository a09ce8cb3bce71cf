//go:build stack

package alerts

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/fargate-kubelet/fargate-kubelet/internal/devtools"
)

type manifest struct {
	Metadata metav1.ObjectMeta `json:"metadata"`
	Spec     ruleFile          `json:"spec"`
	Data     map[string]string `json:"data"`
}

func render(t *testing.T, template string, values object) (m manifest) {
	t.Helper()
	helm, err := devtools.Install(t.Context(), "helm")
	must(t, err)
	must(t, yaml.Unmarshal(run(t, helm[0], "template", "release", chart, "--show-only", "templates/"+template,
		"--values", chart+"/ci/full-values.yaml", "--values", writeYAML(t, values)), &m))
	return m
}

func TestPrometheusRuleIsTheFileNarrowedToItsNode(t *testing.T) {
	const runbook = "https://wiki.example.com/page?title=it's&x=1"
	got := render(t, "prometheusrule.yaml", object{"nodeName": "a", "metrics": object{"prometheusRule": object{"runbookUrl": runbook, "labels": object{"team": "platform"}}}})
	want := shippedRules(t)
	for _, r := range want.rules() {
		r.Expr = strings.ReplaceAll(r.Expr, jobMatcher, jobMatcher+`,node="a"`)
		r.Annotations["runbook_url"] = runbook + "#" + strings.ToLower(r.Alert)
	}
	if diff := cmp.Diff(want, got.Spec); diff != "" {
		t.Error(diff)
	}
	if got.Metadata.Labels["team"] != "platform" {
		t.Errorf("labels: %v", got.Metadata.Labels)
	}

	tests := []object{unitTest("only another node is scraped", map[string][]replica{"b": pair(busy)}, firing{2: nil, 3: {"NodeAbsent"}})}
	troubled := map[string][]replica{"a": pair(busy)}
	for _, s := range scenarios {
		troubled[s.name] = s.replicas
	}
	testRules(t, got.Spec, append(tests, unitTest("other nodes are in every trouble", troubled, never()))...)
}

func TestRunbookLinksDefaultToTheFiles(t *testing.T) {
	got := render(t, "prometheusrule.yaml", object{"metrics": object{"prometheusRule": object{"runbookUrl": ""}}}).Spec.rules()
	for i, want := range shippedRules(t).rules() {
		if diff := cmp.Diff(want.Annotations, got[i].Annotations); diff != "" {
			t.Error(diff)
		}
	}
}

func TestConfigMapHoldsTheDashboard(t *testing.T) {
	got := render(t, "dashboard.yaml", object{})
	if diff := cmp.Diff(map[string]string{"fargate-kubelet.json": read(t, dashboardPath)}, got.Data); diff != "" {
		t.Error(diff)
	}
	if got.Metadata.Labels["grafana_dashboard"] == "" {
		t.Errorf("Grafana's sidecar would not find the labels %v", got.Metadata.Labels)
	}
}
