package e2e

import (
	"fmt"
	"testing"
)

func TestAnyUserBindsPort80UnlessThePodSaysOtherwise(t *testing.T) {
	e := start(t, options{real: true})
	const script = `id -u; httpd -p 80 2>/dev/null && echo bound || echo refused`
	cases := []struct{ name, launcher, sysctls, want string }{
		{"wrapped", "true", "", "bound"},
		{"plain", "false", "", "bound"},
		{"reserved", "true", `{name: net.ipv4.ip_unprivileged_port_start, value: "1024"}`, "refused"},
	}
	for _, c := range cases {
		e.apply(fmt.Sprintf(`
apiVersion: v1
kind: Pod
metadata: {name: %s, annotations: {fargate-kubelet.io/launcher: %q}}
spec:
  restartPolicy: Never
  securityContext: {runAsUser: 1000, sysctls: [%s]}
  containers: [{name: main, image: "busybox:1.37", command: [sh, -c, %q], securityContext: {capabilities: {drop: [ALL]}}}]
`, c.name, c.launcher, c.sysctls, script))
	}
	for _, c := range cases {
		expect(t, c.name, e.finalLogs(c.name, "main"), []string{"1000", c.want})
	}
}
