package taskdef

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

const nameInEnv = "env: [{name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}], "

// podOf reads the inside of a flow-style spec, and fills in names and images.
func podOf(t *testing.T, spec string) *corev1.Pod {
	t.Helper()
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web-0", UID: "u0"}}
	if err := yaml.UnmarshalStrict([]byte("{"+spec+"}"), &pod.Spec); err != nil {
		t.Fatalf("%s: %v", spec, err)
	}
	if len(pod.Spec.Containers) == 0 {
		pod.Spec.Containers = make([]corev1.Container, 1)
	}
	for i, c := range podmodel.Read(pod).Containers {
		if c.Name == "" {
			c.Name = string(rune('a' + i))
		}
		if c.Image == "" {
			c.Image = "nginx"
		}
	}
	return pod
}

func inContainer(fields string) string { return "containers: [{" + fields + "}]" }

// parseAndBuild gives the problem of whichever step refuses the pod.
func parseAndBuild(in Input, opts podmodel.Options) (*Spec, *task.Problem) {
	verdict := podmodel.Parse(in.Pod, opts)
	if verdict.Problem != nil {
		return nil, verdict.Problem
	}
	return Build(verdict.Model, in, opts)
}

func build(t *testing.T, in Input, opts podmodel.Options) *Spec {
	t.Helper()
	before := in.Pod.DeepCopy()
	spec, problem := parseAndBuild(in, opts)
	if problem != nil {
		t.Fatalf("Build: %+v", problem)
	}
	if diff := cmp.Diff(before, in.Pod); diff != "" {
		t.Fatalf("Build changed the pod:\n%s", diff)
	}
	return spec
}

func wantYAML(t *testing.T, value any, wanted string) {
	t.Helper()
	var got, want any
	if err := json.Unmarshal(canonical(value), &got); err != nil {
		t.Fatal(err)
	}
	if err := yaml.Unmarshal([]byte(wanted), &want); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestBuild(t *testing.T) {
	pod := podOf(t, `terminationGracePeriodSeconds: 0, shareProcessNamespace: true,
		securityContext: {runAsUser: 7, runAsGroup: 8, sysctls: [{name: net/core/somaxconn, value: "9"}, {name: net/ipv4/ping_group_range, value: "1 0"}]},
		volumes: [{name: scratch, emptyDir: {}}],
		initContainers: [{name: init, securityContext: {runAsUser: 0}, resources: {limits: {memory: 64Mi}}}],
		containers: [{name: app, workingDir: /srv, stdin: true, tty: true, env: [{name: EMPTY}],
			ports: [{containerPort: 53, protocol: UDP}, {containerPort: 53}],
			resources: {limits: {memory: 100M, ephemeral-storage: 21Gi}},
			volumeMounts: [{name: scratch, mountPath: data, readOnly: true}],
			securityContext: {readOnlyRootFilesystem: true, capabilities: {drop: [all], add: [CAP_SYS_PTRACE]}}}]`)
	spec := build(t, Input{Pod: pod}, podmodel.Options{Region: "eu-west-1", LogGroup: "pods", ExecutionRoleARN: "role", Arch: "arm64"})
	if family := *spec.Definition.Family; !regexp.MustCompile(`^fk-[0-9a-f]{8}-[0-9a-f]{32}$`).MatchString(family) {
		t.Errorf("family %q", family)
	}
	spec.Definition.Family = nil
	wantYAML(t, spec.Definition, `
Cpu: "256"
Memory: "512"
EphemeralStorage: {SizeInGiB: 21}
ExecutionRoleArn: role
NetworkMode: awsvpc
PidMode: task
RequiresCompatibilities: [FARGATE]
RuntimePlatform: {CpuArchitecture: ARM64, OperatingSystemFamily: LINUX}
Volumes: [{Name: scratch}]
ContainerDefinitions:
- Name: init
  Image: nginx
  Memory: 64
  User: "0:8"
  StopTimeout: 2
  SystemControls: &sysctls
  - {Namespace: net.core.somaxconn, Value: "9"}
  - {Namespace: net.ipv4.ping_group_range, Value: "1 0"}
  - {Namespace: net.ipv4.ip_unprivileged_port_start, Value: "0"}
  LogConfiguration: &logs
    LogDriver: awslogs
    Options: {awslogs-group: pods, awslogs-region: eu-west-1, awslogs-stream-prefix: fargate-kubelet}
- Name: app
  Image: nginx
  Essential: true
  DependsOn: [{ContainerName: init, Condition: SUCCESS}]
  Memory: 96
  User: "7:8"
  StopTimeout: 2
  WorkingDirectory: /srv
  Interactive: true
  PseudoTerminal: true
  ReadonlyRootFilesystem: true
  Environment: [{Name: EMPTY, Value: ""}]
  PortMappings: [{ContainerPort: 53, Protocol: udp}]
  MountPoints: [{SourceVolume: scratch, ContainerPath: /data, ReadOnly: true}]
  LinuxParameters: {Capabilities: {Add: [SYS_PTRACE], Drop: [ALL]}}
  SystemControls: *sysctls
  LogConfiguration: *logs
`)
	wantYAML(t, spec.Overrides, `
ContainerOverrides:
- {Name: init, Environment: [{Name: HOSTNAME, Value: web-0}]}
- {Name: app, Environment: [{Name: HOSTNAME, Value: web-0}]}
`)
	if got := LogStream("0abc", "app"); got != "fargate-kubelet/app/0abc" {
		t.Errorf("stream %q", got)
	}
}

func TestCommandPlacement(t *testing.T) {
	// Each result is the entry point, the definition's command and the override's.
	for fields, want := range map[string]string{
		"":                                      "[] [] []",
		"args: [a, $$(POD)]":                    "[] [a $(POD)] []",
		"command: [a, b]":                       "[a b] [] []",
		"command: [a], args: [b]":               "[a] [b] []",
		"args: [a, $(POD)]":                     "[] [] [a web-0]",
		"command: [a, b, $(POD), c], args: [d]": "[a b] [] [web-0 c d]",
		"command: [$(POD), b]":                  "[web-0] [b] []",
	} {
		spec := build(t, Input{Pod: podOf(t, inContainer(nameInEnv+fields))}, podmodel.Options{})
		def := spec.Definition.ContainerDefinitions[0]
		if got := fmt.Sprint(def.EntryPoint, def.Command, spec.Overrides.ContainerOverrides[0].Command); got != want {
			t.Errorf("%s: got %s, want %s", fields, got, want)
		}
	}
}

func TestOrderAndFinishedContainers(t *testing.T) {
	pod := podOf(t, "initContainers: [{}, {}], containers: [{}, {}, {resources: {requests: {cpu: 125m}}}]")
	var got []string
	for _, c := range build(t, Input{Pod: pod, Finished: []string{"d"}}, podmodel.Options{}).Definition.ContainerDefinitions {
		line := fmt.Sprintf("%s essential=%t cpu=%d", *c.Name, *c.Essential, c.Cpu)
		for _, d := range c.DependsOn {
			line += " after " + *d.ContainerName
		}
		got = append(got, line)
	}
	want := []string{"a essential=false cpu=0", "b essential=false cpu=0 after a", "c essential=true cpu=0 after b", "e essential=true cpu=128 after b"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if _, problem := parseAndBuild(Input{Pod: pod, Finished: []string{"c", "d", "e"}}, podmodel.Options{}); problem == nil {
		t.Error("built a task with no app container")
	}
}

func TestReplicasShareADefinition(t *testing.T) {
	family := func(index int, image, startedBy string) string {
		pod := podOf(t, fmt.Sprintf(`hostname: job-%[1]d,
			volumes: [{name: kube-api-access-%[1]d, projected: {sources: [{serviceAccountToken: {}}]}}],
			containers: [{image: %[2]s, command: [run, --shard=$(INDEX)], volumeMounts: [{name: kube-api-access-%[1]d, mountPath: /token}],
				env: [{name: INDEX, valueFrom: {fieldRef: {fieldPath: "metadata.labels['index']"}}}]}]`, index, image))
		pod.Name, pod.UID = fmt.Sprint("job-", index), types.UID(fmt.Sprint("u", index))
		pod.Labels = map[string]string{"index": fmt.Sprint(index)}
		return *build(t, Input{Pod: pod}, podmodel.Options{StartedBy: startedBy}).Definition.Family
	}
	first := family(0, "v1", "node")
	if second := family(1, "v1", "node"); second != first {
		t.Errorf("replicas got %s and %s", first, second)
	}
	if family(0, "v2", "node") == first || family(0, "v1", "other") == first {
		t.Error("another image or node got the same family")
	}
}

func TestECSLimitsAreNamed(t *testing.T) {
	for want, fields := range map[string]string{
		"8,192":  nameInEnv + "args: [$(POD)" + strings.Repeat("x", 8192) + "]",
		"64 KiB": "args: [" + strings.Repeat("x", 64<<10) + "]",
	} {
		_, problem := parseAndBuild(Input{Pod: podOf(t, inContainer(fields))}, podmodel.Options{})
		if problem == nil || problem.Reason != task.ReasonUnsupported || !strings.Contains(problem.Message, want) {
			t.Errorf("got %+v, want the limit %s", problem, want)
		}
	}
}
