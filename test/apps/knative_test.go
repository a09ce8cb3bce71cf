//go:build apps

package apps

import (
	"context"
	_ "embed"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/devtools"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/podwatch"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/registry"
	"github.com/fargate-kubelet/fargate-kubelet/test/internal/harness"
)

var knativePaths = fetch(func(ctx context.Context) ([]string, error) { return devtools.Install(ctx, "knative") })

//go:embed testdata/knative.yaml
var knativePod string

// knativeApp dies at once of SIGTERM, so only the preStop hook can save a request of its.
var knativeApp = registry.Image{
	Base:       "busybox:1.37",
	Entrypoint: []string{"sh", "-c", `exec httpd -f -vv -p "$PORT" -h /var/www`},
	Files: map[string]registry.File{
		"/var/www/index.html":      {Data: []byte("hello")},
		"/var/www/cgi-bin/hold":    knativeScript(`until [ -e /tmp/released ]; do sleep 0.1; done`),
		"/var/www/cgi-bin/release": knativeScript(`touch /tmp/released`),
	},
}

func knativeScript(work string) registry.File {
	return registry.File{Mode: 0o755, Data: []byte("#!/bin/sh\n" + work + "\nprintf 'Content-Type: text/plain\\r\\n\\r\\ndone'\n")}
}

func TestKnativeServesAndDrainsOnDeletion(t *testing.T) {
	e, pod := startKnative(t)
	e.expectKnativeDrains(pod, func() { e.Kubectl("delete", "pod", pod.Name, "--wait=false") })

	// The pod goes when the drain ends, which is well before its grace period does.
	exits := map[string]int32{}
	for _, status := range e.WaitGone(pod).Status.ContainerStatuses {
		if status.State.Terminated != nil && status.RestartCount == 0 {
			exits[status.Name] = status.State.Terminated.ExitCode
		}
	}
	if want := (map[string]int32{"queue-proxy": 0, "user-container": 143}); !maps.Equal(exits, want) {
		t.Errorf("the containers' first runs ended with %v, want %v", exits, want)
	}
	if e.knativeWarned(pod, "FailedPreStopHook", "") {
		t.Error("the preStop hook failed")
	}
}

func TestKnativeDrainsWhenAWSStopsTheTask(t *testing.T) {
	e, pod := startKnative(t)
	e.expectKnativeDrains(pod, func() { must(t, e.AWS.Retire(e.TasksOf(pod.UID)[0].ARN)) })

	// The next task's queue-proxy has that task's address.
	next := e.WaitPod(pod.Name, func(next *corev1.Pod) bool {
		return next.Status.PodIP != pod.Status.PodIP && !slices.ContainsFunc(next.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool {
			return s.State.Running == nil
		})
	})
	e.expectKnativeServes(next)
}

// startKnative returns a pod that has become Ready and served.
func startKnative(t *testing.T) (env, *corev1.Pod) {
	t.Parallel()
	bin := knativePaths(t)[0]
	e := start(t)
	e.addKoImage("knative.dev/serving/cmd/queue", bin)
	must(t, e.Registry.Add("apps.invalid/hello", knativeApp))
	e.Apply(knativePod)

	// The node probes only queue-proxy, which answers for the application.
	pod := e.WaitPod("hello-00001", func(pod *corev1.Pod) bool { return pod.Status.Phase == corev1.PodRunning })
	e.Eventually("queue-proxy to refuse a probe", func() bool { return e.knativeWarned(pod, "Unhealthy", "503") })
	if slices.ContainsFunc(e.History(pod.Name), func(v podwatch.Version) bool { return podwatch.Ready(v.Pod) }) {
		t.Error("the pod was Ready before its application was healthy")
	}
	e.expectKnativeServes(pod)
	return e, pod
}

// expectKnativeServes makes the application healthy, and calls it through queue-proxy.
func (e env) expectKnativeServes(pod *corev1.Pod) {
	e.T.Helper()
	e.Kubectl("exec", pod.Name, "--container=user-container", "--", "touch", "/var/www/healthy")
	e.WaitPod(pod.Name, podwatch.Ready)
	must(e.T, knativeGet(e.T.Context(), pod, "/", "hello"))
	e.WaitLog(pod, "queue-proxy", fmt.Sprintf("served / as %s at %s.", pod.Name, pod.Status.PodIP))
}

// expectKnativeDrains calls stop while a request is in flight, and lets that finish only once the drain has begun.
func (e env) expectKnativeDrains(pod *corev1.Pod, stop func()) {
	e.T.Helper()
	held := make(chan error, 1)
	go func() { held <- knativeGet(e.T.Context(), pod, "/cgi-bin/hold", "done") }()
	e.WaitLog(pod, "user-container", "url:/cgi-bin/hold")

	stop()
	e.WaitLog(pod, "queue-proxy", "Attached drain handler")
	e.WaitLog(pod, "queue-proxy", "Received TERM signal")
	e.WaitPod(pod.Name, func(pod *corev1.Pod) bool { return !podwatch.Ready(pod) })
	select {
	case err := <-held:
		e.T.Fatalf("the request in flight ended before its release: %v", err)
	default:
	}
	must(e.T, knativeGet(e.T.Context(), pod, "/cgi-bin/release", "done"))
	must(e.T, <-held)
}

func (e env) knativeWarned(pod *corev1.Pod, reason, text string) bool {
	return slices.ContainsFunc(e.Events(pod), func(event corev1.Event) bool {
		return event.Reason == reason && strings.Contains(event.Message, text)
	})
}

// knativeGet calls the pod's queue-proxy, and returns an error unless the answer is want.
func knativeGet(ctx context.Context, pod *corev1.Pod, path, want string) error {
	ctx, cancel := context.WithTimeout(ctx, harness.Patience)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+net.JoinHostPort(pod.Status.PodIP, "8012")+path, nil)
	if err != nil {
		return err
	}
	// This transport uses no proxy, and has no idle connection whose failure it would hide by trying again.
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return fmt.Errorf("GET %s: %w", path, err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && (response.StatusCode != http.StatusOK || string(body) != want) {
		err = fmt.Errorf("GET %s: %s, %q; want %q", path, response.Status, body, want)
	}
	return err
}
