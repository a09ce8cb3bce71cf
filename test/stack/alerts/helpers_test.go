//go:build stack

// Package alerts tests the alerting rules, the dashboard and the runbook.
package alerts

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/fargate-kubelet/fargate-kubelet/internal/devtools"
)

const (
	root          = "../../.."
	chart         = root + "/charts/fargate-kubelet"
	rulesPath     = chart + "/files/alerts.yaml"
	dashboardPath = chart + "/files/dashboard.json"
	jobMatcher    = `job="fargate-kubelet"`
	alertPrefix   = "FargateKubelet"
	metricPrefix  = "fargate_kubelet_"
)

type ruleFile struct {
	Groups []struct {
		Name     string  `json:"name"`
		Interval string  `json:"interval,omitempty"`
		Rules    []*rule `json:"rules"`
	} `json:"groups"`
}

type rule struct {
	Alert       string            `json:"alert"`
	Expr        string            `json:"expr"`
	For         string            `json:"for"`
	Labels      map[string]string `json:"labels"`
	Annotations map[string]string `json:"annotations"`
}

func (f ruleFile) rules() (all []*rule) {
	for _, group := range f.Groups {
		all = append(all, group.Rules...)
	}
	return all
}

func shippedRules(t *testing.T) (file ruleFile) {
	t.Helper()
	must(t, yaml.UnmarshalStrict([]byte(read(t, rulesPath)), &file))
	return file
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	must(t, err)
	return string(text)
}

func writeYAML(t *testing.T, value any) (path string) {
	t.Helper()
	text, err := yaml.Marshal(value)
	must(t, err)
	path = filepath.Join(t.TempDir(), "file.yaml")
	must(t, os.WriteFile(path, text, 0o600))
	return path
}

func run(t *testing.T, program string, args ...string) []byte {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), program, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %s: %v\n%s", filepath.Base(program), args[0], err, out)
	}
	return out
}

func prometheusProgram(t *testing.T, name string) string {
	t.Helper()
	return filepath.Join(devtools.Paths(t, "prometheus")[0], name)
}
