//go:build stack

package e2e

import (
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	"sigs.k8s.io/yaml"
)

func TestChartGrantsWhatServicesNeedOnlyWhileTheyAreOn(t *testing.T) {
	t.Parallel()
	for setting, want := range map[string]struct {
		granted          bool
		services, domain string
	}{
		"services.enabled=true":  {true, "", "prod.example"},
		"services.enabled=false": {false, "false", "prod.example"},
		"launcher.enabled=false": {false, "", "prod.example"},
		// This is what --reuse-values leaves of an older chart's values.
		"services=null": {true, "", ""},
	} {
		render := func(file string) []byte {
			out, err := helmCommand(t, "template", chartDir, fullValues, "--set", setting, "--show-only=templates/"+file).CombinedOutput()
			if err != nil {
				t.Fatalf("with %s: %v\n%s", setting, err, out)
			}
			return out
		}
		expect(t, "with "+setting+", it may watch endpoints", strings.Contains(string(render("rbac.yaml")), "endpointslices"), want.granted)
		var deployment appsv1.Deployment
		must(t, yaml.UnmarshalStrict(render("deployment.yaml"), &deployment))
		node := deployment.Spec.Template.Spec.Containers[0]
		variables := map[string]string{}
		for _, variable := range node.Env {
			variables[strings.TrimPrefix(variable.Name, "FARGATE_KUBELET_")] = variable.Value
		}
		expect(t, "with "+setting+", the variables", []string{variables["SERVICES"], variables["CLUSTER_DOMAIN"]}, []string{want.services, want.domain})
		// An older image ignores a variable that it does not know, but refuses a flag.
		expect(t, "with "+setting+", the arguments", node.Args, []string{"run", "--reconcile-interval=30s"})
	}
}
