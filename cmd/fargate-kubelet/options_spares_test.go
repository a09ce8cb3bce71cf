package main

import (
	"strings"
	"testing"
)

func TestTheSparesFlags(t *testing.T) {
	const wrapped = "--launcher-image=launcher "
	for args, fault := range map[string]string{
		"--max-spare-vcpus=0":              "",
		wrapped + "--max-spare-vcpus=7.5":  "",
		"--max-spare-vcpus=4":              "set --launcher-image",
		wrapped + "--max-spare-vcpus=-1":   "--max-spare-vcpus is -1",
		wrapped + "--max-spare-vcpus=0.1":  "--max-spare-vcpus is 0.1",
		wrapped + "--max-spare-vcpus=NaN":  "--max-spare-vcpus is NaN",
		wrapped + "--max-spare-vcpus=+Inf": "--max-spare-vcpus is +Inf",
		"--spare-max-age=0s":               "--spare-max-age is 0s",
		"--spare-max-age=25h":              "--spare-max-age is 25h",
	} {
		if _, err := parse(required, strings.Fields(args)...); (err == nil) != (fault == "") || err != nil && !strings.Contains(err.Error(), fault) {
			t.Errorf("%s: got %v, want %q", args, err, fault)
		}
	}
}

func TestExplainSaysWhyAPodWouldGetFewerSpares(t *testing.T) {
	for flags, want := range map[string]string{
		"":                       "set its --max-spare-vcpus",
		"--max-spare-vcpus=0.25": "room for 1 of these 2",
		"--plain":                "only a pod with the launcher",
		"--max-spare-vcpus=0.5":  "",
	} {
		var out strings.Builder
		cmd := rootCommand()
		cmd.SetArgs(strings.Fields("explain -f ../../examples/spares.yaml " + flags))
		cmd.SetOut(&out)
		err := cmd.Execute()
		if said := out.String(); err != nil || !strings.Contains(said, want) || strings.Contains(said, "fargate-kubelet.io/spares") != (want != "") {
			t.Errorf("%q: got %v, and want %q in:\n%s", flags, err, want, said)
		}
	}
}
