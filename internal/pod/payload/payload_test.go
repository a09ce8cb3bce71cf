package payload

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/fargate-kubelet/fargate-kubelet/internal/crashloop"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
	"github.com/fargate-kubelet/fargate-kubelet/internal/pod/podenv"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

var sources = Sources{
	Sources: podenv.Sources{
		Objects: podmodel.Objects{
			ConfigMaps: map[string]*corev1.ConfigMap{"conf": {Data: map[string]string{"a": "1"}, BinaryData: map[string][]byte{"b": {0xff}}}},
			Secrets:    map[string]*corev1.Secret{"db": {Data: map[string][]byte{"up": []byte("../hunter2"), "abs": []byte("/hunter2"), "nul": []byte("hunter2\x00")}}},
		},
		Addresses: []string{"10.0.0.7", "fd00::7"},
	},
	Images: map[string]task.Image{
		"busybox": {Cmd: []string{"sh"}},
		"server":  {Entrypoint: []string{"/serve", "$(X)"}, Cmd: []string{"$$"}, User: "101:102", StopSignal: "SIGQUIT"},
		"named":   {Entrypoint: []string{""}, Cmd: []string{"run"}, User: "www"},
		"bare":    {},
	},
	Tokens: map[podmodel.Token]string{{ExpirationSeconds: 3607}: "jwt"},
}

func podOf(t *testing.T, spec string) *corev1.Pod {
	t.Helper()
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
		Namespace: "shop", Name: "web-0", UID: "u1", Labels: map[string]string{"b": "2", "a": "1"},
		Annotations: map[string]string{"note": "say \"hi\"\n", "fargate-kubelet.io/state": "{}"},
	}}
	if err := yaml.UnmarshalStrict([]byte("{"+spec+"}"), &pod.Spec); err != nil {
		t.Fatal(err)
	}
	return pod
}

var wrapping = podmodel.Options{Launcher: &podmodel.Launcher{}}

// parsed gives the arguments of Pod and Files. It passes over a refusal, as the node does for a running pod.
func parsed(pod *corev1.Pod, s Sources) (*podmodel.Model, Sources) {
	s.Pod = pod
	return podmodel.Parse(pod, wrapping).Model, s
}

func planOf(t *testing.T, pod *corev1.Pod, s Sources) *channel.Pod {
	t.Helper()
	plan, err := Pod(parsed(pod, s))
	if err != nil {
		t.Fatal(err)
	}
	return plan
}

func equal[T any](t *testing.T, want, got T, options ...cmp.Option) {
	t.Helper()
	if diff := cmp.Diff(want, got, append(options, cmpopts.EquateEmpty())...); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestArgv(t *testing.T) {
	for container, want := range map[string][]string{
		`image: server`:                                   {"/serve", "$(X)", "$$"},
		`image: server, args: [$(X)]`:                     {"/serve", "$(X)", "blue"},
		`image: server, command: [$(X)]`:                  {"blue"},
		`image: unread, command: [a], args: [b, ""]`:      {"a", "b", ""},
		`image: busybox, args: [two words, $(X), $$(X)]`:  {"two words", "blue", "$(X)"},
		`image: named`:                                    {"run"},
		`command: [$(URL), $(ALL), $(ESCAPED), $(OTHER)]`: {"http://10.0.0.7:8012", "10.0.0.7,fd00::7", "$(X)", "$(OTHER)"},
	} {
		t.Run(container, func(t *testing.T) {
			pod := podOf(t, `containers: [{name: app, `+container+`, env: [{name: X, value: blue}, {name: ESCAPED, value: $$(X)},
				{name: IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}, {name: URL, value: "http://$(IP):8012"},
				{name: ALL, valueFrom: {fieldRef: {fieldPath: status.hostIPs}}}]}]`)
			equal(t, want, planOf(t, pod, sources).Containers[0].Argv)
		})
	}
}

func TestWholePod(t *testing.T) {
	pod := podOf(t, `restartPolicy: OnFailure, terminationGracePeriodSeconds: 90, hostAliases: [{ip: 10.1.1.1, hostnames: [a, b]}],
		initContainers: [{name: first, command: [a]}, {name: proxy, image: server, restartPolicy: Always}],
		containers: [{name: done}, {name: main, image: server, command: [b], ports: [{name: web, containerPort: 8080}],
			terminationMessagePath: /dev/termination-log, terminationMessagePolicy: FallbackToLogsOnError,
			env: [{name: A, value: x}, {name: B, value: $(A)}, {name: IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}],
			startupProbe: {grpc: {port: 9000, service: s}, initialDelaySeconds: 4, terminationGracePeriodSeconds: 5},
			readinessProbe: {httpGet: {port: web, scheme: HTTPS, httpHeaders: [{name: H, value: v}]}, periodSeconds: 2, failureThreshold: 2},
			livenessProbe: {exec: {command: [$(A), $(B), $(IP), $(C)]}},
			lifecycle: {postStart: {exec: {command: [$(A)]}}, preStop: {sleep: {seconds: 0}}, stopSignal: SIGUSR1}}]`)
	s := sources
	s.Finished = []string{"done"}
	env := map[string]string{"HOSTNAME": "web-0"}
	onFailure, always := &crashloop.Policy{OnFailure: true}, &crashloop.Policy{OnSuccess: true, OnFailure: true}
	equal(t, &channel.Pod{Redact: true, RunsToCompletion: true, GraceSeconds: 90, Address: "10.0.0.7", Description: "web-0_shop(u1)", Hosts: []string{"10.1.1.1\ta\tb"},
		Network: &channel.Network{Hostnames: []string{"web-0"}}, Containers: []channel.Container{
			{Name: "first", Role: channel.RoleInit, Restart: onFailure, Argv: []string{"a"}, Env: env, MessageLimit: 3072},
			{Name: "proxy", Role: channel.RoleSidecar, Restart: always, Argv: []string{"/serve", "$(X)", "$$"}, Env: env, User: "101:102", StopSignal: "SIGQUIT", MessageLimit: 3072},
			{
				Name: "main", Role: channel.RoleApp, Restart: onFailure, Argv: []string{"b"}, Env: map[string]string{"HOSTNAME": "web-0", "A": "x", "B": "x", "IP": "10.0.0.7"},
				Startup: &channel.Probe{
					Action:       channel.Action{GRPC: &channel.GRPCAction{Endpoint: channel.Endpoint{Port: 9000}, Service: "s"}},
					DelaySeconds: 4, PeriodSeconds: 10, TimeoutSeconds: 1, Successes: 1, Failures: 3, GraceSeconds: new(int64(5)),
				},
				Readiness: &channel.Probe{
					Action:        channel.Action{HTTP: &channel.HTTPAction{Endpoint: channel.Endpoint{Port: 8080}, TLS: true, Path: "/", Headers: [][2]string{{"H", "v"}}}},
					PeriodSeconds: 2, TimeoutSeconds: 1, Successes: 1, Failures: 2,
				},
				Liveness:  &channel.Probe{Action: channel.Action{Exec: []string{"x", "$(A)", "", "$(C)"}}, PeriodSeconds: 10, TimeoutSeconds: 1, Successes: 1, Failures: 3},
				PostStart: &channel.Action{Exec: []string{"$(A)"}}, PreStop: &channel.Action{SleepSeconds: new(int64(0))}, StopSignal: "SIGUSR1",
				MessagePath: "/dev/termination-log", MessageLimit: 3072, MessageFromLogs: true,
			},
		}}, planOf(t, pod, s))
}

func TestOnlyAServerWithAWritableRootMayReplaceItsTask(t *testing.T) {
	for spec, want := range map[string]bool{
		`restartPolicy: Always, containers: [{command: [a]}]`:                                                         true,
		`restartPolicy: OnFailure, containers: [{command: [a], restartPolicy: Always}]`:                               false,
		`restartPolicy: Always, containers: [{command: [a], securityContext: {readOnlyRootFilesystem: true}}]`:        false,
		`restartPolicy: Always, containers: [{command: [a], restartPolicy: OnFailure}, {command: [a]}]`:               false,
		`restartPolicy: Always, initContainers: [{command: [a], restartPolicy: Never}], containers: [{command: [a]}]`: false,
	} {
		containers := planOf(t, podOf(t, spec), sources).Containers
		if got := containers[len(containers)-1].MayReplaceTask; got != want {
			t.Errorf("%s: got %t", spec, got)
		}
	}
}

func TestUsers(t *testing.T) {
	for _, tc := range []struct {
		pod, container string
		want           channel.Container
	}{
		{``, `image: busybox`, channel.Container{}},
		{``, `image: named`, channel.Container{User: "www"}},
		{`runAsNonRoot: true`, `image: server, command: [a]`, channel.Container{NonRoot: true}},
		{`runAsGroup: 3`, `image: server`, channel.Container{User: "101:3"}},
		{`runAsUser: 5`, `image: server`, channel.Container{User: "5"}},
		{`runAsUser: 5, runAsNonRoot: true`, `image: server, securityContext: {runAsUser: 0, runAsNonRoot: false}`, channel.Container{}},
		{
			`runAsUser: 5, runAsGroup: 0, fsGroup: 7, supplementalGroups: [9, 7], supplementalGroupsPolicy: Strict`,
			`command: [a], securityContext: {runAsUser: 6, allowPrivilegeEscalation: false}`,
			channel.Container{User: "6:0", Groups: []int64{7, 9}, StrictGroups: true, NoNewPrivileges: true},
		},
	} {
		t.Run(tc.pod+" "+tc.container, func(t *testing.T) {
			pod := podOf(t, `securityContext: {`+tc.pod+`}, containers: [{`+tc.container+`}]`)
			equal(t, tc.want, planOf(t, pod, sources).Containers[0], cmpopts.IgnoreFields(channel.Container{}, "Role", "Argv", "Env", "StopSignal", "MessageLimit", "Restart"))
			equal(t, tc.want.User != "", podmodel.Read(pod).Containers[0].Identity(sources.Images).DropsRoot())
		})
	}
}

func TestPodErrors(t *testing.T) {
	fromSecret := func(key string) string {
		return `command: [a], env: [{name: V, valueFrom: {secretKeyRef: {name: db, key: ` + key + `}}}], volumeMounts: [{name: tmp, mountPath: /m, subPathExpr: $(V)}]`
	}
	for container, want := range map[string]string{
		`image: bare`:      "no command specified",
		`image: unread`:    `image "unread" has not been read`,
		fromSecret("none"): "couldn't find key none in Secret shop/db",
		fromSecret("up"):   `subPathExpr "$(V)" of volumeMount "tmp" must not contain '..'`,
		fromSecret("abs"):  "must not be an absolute path",
		fromSecret("nul"):  `env "V" holds a NUL byte`,

		`image: busybox, securityContext: {runAsNonRoot: true}`:              `image will run as root (pod: "web-0_shop(u1)", container: app)`,
		`image: named, securityContext: {runAsNonRoot: true}`:                "non-numeric user (www)",
		`image: server, securityContext: {runAsNonRoot: true, runAsUser: 0}`: "runAsUser breaks non-root policy",
		`image: server, livenessProbe: {tcpSocket: {port: web}}`:             `container "app": livenessProbe: port "web" not found`,
		`image: server, volumeMounts: [{name: tmp, subPathExpr: $(B)/$(A)}]`: "missing value for A, B",
	} {
		_, err := Pod(parsed(podOf(t, someVolumes+`, containers: [{name: app, `+container+`}]`), sources))
		if got := fmt.Sprint(err); !strings.Contains(got, want) || strings.Contains(got, "hunter2") {
			t.Errorf("%s: got %v, want %q", container, err, want)
		}
	}
}

func TestATaskIsSentOnlyTheSecretsInItsEnvironment(t *testing.T) {
	named := func(name string) corev1.LocalObjectReference { return corev1.LocalObjectReference{Name: name} }
	all := func(name string) []corev1.EnvFromSource {
		return []corev1.EnvFromSource{{SecretRef: &corev1.SecretEnvSource{LocalObjectReference: named(name)}}}
	}
	oneKey := &corev1.EnvVarSource{SecretKeyRef: &corev1.SecretKeySelector{LocalObjectReference: named("keyed"), Key: "a"}}
	pod := &corev1.Pod{Spec: corev1.PodSpec{
		InitContainers: []corev1.Container{{EnvFrom: all("whole")}},
		Containers:     []corev1.Container{{Env: []corev1.EnvVar{{ValueFrom: oneKey}, {ValueFrom: oneKey}}}, {Name: "done", EnvFrom: all("finished")}},
	}}
	secrets := map[string]*corev1.Secret{}
	for _, name := range []string{"whole", "keyed", "finished", "mounted"} {
		secrets[name] = &corev1.Secret{Data: map[string][]byte{"a": []byte(name + "-a"), "b": []byte(name + "-b")}}
	}
	values := environmentSecrets(podmodel.Read(pod).Unfinished([]string{"done"}), secrets)
	slices.SortFunc(values, bytes.Compare)
	if got := fmt.Sprintf("%s", values); got != "[keyed-a whole-a whole-b]" {
		t.Errorf("got %s", got)
	}
}
