package e2e

import (
	"fmt"
	"testing"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/localaws"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/registry"
)

func TestInitContainersAndASidecarRunUnderEachReadingOfFargate(t *testing.T) {
	e := start(t, options{real: true})
	must(t, e.Registry.Add("app:1", registry.Image{
		Base: "busybox:1.36", StopSignal: "SIGQUIT",
		Entrypoint: []string{"sh", "-c", `trap 'echo stopped; exit 0' QUIT; echo $(cat /work/order) $0 "$@"; sleep 3600 & wait`},
		Cmd:        []string{"--help", "second"},
	}))
	for name, readings := range map[string]localaws.Readings{
		"command-appended": {ImageCommandAppended: true},
		"running-hidden":   {PendingHidesRunning: true},
	} {
		e.AWS.SetReadings(readings)
		e.apply(fmt.Sprintf(`
apiVersion: v1
kind: Pod
metadata: {name: %s}
spec:
  volumes: [{name: work, emptyDir: {}}]
  initContainers:
    - {name: first, image: "app:1", command: [sh, -c, 'echo first $# >>/work/order', sh], volumeMounts: &work [{name: work, mountPath: /work}]}
    - name: sidecar
      image: busybox:1.36
      restartPolicy: Always
      command: [sh, -c, %q]
      startupProbe: {exec: {command: [grep, sidecar, /work/order]}, periodSeconds: 1, failureThreshold: 90, timeoutSeconds: 30}
      volumeMounts: *work
    - {name: last, image: "busybox:1.36", command: [sh, -c, 'echo last >>/work/order'], volumeMounts: *work}
  containers: [{name: main, image: "app:1", volumeMounts: *work}]
`, name, "echo sidecar >>/work/order; "+forever))
		pod := e.waitPod(name, ready)
		expect(t, name+": the columns", e.columns(name), "2/2 Running 0")
		e.waitLog(pod, "main", "first")

		e.kubectl("delete", "pod", name, "--wait=false")
		expect(t, name+": the outcome", outcome(e.waitGone(pod).Pod), "Succeeded Completed 0")
		e.waitTask(pod, "STOPPED")
		expect(t, name+": the log", e.Logs(e.task(pod), "main"), []string{"first 0 sidecar last --help second", "stopped"})
	}
}
