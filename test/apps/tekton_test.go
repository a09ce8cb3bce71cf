//go:build apps

package apps

import (
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/devtools"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/podwatch"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/registry"
)

var tektonPaths = fetch(func(ctx context.Context) ([]string, error) { return devtools.Install(ctx, "tekton") })

var (
	//go:embed testdata/tekton.yaml
	goodTaskRun string
	//go:embed testdata/tekton-failures.yaml
	badTaskRuns string
)

func TestTekton(t *testing.T) {
	t.Parallel()
	e := start(t)
	e.installTekton(`{}`)
	e.Apply(goodTaskRun)
	// Tekton ends a sidecar by changing its image, and the sidecar's exit code counts against the pod.
	e.expectGoodTaskRun(corev1.PodFailed)

	e.Apply(badTaskRuns)
	e.expectTaskRun(e.waitTaskRun("fails", taskRun.done), "Failed", corev1.PodFailed, "pass Completed 0", "fail Error 3", "skip Skipped 1")
	// Unless the step itself shows the failed pull, Tekton waits for the hour of its timeout.
	if end := e.waitTaskRun("mistyped", taskRun.done).Conditions[0]; end.Reason != "TaskRunImagePullFailed" || !strings.Contains(end.Message, `step "second"`) {
		t.Errorf("the TaskRun with a mistyped image ended as %s (%s)", end.Reason, end.Message)
	}
}

func TestTektonHardenedWithNativeSidecars(t *testing.T) {
	t.Parallel()
	e := start(t)
	e.installTekton(`{"enable-kubernetes-sidecar": "true", "set-security-context": "true", "set-security-context-read-only-root-filesystem": "true"}`)
	// Tekton does not wait for a native sidecar to be ready. The node waits for it to have started.
	e.Apply(strings.ReplaceAll(goodTaskRun, "readinessProbe", "startupProbe"))
	e.expectGoodTaskRun(corev1.PodSucceeded)
}

func (e env) expectGoodTaskRun(podPhase corev1.PodPhase) {
	e.T.Helper()
	run := e.waitTaskRun("succeeds", func(run taskRun) bool {
		return run.done() && !slices.ContainsFunc(run.Sidecars, func(s taskRunContainer) bool { return s.Terminated == nil })
	})
	e.expectTaskRun(run, "Succeeded", podPhase, "fetch Completed 0", "greet Completed 0", "report Completed 0")
	if want := []taskRunResult{{"trail", "fetch:served greet:hello report"}}; !slices.Equal(run.Results, want) {
		e.T.Errorf("the results are %q, want %q", run.Results, want)
	}
	if len(run.Sidecars) != 1 || run.Sidecars[0].Terminated.ExitCode != 143 {
		e.T.Errorf("the sidecars are %+v, want one that SIGTERM ended", run.Sidecars)
	}
}

// installTekton runs the controller as a pod of the node, from Tekton's own manifests and with their roles.
// It leaves out the webhook, since the sandbox's API server cannot call a Service. The controller sets defaults itself.
func (e env) installTekton(features string) {
	e.T.Helper()
	paths := tektonPaths(e.T)
	bin, config := paths[0], paths[1]
	for _, command := range []string{"controller", "entrypoint", "nop"} {
		e.addKoImage("github.com/tektoncd/pipeline/cmd/"+command, bin)
	}
	// This stands for Tekton's shell image, which does not run as root either, and serves the steps too.
	const shell = "apps.invalid/shell"
	must(e.T, e.Registry.Add(shell, registry.Image{Base: "busybox:1.37", User: "65532"}))

	system := e.Env
	system.Namespace = "tekton-pipelines"
	create := []string{"create", "--validate=false"}
	for _, pattern := range []string{"100-namespace", "20?-*.yaml", "300-crds", "config-*.yaml"} {
		files, err := filepath.Glob(filepath.Join(config, pattern))
		must(e.T, err)
		for _, file := range files {
			create = append(create, "--filename="+file)
		}
	}
	system.Kubectl(create...)
	system.Kubectl("patch", "configmap", "feature-flags", `--patch={"data": `+features+`}`)
	system.Kubectl("wait", "--for=condition=Established", "customresourcedefinitions", "--all")

	var err error
	system.Watch, err = podwatch.Start(e.T.Context(), e.Plane.Client(), system.Namespace)
	must(e.T, err)
	controller, err := os.ReadFile(filepath.Join(config, "controller.yaml"))
	must(e.T, err)
	controller = regexp.MustCompile(`cgr\.dev/chainguard/busybox@sha256:\w+`).ReplaceAll(controller, []byte(shell))
	system.Apply(strings.ReplaceAll(string(controller), "ko://", koRegistry))

	const selector = "app=tekton-pipelines-controller"
	system.WaitPod(selector, podwatch.Ready)
	e.T.Cleanup(func() {
		for _, pod := range system.History(selector).Current() {
			if pod.Status.ContainerStatuses[0].RestartCount > 0 {
				e.T.Errorf("the controller restarted: %+v", pod.Status.ContainerStatuses[0])
			}
		}
	})
}

// taskRun is the part of a TaskRun's status that the test reads.
type taskRun struct {
	Conditions      []metav1.Condition
	PodName         string
	Steps, Sidecars []taskRunContainer
	Results         []taskRunResult
}

type taskRunContainer struct {
	corev1.ContainerState
	Name, TerminationReason string
}

type taskRunResult struct{ Name, Value string }

func (r taskRun) done() bool {
	return len(r.Conditions) > 0 && r.Conditions[0].Status != metav1.ConditionUnknown
}

func (e env) waitTaskRun(name string, met func(taskRun) bool) taskRun {
	e.T.Helper()
	var latest []byte
	var object struct{ Status taskRun }
	defer func() {
		if e.T.Failed() {
			e.T.Logf("TaskRun %s: %s", name, latest)
		}
	}()
	e.Eventually("TaskRun "+name+" to meet a condition", func() bool {
		var err error
		latest, err = e.Plane.Client().Discovery().RESTClient().Get().
			AbsPath("/apis/tekton.dev/v1/namespaces", e.Namespace, "taskruns", name).DoRaw(e.T.Context())
		must(e.T, err)
		object.Status = taskRun{}
		must(e.T, json.Unmarshal(latest, &object))
		return met(object.Status)
	})
	return object.Status
}

// expectTaskRun takes each step as its name, the reason for its end, and its exit code.
func (e env) expectTaskRun(run taskRun, reason string, podPhase corev1.PodPhase, steps ...string) {
	e.T.Helper()
	if got := run.Conditions[0]; got.Reason != reason {
		e.T.Errorf("the TaskRun ended as %s (%s), want %s", got.Reason, got.Message, reason)
	}
	var got []string
	for _, step := range run.Steps {
		if step.Terminated != nil {
			got = append(got, fmt.Sprintf("%s %s %d", step.Name, step.TerminationReason, step.Terminated.ExitCode))
		}
	}
	if !slices.Equal(got, steps) {
		e.T.Errorf("the steps ended as %q, want %q", got, steps)
	}
	pod := e.WaitPod(run.PodName, func(pod *corev1.Pod) bool { return pod.Status.Phase == podPhase })
	e.Eventually("the only task of pod "+pod.Name+" to stop", func() bool {
		tasks := e.TasksOf(pod.UID)
		return len(tasks) == 1 && tasks[0].LastStatus == "STOPPED"
	})
}
