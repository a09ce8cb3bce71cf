package taskdef

import (
	"fmt"
	"strings"
	"testing"
)

// numbered joins n copies of a text, each with its own number in place of #.
func numbered(n int, text string) string {
	all := make([]string, n)
	for i := range all {
		all[i] = strings.ReplaceAll(text, "#", fmt.Sprint(i))
	}
	return strings.Join(all, ", ")
}

func mountedTimes(n int, volume string) string {
	return "volumes: [" + numbered(n, "{name: v#, "+volume+"}") + "], " + inContainer("volumeMounts: ["+numbered(n, "{name: v#, mountPath: /#}")+"]")
}

func TestLimitsOfOnePod(t *testing.T) {
	const token = "projected: {sources: [{serviceAccountToken: {path: t}}]}"
	for spec, want := range map[string]string{
		inContainer("envFrom: [" + numbered(500, "{secretRef: {name: s#}}") + "]"):    "",
		inContainer("envFrom: [" + numbered(501, "{configMapRef: {name: c#}}") + "]"): "they name 501 ConfigMaps, Secrets and claims",
		"imagePullSecrets: [" + numbered(501, "{name: s#}") + "]":                     "they name 501",
		"imagePullSecrets: [" + numbered(501, "{name: same}") + "]":                   "",
		mountedTimes(501, "persistentVolumeClaim: {claimName: c#}"):                   "they name 501",
		mountedTimes(100, token):                           "",
		mountedTimes(101, token):                           "101 service account tokens",
		inContainer("image: " + strings.Repeat("a", 3000)): "longer than 2048",
		inContainer("ports: [" + numbered(30_000, "{containerPort: #, protocol: UDP}") + "]"):                                                       "more than 262144 bytes",
		"volumes: [{name: v, configMap: {name: c}}], " + inContainer("volumeMounts: ["+numbered(1500, "{name: v, mountPath: /#, subPath: k#}")+"]"): "",
	} {
		_, problem := parseAndBuild(Input{Pod: podOf(t, spec)}, wrapping)
		if (problem == nil) != (want == "") || !strings.Contains(fmt.Sprint(problem), want) {
			t.Errorf("%.80s: got %v, want %q", spec, problem, want)
		}
	}
}
