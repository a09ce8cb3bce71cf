package launch

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ecs"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/yaml"

	"github.com/fargate-kubelet/fargate-kubelet/infra"
	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
	"github.com/fargate-kubelet/fargate-kubelet/internal/metrics"
	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/controlplane/controlplanetest"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/localaws"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
	"github.com/fargate-kubelet/fargate-kubelet/node/internal/discovery"
	"github.com/fargate-kubelet/fargate-kubelet/node/internal/sources"
)

const simpleSpec = `{containers: [{name: app, image: nginx, command: [serve, $(POD)],
  env: [{name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]}]}`

var startedBy = task.StartedBy("fargate.test", "cluster")

type fixture struct {
	*testing.T
	kube     kubernetes.Interface
	cloud    *localaws.Cloud
	runner   *Runner
	retries  chan types.UID
	warnings []string
}

func TestLaunch(t *testing.T) {
	kube := controlplanetest.APIServer(t).Client()
	for name, scenario := range map[string]func(*fixture){
		"a task carries its pod's identity":            taskCarriesIdentity,
		"ECS accepts a pod with many settings":         richPodIsAccepted,
		"replicas and restarts register once":          replicasRegisterOnce,
		"a missing ConfigMap is waited for":            missingConfigMap,
		"a repeat is identical though env has changed": repeatIsIdentical,
		"an inactive definition is replaced":           inactiveDefinition,
		"the clean-up spares what is or may be in use": cleanUpSpares,
		"a launch during a deregistration registers":   launchDuringDeregistration,
		"a denied clean-up costs no registration":      deniedCleanUp,
		"a pod that is refused is not launched":        refusedPod,
		"a plain pod is warned of a cluster name":      clusterNameInPlainPod,
		"a failed look-up registers nothing":           failedLookUp,
		"a replica takes over from a cancelled one":    replicaTakesOver,
	} {
		t.Run(name, func(t *testing.T) {
			cloud, err := localaws.Start(localaws.Config{NoRateLimits: true})
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(cloud.Close)
			f := &fixture{T: t, kube: kube, cloud: cloud, retries: make(chan types.UID, 100)}
			f.restart()
			scenario(f)
		})
	}
}

func (f *fixture) restart() {
	options := podmodel.Options{StartedBy: startedBy, Region: localaws.Region, ExecutionRoleARN: localaws.ExecutionRoleARN, LogGroup: localaws.LogGroup}
	reader := sources.New(sources.Config{
		Kube: f.kube, Options: options, Changed: func(uid types.UID) { f.retries <- uid },
		Warn:      func(_ *corev1.Pod, _, message string) { f.warnings = append(f.warnings, message) },
		Directory: discovery.New(discovery.Config{Kube: f.kube, Metrics: metrics.New()}),
	})
	runner := New(Config{
		ECS: infra.NewECS(f.cloud.SDKConfig(), localaws.Cluster), Sources: reader,
		NodeName: "fargate.test", Options: options, Subnets: f.cloud.Subnets(), Log: slog.New(slog.DiscardHandler),
	})
	done := make(chan error)
	go func() { done <- reader.Run(f.Context()) }()
	f.Cleanup(func() { f.check(<-done) })
	f.runner = runner
}

func (f *fixture) check(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

// request creates a pod, so that it has the API server's defaults.
func (f *fixture) request(spec string) intent.LaunchRequest {
	f.Helper()
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{GenerateName: "web-"}}
	f.check(yaml.UnmarshalStrict([]byte(spec), &pod.Spec))
	pod, err := f.kube.CoreV1().Pods("default").Create(f.Context(), pod, metav1.CreateOptions{})
	f.check(err)
	return intent.LaunchRequest{Pod: pod, Model: f.runner.Check(pod).Model, Owner: task.Owner{UID: pod.UID, Attempt: 1, NameKey: task.NameKey(pod.Namespace, pod.Name)}}
}

func (f *fixture) createConfigMap(name string, data map[string]string) {
	f.Helper()
	_, err := f.kube.CoreV1().ConfigMaps("default").Create(f.Context(),
		&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: data}, metav1.CreateOptions{})
	f.check(err)
}

func (f *fixture) try(req intent.LaunchRequest) task.LaunchResult {
	send, problem := f.runner.Prepare(f.Context(), req)
	if problem != nil {
		return task.LaunchResult{Outcome: task.Rejected, Problem: *problem}
	}
	return send(f.Context())
}

func (f *fixture) launch(req intent.LaunchRequest) localaws.TaskInfo {
	f.Helper()
	result := f.try(req)
	info, found := f.cloud.Task(result.ARN)
	if result.Outcome != task.Launched || !found {
		f.Fatalf("not launched: %+v", result)
	}
	return info
}

func (f *fixture) eventually(what string, done func() bool) {
	f.Helper()
	err := wait.PollUntilContextTimeout(f.Context(), 10*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) { return done(), nil })
	if err != nil {
		f.Fatalf("waiting until %s: %v", what, err)
	}
}

func (f *fixture) wantCalls(operation string, want int) {
	f.Helper()
	if got := f.cloud.Calls(operation); got != want {
		f.Errorf("%d calls to %s, want %d", got, operation, want)
	}
}

func envOf(info localaws.TaskInfo) map[string]string {
	env := map[string]string{}
	for _, pair := range slices.Concat(info.Definition.Input.ContainerDefinitions[0].Environment, info.Overrides.ContainerOverrides[0].Environment) {
		env[*pair.Name] = *pair.Value
	}
	return env
}

func taskCarriesIdentity(f *fixture) {
	req := f.request(simpleSpec)
	req.AvoidSubnet = f.cloud.Subnets()[0]
	info := f.launch(req)
	if info.StartedBy != startedBy || info.Group != req.Owner.Group() || info.ClientToken != req.Owner.ClientToken() {
		f.Errorf("startedBy %q, group %q, token %q", info.StartedBy, info.Group, info.ClientToken)
	}
	if want := map[string]string{tagNamespace: "default", tagPod: req.Pod.Name, tagNode: "fargate.test"}; !maps.Equal(info.Tags, want) {
		f.Errorf("tags %v", info.Tags)
	}
	if !slices.Equal(info.Network.Subnets, f.cloud.Subnets()[1:2]) {
		f.Errorf("subnets %v", info.Network.Subnets)
	}
	if env := envOf(info); env["HOSTNAME"] != req.Pod.Name || !slices.Equal(info.Overrides.ContainerOverrides[0].Command, []string{req.Pod.Name}) {
		f.Errorf("env %v, overrides %+v", env, info.Overrides)
	}
}

func richPodIsAccepted(f *fixture) {
	info := f.launch(f.request(`
terminationGracePeriodSeconds: 0
shareProcessNamespace: true
securityContext: {runAsNonRoot: true, runAsUser: 7, sysctls: [{name: net.core.somaxconn, value: "9"}]}
volumes: [{name: scratch, emptyDir: {}}]
initContainers:
- {name: first, image: busybox, command: ["true"], resources: {limits: {cpu: 1, memory: 2Gi}}}
- {name: second, image: busybox, command: ["true"], resources: {limits: {memory: 1Mi}}}
containers:
- name: app
  image: nginx
  ports: [{containerPort: 53}, {containerPort: 53, protocol: UDP}]
  volumeMounts: [{name: scratch, mountPath: /data}]
  resources: {limits: {cpu: 750m, memory: 1Gi, ephemeral-storage: 30Gi}}
  securityContext: {readOnlyRootFilesystem: true, capabilities: {drop: [ALL], add: [NET_BIND_SERVICE]}}
- {name: proxy, image: nginx, ports: [{containerPort: 53}], resources: {requests: {cpu: 250m}}}
`))
	if info.CPU != 1024 || info.Memory != 2048 {
		f.Errorf("size %d/%d", info.CPU, info.Memory)
	}
	f.eventually("the task runs", func() bool {
		info, _ = f.cloud.Task(info.ARN)
		return info.LastStatus == task.StatusRunning
	})
	if info.Container("app").StartedAt.Before(info.Container("second").StoppedAt) || info.Container("second").StartedAt.Before(info.Container("first").StoppedAt) {
		f.Errorf("out of order: %+v", info.Containers)
	}
}

// The API server makes its own Service a moment after it starts.
func (f *fixture) awaitServiceVariables() {
	req := f.request(simpleSpec)
	defer f.runner.Forget(req.Pod.UID)
	f.eventually("the API server's Service is known", func() bool {
		spec, problem := f.runner.cfg.Sources.Task(f.Context(), req)
		return problem == nil && len(spec.Definition.ContainerDefinitions[0].Environment) > 0
	})
}

func replicasRegisterOnce(f *fixture) {
	f.awaitServiceVariables()
	var replicas sync.WaitGroup
	for range 20 {
		req := f.request(simpleSpec)
		replicas.Go(func() {
			if result := f.try(req); result.Outcome != task.Launched {
				f.Errorf("not launched: %+v", result)
			}
		})
	}
	replicas.Wait()
	f.wantCalls("DescribeTaskDefinition", 1)
	f.restart()
	if env := envOf(f.launch(f.request(simpleSpec))); env["KUBERNETES_SERVICE_PORT"] != "443" {
		f.Errorf("no service variables in %v", env)
	}
	f.wantCalls("RegisterTaskDefinition", 1)
	f.wantCalls("RunTask", 21)
}

func missingConfigMap(f *fixture) {
	const spec = `{containers: [{name: app, image: nginx, envFrom: [{configMapRef: {name: late}}]}]}`
	req, gone := f.request(spec), f.request(spec)
	want := task.Problem{Reason: task.ReasonConfigError, Message: `configmap "late" not found`}
	for _, r := range []intent.LaunchRequest{req, gone} {
		if got := f.try(r).Problem; got != want {
			f.Fatalf("got %+v", got)
		}
	}
	f.wantCalls(localaws.ECS, 0)
	f.runner.Forget(gone.Pod.UID)
	f.createConfigMap("late", map[string]string{"SHADE": "blue"})
	f.eventually("a retry is asked for", func() bool { return len(f.retries) > 0 })
	if env := envOf(f.launch(req)); env["SHADE"] != "blue" {
		f.Errorf("env %v", env)
	}
	if uid := <-f.retries; uid != req.Pod.UID || len(f.retries) > 0 {
		f.Error("a forgotten pod was retried")
	}
}

func repeatIsIdentical(f *fixture) {
	f.createConfigMap("brief", map[string]string{"SHADE": "blue"})
	req := f.request(`{containers: [{name: app, image: nginx, envFrom: [{configMapRef: {name: brief}}]}]}`)
	f.cloud.LoseReplies("RunTask", 1)
	if result := f.try(req); result.Outcome != task.Unknown {
		f.Fatalf("got %+v", result)
	}
	f.check(f.kube.CoreV1().ConfigMaps("default").Delete(f.Context(), "brief", metav1.DeleteOptions{}))
	f.eventually("the deletion is seen", func() bool {
		_, problem := f.runner.cfg.Sources.Task(f.Context(), req)
		return problem != nil
	})
	f.launch(req)
	var bodies []string
	for _, r := range f.cloud.Requests() {
		if r.Operation == "RunTask" {
			bodies = append(bodies, r.Body)
		}
	}
	if len(bodies) != 2 || bodies[0] != bodies[1] || len(f.cloud.Tasks()) != 1 {
		f.Errorf("%d tasks from %q", len(f.cloud.Tasks()), bodies)
	}
	req.Owner.Attempt++
	if got := f.try(req).Problem; got.Reason != task.ReasonConfigError {
		f.Errorf("the next attempt did not read the environment anew: %+v", got)
	}
}

func inactiveDefinition(f *fixture) {
	old := f.launch(f.request(simpleSpec)).Definition.ARN
	_, err := ecs.NewFromConfig(f.cloud.SDKConfig()).DeregisterTaskDefinition(f.Context(), &ecs.DeregisterTaskDefinitionInput{TaskDefinition: &old})
	f.check(err)
	req := f.request(simpleSpec)
	f.try(req)
	if got := f.launch(req).Definition.ARN; got == old {
		f.Errorf("still launching %s", got)
	}
}

func refusedPod(f *fixture) {
	if got := f.try(f.request(`{hostPID: true, containers: [{name: app, image: nginx}]}`)).Problem; got.Reason != task.ReasonUnsupported {
		f.Errorf("got %+v", got)
	}
	f.wantCalls(localaws.ECS, 0)
}

func failedLookUp(f *fixture) {
	req := f.request(simpleSpec)
	undo := f.cloud.Outage("DescribeTaskDefinition", localaws.AccessDenied)
	if got := f.try(req).Problem; got.Reason != task.ReasonDenied {
		f.Errorf("got %+v", got)
	}
	f.wantCalls("RegisterTaskDefinition", 0)
	undo()
	f.launch(req)
}

func replicaTakesOver(f *fixture) {
	first, second := f.request(simpleSpec), f.request(simpleSpec)
	f.cloud.FailCalls(localaws.CallFault{Target: "DescribeTaskDefinition", Failure: localaws.Hang, Times: 1})
	ctx, cancel := context.WithCancel(f.Context())
	var running sync.WaitGroup
	running.Go(func() { f.runner.Prepare(ctx, first) })
	f.eventually("the look-up hangs", func() bool { return f.cloud.Calls("DescribeTaskDefinition") > 0 })
	time.AfterFunc(100*time.Millisecond, cancel)
	f.launch(second)
	running.Wait()
}

func TestRetriesTakeEverySubnetInTurn(t *testing.T) {
	for _, all := range [][]string{{"a"}, {"a", "b", "c"}, strings.Split("abcdefghijklmnop", "")} {
		if got := chooseSubnets(all, intent.LaunchRequest{}); !slices.Equal(got, all) {
			t.Errorf("the first try got %v", got)
		}
		for i, first := range append([]string{"", "removed"}, all...) {
			req := intent.LaunchRequest{Owner: task.Owner{UID: types.UID(fmt.Sprint(i))}, AvoidSubnet: first}
			var tried []string
			for range all {
				req.Failures++
				got := chooseSubnets(all, req)
				tried, req.AvoidSubnet = append(tried, got...), got[0]
			}
			if slices.Sort(tried); !slices.Equal(tried, all) {
				t.Errorf("after %q, tried %v", first, tried)
			}
		}
	}
}

func TestTagValuesFitECS(t *testing.T) {
	if got := *tag("k", "é*"+strings.Repeat("x", 300)).Value; got != "é_"+strings.Repeat("x", 254) {
		t.Errorf("got %q", got)
	}
}

func clusterNameInPlainPod(f *fixture) {
	f.launch(f.request(simpleSpec))
	f.launch(f.request(`{containers: [{name: app, image: nginx, env: [{name: DB, value: "db.shop.svc.cluster.local:5432"}]}]}`))
	if len(f.warnings) != 1 || !strings.Contains(f.warnings[0], "db.shop.svc") {
		f.Errorf("got %q", f.warnings)
	}
}
