//go:build compat

package compat

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// A plant replaces text in the files whose paths end in a suffix. It is made in a copy of the first
// release, which never changes. One that wants nothing is harmless, and must pass.
type plant struct{ suffix, old, new, want string }

var plants = []plant{
	{".go", "ServeProfiles(", "ServePprof(", "package infra: ServeProfiles: removed"},
	{"infra/queue.go", "const QueueBatch = 10", "const QueueBatch = 9", "package infra: QueueBatch: value changed"},

	{"cmd/fargate-kubelet/main.go", "root.AddCommand(drainCommand())", "", "fargate-kubelet drain"},
	{"cmd/fargate-sandbox/up.go", `"dir"`, `"folder"`, "gone: flag fargate-sandbox up --dir string"},
	{"explain.go", `"output", "o"`, `"output", ""`, "gone: flag fargate-kubelet explain -o for --output"},
	{"explain.go", "StringArrayVarP", "StringSliceVarP", "gone: flag fargate-kubelet explain --filename stringArray"},
	{"options_provider.go", `name == "nodename"`, `name == "node"`, "--nodename for --node-name"},
	{"options.go", "flag.Changed ||", `flag.Changed || flag.Name == "log-group" ||`, "gone: variable FARGATE_KUBELET_LOG_GROUP"},

	{"metrics.go", `"leader"`, `"leading"`, "gone: metric fargate_kubelet_leader gauge"},
	{"metrics.go", `"cause"`, `"why"`, "gone: metric fargate_kubelet_tasks_stopped_total label cause"},
	{"metrics.go", `counter("reconcile_drift_total"`, `gauge("reconcile_drift_total"`, "gone: metric fargate_kubelet_reconcile_drift_total counter"},
	{"alerts.yaml", "alert: FargateKubeletSyncStalled", "alert: FargateKubeletStalled", "gone: alert FargateKubeletSyncStalled"},
	{"capacity.go", `"fargate-kubelet.io/spot-fallback"`, `"fargate-kubelet.io/fallback"`, "gone: annotation or label fargate-kubelet.io/spot-fallback"},

	{"values.schema.json", `"valueFrom"`, `"from"`, "gone: chart value .extraEnv[].valueFrom"},
	{"values.schema.json", `, "Never"]`, `]`, "gone: chart value .image.pullPolicy as Never"},
	{"values.schema.json", `"required": ["name"],` + "\n        \"properties\": {\n", `"required": ["name", "value"], "properties": {`, "now required: chart value .extraEnv[].value"},
	{"templates/deployment.yaml", "    matchLabels:\n      {{", "    matchLabels:\n      new: label\n      {{", "gone: chart object Deployment with the selector"},
	{"templates/poddisruptionbudget.yaml", "\n  name: ", "\n  name: new-", "gone: chart object PodDisruptionBudget"},

	{"terraform/variables.tf", `variable "tags"`, `variable "labels"`, "gone: terraform: input tags"},
	{"terraform/variables.tf", "  default     = 17250\n", "", "now required: terraform: input launcher_port"},
	{"terraform/variables.tf", `variable "arch" {`, "variable \"zone\" {\n  type = string\n}\nvariable \"arch\" {", "now required: terraform: input zone"},
	{"terraform/variables.tf", "optional(number)", "number", "now required: terraform: input task_ingress.to_port"},
	{"terraform/outputs.tf", `output "queue_url"`, `output "url"`, "gone: terraform: output queue_url"},
	{"terraform/events.tf", `"aws_sqs_queue" "dead"`, `"aws_sqs_queue" "letters"`, "gone: terraform: address aws_sqs_queue.dead"},
	{"terraform/network.tf", `"tasks" {`, "\"tasks\" {\n  count = 1", "gone: terraform: address aws_security_group.tasks"},
	{"terraform/alarms.tf", "queue-age = {", "age = {", `gone: terraform: address aws_cloudwatch_metric_alarm.this["queue-age"]`},
	{"terraform/main.tf", `resource "aws_cloudwatch_log_group" "this" {`,
		"moved {\n  from = aws_cloudwatch_log_group.this\n  to   = aws_cloudwatch_log_group.pods\n}\nresource \"aws_cloudwatch_log_group\" \"pods\" {", ""},
	{"terraform/variables.tf", `variable "vpc_id" {`,
		"variable \"extra\" {\n  type = map(object({\n    port = number\n  }))\n  default = {}\n}\nvariable \"vpc_id\" {", ""},
}

// Breaking changes are planted here to show that the comparison finds them.
func TestPlantedBreaksAreFound(t *testing.T) {
	first, changed := releases(t)[0], tree{source: t.TempDir()}
	must(t, os.CopyFS(changed.source, os.DirFS(first.Source)))
	for _, p := range plants {
		planted := false
		for _, path := range changed.files(t, p.suffix) {
			if text := changed.read(t, path); strings.Contains(text, p.old) {
				must(t, os.WriteFile(filepath.Join(changed.source, path), []byte(strings.ReplaceAll(text, p.old, p.new)), 0o600))
				planted = true
			}
		}
		if !planted {
			t.Fatalf("no %s holds %q", p.suffix, p.old)
		}
	}

	broken := compare(t, tree{first.Source, first.Bin}, build(t, changed.source))
	explains := func(p plant, found string) bool { return p.want != "" && strings.Contains(found, p.want) }
	for _, p := range plants {
		if p.want != "" && !slices.ContainsFunc(broken, func(found string) bool { return explains(p, found) }) {
			t.Errorf("not found: %s", p.want)
		}
	}
	for _, found := range broken {
		if !slices.ContainsFunc(plants, func(p plant) bool { return explains(p, found) }) {
			t.Errorf("found, and not planted: %s", found)
		}
	}
}
