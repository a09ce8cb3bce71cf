//go:build stack

package e2e

import (
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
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

func TestChartUpgradeGivesServicesToANodeWithOlderRoles(t *testing.T) {
	in := start(t, options{real: true, noNode: true}).prepareInstallation()
	// Without Services the roles are an older chart's. The replica is not told, as when only the image is upgraded.
	in.helm("install", "main", chartDir, in.sandboxValues(), "--set=services.enabled=false")
	replica := in.releasePods("main", "node", 2, exists)[0]
	node := &replica.Spec.Containers[0]
	node.Env = slices.DeleteFunc(node.Env, func(v corev1.EnvVar) bool { return v.Name == "FARGATE_KUBELET_SERVICES" })
	in.runReplica(replica)
	in.waitNode()

	flags := in.canaryFlags(withLauncher, "--service-account="+in.system+"/"+replica.Spec.ServiceAccountName, "--approve-certificate")
	in.expectLines(in.doctor(flags...), "warn rbac pods run without Services", "fail canary cannot look up .*Event ServicesUnavailable: ")

	in.helm("upgrade", "main", chartDir, in.sandboxValues())
	var out string
	in.eventually("a canary to call a Service, with no restart of the node", func() bool {
		out = in.doctor(flags...)
		return strings.Contains(out, "ok canary looked up the Service")
	})
	in.expectLines(out, "ok rbac")
}
