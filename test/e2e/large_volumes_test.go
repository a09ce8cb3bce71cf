package e2e

import (
	"context"
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// podWithCopies projects one key of a ConfigMap to many paths, beside a volume of the ConfigMap "small".
func podWithCopies(name, configMap string, copies int) string {
	items := make([]string, copies)
	for i := range items {
		items[i] = fmt.Sprintf("{key: k, path: p%d}", i)
	}
	return podWithSpec(name, fmt.Sprintf(`terminationGracePeriodSeconds: 1,
  volumes: [{name: copies, projected: {sources: [{configMap: {name: %s, items: [%s]}}]}}, {name: small, configMap: {name: small}}],
  containers: [{name: main, image: "busybox:1.36", volumeMounts: [{name: copies, mountPath: /copies}, {name: small, mountPath: /small}],
    command: [sh, -c, 'while :; do now="now $(wc -c < /copies/p0) $(cat /small/k) $(md5sum < /var/run/secrets/kubernetes.io/serviceaccount/token)";
      [ "$now" = "$last" ] || echo "$now"; last=$now; sleep 0.2; done']}]`, configMap, strings.Join(items, ", ")))
}

func TestAVolumeThatIsTooLarge(t *testing.T) {
	e := start(t, options{real: true, flags: []string{"--token-refresh-interval=2s"}})
	configMaps := e.client.CoreV1().ConfigMaps(e.namespace)
	object := func(name, value string) *corev1.ConfigMap {
		return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string]string{"k": value}}
	}
	set := func(name, value string) {
		_, err := configMaps.Update(t.Context(), object(name, value), metav1.UpdateOptions{})
		must(t, err)
	}
	megabyte := strings.Repeat("x", 1_000_000)
	for name, value := range map[string]string{"large": megabyte, "growing": "x", "small": "one"} {
		_, err := configMaps.Create(t.Context(), object(name, value), metav1.CreateOptions{})
		must(t, err)
	}
	e.apply(podWithCopies("just-over", "large", 26) + podWithCopies("far-over", "large", 300) + podWithCopies("grows", "growing", 26))
	const cause = `MountVolume.SetUp failed for volume "copies" : its files come to `

	// At the start, the status has the cause and no task is launched.
	for name, size := range map[string]string{"just-over": "25 MiB", "far-over": "287 MiB"} {
		pod := e.waitPod(name, func(p *corev1.Pod) bool {
			return waitingFor("ContainerCreating")(p) && strings.Contains(p.Status.ContainerStatuses[0].State.Waiting.Message, cause+size)
		})
		expect(t, "the tasks of "+name, len(e.tasks(pod)), 0)
	}

	// A running pod gets an Event and keeps the files that it has. Its other volumes and its token go on.
	pod := e.waitPod("grows", ready)
	e.waitLog(pod, "main", "now 1 one")
	set("growing", megabyte)
	expect(t, "the Event has the cause", strings.Contains(e.waitEvent(pod, "FailedMount").Message, cause+"25 MiB"), true)
	set("small", "two")
	first := e.waitLog(pod, "main", "now 1 two")
	e.eventually("a new token", func() bool {
		lines := e.logs(pod, "main")
		return strings.HasPrefix(lines[len(lines)-1], "now 1 two") && lines[len(lines)-1] != first
	})
	expect(t, "the pod", e.columns("grows"), "1/1 Running 0")

	// Both recover once the volume fits, the one that runs at 20 MB.
	e.kubectl("delete", "pod", "far-over")
	set("growing", megabyte[:770_000])
	set("large", "xx")
	e.waitLog(pod, "main", "now 770000 two")
	e.waitLog(e.waitPod("just-over", ready), "main", "now 2 two")
}

func TestASignalEndsExplainWhileItWaitsForInput(t *testing.T) {
	t.Parallel()
	program := binary(t, "fargate-kubelet")
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT} {
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		cmd := exec.CommandContext(ctx, program, "explain", "-f", "-")
		input, err := cmd.StdinPipe()
		must(t, err)
		must(t, cmd.Start())
		// More than a pipe holds, so the write ends only once explain is reading.
		_, err = input.Write([]byte(strings.Repeat(" ", 2<<20)))
		must(t, err)
		must(t, cmd.Process.Signal(signal))
		expect(t, "the end at "+signal.String(), fmt.Sprint(cmd.Wait()), "exit status 1")
	}
}
