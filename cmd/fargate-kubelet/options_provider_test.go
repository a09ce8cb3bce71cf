package main

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"
)

const queueFlag = "--queue-url=https://sqs.eu-west-1.amazonaws.com/111122223333/events"

func parseFile(t *testing.T, content string, variables map[string]string, args ...string) (string, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "fargate.toml")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	o, err := parse(variables, append(args, queueFlag, "--provider", "aws", "--provider-config", path)...)
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("%s %s %s %v %v %t %s %s %s %s %s %s", o.node.Name, o.region, o.node.Cluster, o.node.Subnets, o.node.SecurityGroups, o.node.AssignPublicIP,
		o.node.ExecutionRoleARN, o.node.LogGroup, o.node.PlatformVersion, o.node.Capacity.Cpu(), o.node.Capacity.Memory(), o.node.Capacity.Pods()), nil
}

func TestTheOldProvidersFileHoweverItIsSaved(t *testing.T) {
	raw, err := os.ReadFile("testdata/fargate.toml")
	if err != nil {
		t.Fatal(err)
	}
	file := strings.ReplaceAll(string(raw), "\r\n", "\n")
	edit := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(file) }
	wide, _ := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\ufeff"+file)))
	const want = "old eu-west-1 pods [subnet-0a1 subnet-0b2] [sg-0c3] true arn:aws:iam::111122223333:role/execution /ecs/pods 1.4.0 200 400Gi 1k"
	for name, content := range map[string]string{
		"as it is":        file,
		"BOM and CRLF":    "\ufeff" + edit("\n", "\r\n"),
		"CR":              edit("\n", "\r"),
		"UTF-16":          string(wide),
		"Latin-1 comment": "# caf\xe9\n" + file,
		"no-break spaces": edit(" = ", "\u00a0=\u00a0"),
		"key spellings":   edit("ClusterName", "cluster_name", "CPU", "cpu", "Region", "REGION"),
		"letter case":     edit("Linux", "linux", "eu-west-1", " EU-West-1"),
		"numbers":         edit(`"200"`, "200.0", `"1000"`, "1_000"),
		"a count's unit":  edit(`"1000"`, `"1k"`),
		"text for others": edit("true", `"True"`, `["sg-0c3"]`, `"sg-0c3"`),
	} {
		if got, err := parseFile(t, content, nil, "--nodename", "old", "--os", "Linux"); got != want {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

func TestFlagsThenVariablesThenTheFileThenItsDefaults(t *testing.T) {
	got, err := parseFile(t, "Subnets = ['subnet-file']\nSecurityGroups = ['sg-file']\nRegion = 'eu-west-1'\nPods = 5\nExecutionRoleArn = ''",
		map[string]string{"FARGATE_KUBELET_SUBNETS": "subnet-variable", "FARGATE_KUBELET_MAX_PODS": "6"}, "--max-pods=7", "--region=us-east-2")
	if want := "virtual-kubelet us-east-2 default [subnet-variable] [sg-file] false   LATEST 20 40Gi 7"; got != want {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestAWrongFileIsExplained(t *testing.T) {
	for line, want := range map[string]string{
		`ClustreName = "a"`:                 `unknown key "ClustreName": the keys are Region, ClusterName,`,
		`LogGroup = "a"`:                    `, CloudWatchLogGroupName, `,
		"Colour = 1\nShape = 2":             `unknown key "Colour"; unknown key "Shape": the keys are Region,`,
		"[aws]\nRegion = 'a'":               `unknown table "aws"`,
		`subnets = ["subnet-b"]`:            "Subnets is set twice",
		`OperatingSystem = "Windows"`:       "Linux tasks only",
		`Region = us-east-1`:                "line 2",
		`Region = "Ireland (EU)"`:           "Region in ",
		`SecurityGroups = ["web"]`:          "SecurityGroups in ",
		`SecurityGroups = [1]`:              "a list of IDs",
		`PlatformVersion = 1.4`:             "double quotes",
		"CloudWatchLogGroupName = '\xe9'":   "UTF-8",
		`AssignPublicIPv4Address = "often"`: "true or false",
		`Memory = 40`:                       `at least "512Mi"`,
		`CPU = "1e999999999"`:               "CPU is",
		`Pods = "e999999999"`:               "Pods is",
		`Pods = 2.5`:                        "whole number",
		"#" + strings.Repeat("-", 64<<10):   "larger than 64 KiB",
		"CPU = " + strings.Repeat("[", 6e4): "TOML",
	} {
		_, err := parseFile(t, "Subnets = ['subnet-a']\n"+line, nil)
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "fargate.toml") {
			t.Errorf("%.40s: got %v, want %s", line, err, want)
		}
	}
}

func TestAWrongOldCommandLineIsExplained(t *testing.T) {
	for line, want := range map[string]string{
		"--provider aws --provider-config fargate.toml": "'fargate-kubelet run --provider ...'",
		"--nodename=old":                    "put 'run' before",
		"run --provider azure":              `--provider "azure"`,
		"run --provider-config absent.toml": "no such file",
	} {
		root := rootCommand()
		root.SetArgs(strings.Fields(line))
		if err := root.Execute(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", line, err, want)
		}
	}
}
