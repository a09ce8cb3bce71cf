//go:build stack

package e2e

import (
	"regexp"
	"strings"
	"testing"
)

func TestChartCapsSpares(t *testing.T) {
	t.Parallel()
	variable := regexp.MustCompile(`FARGATE_KUBELET_MAX_SPARE_VCPUS"?\s+value: "(.*)"`)
	for setting, want := range map[string]string{
		"spares.maxVcpus=16": "16", "launcher.enabled=true": "7.5", "spares.maxVcpus=0": "", "spares=null": "", "launcher.enabled=false": "",
	} {
		out, err := helmCommand(t, "template", chartDir, fullValues, "--set", setting, "--show-only=templates/deployment.yaml").CombinedOutput()
		must(t, err)
		var got string
		if match := variable.FindSubmatch(out); match != nil {
			got = string(match[1])
		}
		expect(t, "the cap with "+setting, got, want)
	}
	for _, setting := range []string{"spares.maxVcpus=-1", "spares.maxVcpus=many"} {
		if out, err := helmCommand(t, "template", chartDir, fullValues, "--set", setting).CombinedOutput(); err == nil || !strings.Contains(string(out), "maxVcpus") {
			t.Errorf("with %s: %v\n%s", setting, err, out)
		}
	}
}
