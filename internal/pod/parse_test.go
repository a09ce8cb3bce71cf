package pod

import (
	"fmt"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"weak"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/fargate-kubelet/fargate-kubelet/internal/podstate"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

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
	for i, c := range Read(pod).Containers {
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

var wrapping = Options{Launcher: &Launcher{Image: "launcher"}}

func TestEveryFieldIsClassified(t *testing.T) {
	const container = "spec.containers[]."
	table := append(rowsFor(false), rowsFor(true)...)
	for prefix, kind := range map[string]any{
		"spec.":                        corev1.PodSpec{},
		"spec.securityContext.":        corev1.PodSecurityContext{},
		"spec.volumes[].":              corev1.VolumeSource{},
		"spec.volumes[].emptyDir.":     corev1.EmptyDirVolumeSource{},
		container:                      corev1.Container{},
		container + "securityContext.": corev1.SecurityContext{},
		container + "securityContext.capabilities.": corev1.Capabilities{},
		container + "lifecycle.":                    corev1.Lifecycle{},
		container + "ports[].":                      corev1.ContainerPort{},
		container + "env[].":                        corev1.EnvVar{},
		container + "env[].valueFrom.":              corev1.EnvVarSource{},
		container + "envFrom[].":                    corev1.EnvFromSource{},
		container + "volumeMounts[].":               corev1.VolumeMount{},
	} {
		for field := range reflect.TypeOf(kind).Fields() {
			path := prefix + jsonName(field)
			if !slices.ContainsFunc(table, func(f row) bool { return f.path == path || strings.HasPrefix(f.path, path+".") }) {
				t.Errorf("%s has no row in the support table", path)
			}
		}
	}
	for _, f := range table {
		if f.why == "" || (f.support >= fieldNeedsLauncher && f.fix == "") {
			t.Errorf("%s lacks a cause or a fix", f.path)
		}
	}
}

func TestRefusals(t *testing.T) {
	for text, cases := range map[string]map[string]string{
		impossibleText: {
			"hostNetwork: true, hostPID: true, hostIPC: true":             "spec.hostNetwork, spec.hostPID, spec.hostIPC",
			"resourceClaims: [{name: gpu}]":                               "spec.resourceClaims",
			"resources: {limits: {memory: 245Gi}}":                        "spec.resources",
			"initContainers: [" + strings.Repeat("{}, ", 10) + "]":        "spec.containers",
			"volumes: [{name: a, emptyDir: {}}, {name: b, hostPath: {}}]": "spec.volumes[1].hostPath",
			"volumes: [{name: a, ephemeral: {}}]":                         "spec.volumes[0].ephemeral",
			"securityContext: {sysctls: [{name: vm.max_map_count}]}":      "spec.securityContext.sysctls",
			"securityContext: {seccompProfile: {type: Localhost}}":        "spec.securityContext.seccompProfile",
			"initContainers: [{securityContext: {privileged: true}}]":     "spec.initContainers[0].securityContext.privileged",

			inContainer("securityContext: {capabilities: {add: [NET_ADMIN]}}"): "spec.containers[0].securityContext.capabilities.add",
			inContainer("ports: [{containerPort: 80, hostPort: 81}]"):          "spec.containers[0].ports[0].hostPort",
			inContainer("resources: {limits: {nvidia.com/gpu: 1}}"):            "spec.containers[0].resources",
			inContainer("resources: {limits: {cpu: '1e30'}}"):                  "spec.containers[*].resources",
			inContainer("resources: {limits: {ephemeral-storage: 201Gi}}"):     "spec.containers[*].resources",
		},
		needsLauncherText: {
			"restartPolicy: OnFailure, containers: [{}, {}]": "spec.containers",
			"terminationGracePeriodSeconds: 121":             "spec.terminationGracePeriodSeconds",
			"dnsConfig: {searches: [a]}":                     "spec.dnsConfig",
			"imagePullSecrets: [{name: s}]":                  "spec.imagePullSecrets",
			"initContainers: [{restartPolicy: Always}]":      "spec.initContainers[0].restartPolicy",

			inContainer("restartPolicyRules: [{action: Restart}]"):          "spec.containers[0].restartPolicyRules",
			"restartPolicy: Always, " + inContainer("restartPolicy: Never"): "spec.containers[0].restartPolicy",

			"securityContext: {runAsNonRoot: true}": "spec.containers[0].securityContext.runAsNonRoot",
			"securityContext: {runAsGroup: 5}":      "spec.containers[0].securityContext.runAsGroup",

			"volumes: [{name: a, configMap: {}}, {name: b, projected: {sources: [{serviceAccountToken: {}}]}}]": "spec.volumes[0].configMap, spec.volumes[1].projected",

			inContainer("livenessProbe: {}, startupProbe: {}"):                       "spec.containers[0].livenessProbe, spec.containers[0].startupProbe",
			inContainer("lifecycle: {preStop: {}}"):                                  "spec.containers[0].lifecycle.preStop",
			inContainer("envFrom: [{secretRef: {}}]"):                                "spec.containers[0].envFrom[0].secretRef",
			inContainer("env: [{}, {valueFrom: {secretKeyRef: {}}}]"):                "spec.containers[0].env[1].valueFrom.secretKeyRef",
			inContainer("env: [{valueFrom: {fieldRef: {fieldPath: status.podIP}}}]"): "spec.containers[0].env[0].valueFrom.fieldRef",
			inContainer("volumeMounts: [{subPath: x}]"):                              "spec.containers[0].volumeMounts[0].subPath",
		},
	} {
		for spec, paths := range cases {
			problem := Parse(podOf(t, spec), Options{}).Problem
			if problem == nil || problem.Reason != task.ReasonUnsupported || !strings.HasPrefix(problem.Message, paths+": "+text) {
				t.Errorf("%s: got %+v, want %s: %s", spec, problem, paths, text)
			}
		}
	}
}

func TestAPodForAnotherOSIsRejected(t *testing.T) {
	for _, tc := range []struct{ spec, label, reason, path string }{
		{"os: {name: linux}, nodeSelector: {kubernetes.io/os: linux}", "linux", "", ""},
		{"os: {name: windows}, nodeSelector: {kubernetes.io/os: windows}", "linux", "PodOSNotSupported", "spec.os"},
		{"os: {name: windows}", "windows", "PodOSSelectorNodeLabelDoesNotMatch", "metadata.labels"},
		{"nodeSelector: {kubernetes.io/os: windows}", "linux", "NodeAffinity", "spec.nodeSelector"},
	} {
		pod := podOf(t, tc.spec)
		pod.Labels = map[string]string{corev1.LabelOSStable: tc.label}
		verdict, reason := Parse(pod, wrapping), ""
		if verdict.Rejection != nil {
			reason = verdict.Rejection.Reason
		}
		path, _, _ := strings.Cut(strings.Join(verdict.Faults, " "), ":")
		if reason != tc.reason || path != tc.path || IsRejection(reason) != (reason != "") || verdict.Problem != nil {
			t.Errorf("%+v: got %q, %q and %+v", tc, reason, verdict.Faults, verdict.Problem)
		}
	}
}

func TestRunAsNonRootForbidsUserZero(t *testing.T) {
	want := task.Problem{Reason: "CreateContainerConfigError", Message: `container's runAsUser breaks non-root policy (pod: "web-0_shop(u0)", container: a)`}
	for _, opts := range []Options{{}, wrapping} {
		got := Parse(podOf(t, "securityContext: {runAsNonRoot: true}, "+inContainer("securityContext: {runAsUser: 0}")), opts).Problem
		if got == nil || *got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
}

func TestEveryFaultIsNamedAtOnce(t *testing.T) {
	pod := podOf(t, "hostPID: true, "+inContainer("image: 'a b', readinessProbe: {}"))
	pod.OwnerReferences = []metav1.OwnerReference{{Kind: "DaemonSet", Controller: new(true)}}
	problem := Parse(pod, Options{}).Problem
	for _, want := range []string{"DaemonSet", "spec.hostPID", "[0].readinessProbe", "[0].image"} {
		if !strings.Contains(problem.Message, want) {
			t.Errorf("%q lacks %q", problem.Message, want)
		}
	}
}

func TestNotices(t *testing.T) {
	for spec, want := range map[string][]string{
		`dnsPolicy: ClusterFirst, terminationGracePeriodSeconds: 120, os: {name: linux}, subdomain: web,
		securityContext: {runAsNonRoot: true, runAsUser: 1000, seccompProfile: {type: RuntimeDefault}, seLinuxOptions: {}},
		containers: [{imagePullPolicy: IfNotPresent, terminationMessagePath: /dev/termination-log, ports: [{containerPort: 80, hostPort: 80}],
		securityContext: {privileged: false, capabilities: {drop: [ALL], add: [NET_BIND_SERVICE]}}}]`: nil,

		"volumes: [{name: kube-api-access-x7k2p, projected: {sources: [{serviceAccountToken: {}}]}}]":                    {"spec.volumes[0].projected"},
		"securityContext: {runAsUser: 1}, volumes: [{name: v, emptyDir: {}}], containers: [{volumeMounts: [{name: v}]}]": {"spec.containers[0].volumeMounts"},
		"initContainers: [{resources: {limits: {memory: 200Mi}}}], containers: [{resources: {limits: {memory: 400Mi}}}]": {"spec.initContainers[0].resources.limits.memory"},

		"hostname: web-0, securityContext: {fsGroup: 2}":                  {"spec.hostname", "spec.securityContext.fsGroup"},
		"restartPolicy: Always, containers: [{}, {}]":                     {"spec.containers"},
		"ephemeralContainers: [{name: debug}]":                            {"spec.ephemeralContainers"},
		inContainer("securityContext: {allowPrivilegeEscalation: false}"): {"spec.containers[0].securityContext.allowPrivilegeEscalation"},
	} {
		verdict := Parse(podOf(t, spec), Options{})
		var got []string
		for _, notice := range verdict.Notices {
			path, _, _ := strings.Cut(notice, ":")
			got = append(got, path)
		}
		if verdict.Problem != nil || !slices.Equal(got, want) {
			t.Errorf("%s: got %+v and %q, want notices for %q", spec, verdict.Problem, verdict.Notices, want)
		}
	}
}

func TestImageNames(t *testing.T) {
	for image, valid := range map[string]bool{
		"x": true, "localhost:5000/a/b:1.0": true, "nginx:1@sha256:" + strings.Repeat("a", 64): true, "nginx@sha512:" + strings.Repeat("a", 128): true,
		"Nginx": false, "nginx:": false, "https://example.com/nginx": false, "nginx@sha256:abc": false, "${IMAGE}": false,
	} {
		problem := Parse(podOf(t, inContainer("image: '"+image+"'")), Options{}).Problem
		if (problem == nil) != valid || (problem != nil && problem.Reason != task.ReasonInvalidImageName) {
			t.Errorf("%s: got %+v", image, problem)
		}
	}
}

func TestWrappedVerdicts(t *testing.T) {
	const conf = "volumes: [{name: c, configMap: {}}], "
	for spec, want := range map[string]string{
		"initContainers: [" + strings.Repeat("{}, ", 8) + "]":                           "refused spec.containers",
		"dnsConfig: {searches: [a]}":                                                    "",
		"volumes: [{name: v, projected: {sources: [{clusterTrustBundle: {}}]}}]":        "refused spec.volumes[0].projected.sources[].clusterTrustBundle",
		"volumes: [{name: v, hostPath: {}}], containers: [{volumeMounts: [{name: v}]}]": "refused spec.volumes[0].hostPath",
		inContainer("ports: [{containerPort: 17250}]"):                                  "refused spec.containers[0].ports[0].containerPort",
		inContainer("env: [{valueFrom: {fileKeyRef: {}}}]"):                             "refused spec.containers[0].env[0].valueFrom.fileKeyRef",
		inContainer("command: [a], securityContext: {runAsGroup: 5}"):                   "refused spec.containers[0].securityContext.runAsGroup",

		conf + inContainer("volumeMounts: [{name: c, mountPath: /x/../.fargate/a}]"): "refused spec.containers[0].volumeMounts[0].mountPath",
		conf + inContainer("volumeMounts: [{name: c, mountPath: /.fargates}]"):       "",
		conf + inContainer("volumeMounts: [{name: c, mountPath: /a, subPath: a}]"):   "",

		conf + inContainer("volumeMounts: [{name: c, mountPath: /a, subPath: a}], securityContext: {readOnlyRootFilesystem: true}"): "different spec.containers[0].securityContext.readOnlyRootFilesystem",
		conf + inContainer("volumeMounts: [{name: c, mountPath: /a}, {name: c, mountPath: /a/b, subPath: b}]"):                      "refused spec.containers[0].volumeMounts",

		"volumes: [{name: v, persistentVolumeClaim: {}}], " + inContainer("volumeMounts: [{name: v, mountPath: /a, subPath: a, readOnly: true}, {name: v, mountPath: /b, subPath: b}]"): "" +
			"different spec.containers[0].volumeMounts[0].subPath, spec.containers[0].volumeMounts[1].subPath; different spec.containers[0].volumeMounts[0].readOnly",

		"restartPolicy: OnFailure, containers: [{}, {}]":              "",
		"restartPolicy: Never, containers: [{}, {}]":                  "",
		"securityContext: {fsGroup: 2}":                               "",
		"securityContext: {fsGroup: 2}, containers: [{command: [a]}]": "different spec.securityContext.fsGroup",
	} {
		pod := podOf(t, spec)
		label, texts := "refused ", Parse(pod, wrapping).Faults
		if len(texts) == 0 {
			label, texts = "different ", Parse(pod, wrapping).Notices
		}
		got := ""
		for _, text := range texts {
			path, _, _ := strings.Cut(text, ":")
			got = strings.TrimPrefix(got+"; "+label+path, "; ")
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", spec, texts, want)
		}
	}
}

func TestAPlainPodSaysHowToWrapIt(t *testing.T) {
	for _, c := range []struct {
		annotation, want string
		opts             Options
	}{
		{"", "; set --launcher-image on the node, or", Options{}},
		{" False", "; remove the annotation fargate-kubelet.io/launcher, or", wrapping},
		{"maybe", "use true or false", wrapping},
	} {
		pod := podOf(t, inContainer("livenessProbe: {}"))
		pod.Annotations = map[string]string{launcherAnnotation: c.annotation}
		if problem := Parse(pod, c.opts).Problem; problem == nil || !strings.Contains(problem.Message, c.want) {
			t.Errorf("%q: got %+v, want %q", c.annotation, problem, c.want)
		}
	}
}

func TestAddingBackADefaultCapability(t *testing.T) {
	add, drop := Read(podOf(t, inContainer("securityContext: {capabilities: {drop: [ALL], add: [NET_BIND_SERVICE]}}"))).Containers[0].Capabilities()
	if len(add) != 0 || len(drop) != 13 || slices.Contains(drop, "NET_BIND_SERVICE") {
		t.Errorf("added %v and dropped %v", add, drop)
	}
}

func TestAPodMustLeaveRoomForItsStatus(t *testing.T) {
	pod := podOf(t, "")
	pod.Spec.Containers[0].Args = []string{strings.Repeat("x", 1_400_000)}
	pod.Spec.Containers[0].Args[0] += strings.Repeat("x", 1488<<10-pod.Size())
	pod.Annotations = map[string]string{podstate.Annotation: "{}"}
	pod.ManagedFields, pod.Status.Message = []metav1.ManagedFieldsEntry{{Manager: "kubectl"}}, "waiting"
	if problem := Parse(pod, wrapping).Problem; problem != nil {
		t.Errorf("at the limit: %v", problem)
	}
	pod.Name += "x"
	if problem := Parse(pod, wrapping).Problem; !strings.Contains(fmt.Sprint(problem), "etcd would have no room for the pod's status") {
		t.Errorf("a byte past it: %v", problem)
	}
}

// The race detector judges this: sizing a quantity caches its text.
func TestParseOnlyReadsThePod(t *testing.T) {
	pod := podOf(t, "volumes: [{name: v, emptyDir: {sizeLimit: 512Mi}}]")
	var checks sync.WaitGroup
	for range 2 {
		checks.Go(func() {
			if problem := Parse(pod, wrapping).Problem; problem != nil {
				t.Error(problem)
			}
		})
	}
	checks.Wait()
}

func TestVerdictsAreShort(t *testing.T) {
	long := strings.Repeat("x", 2000)
	pod := podOf(t, "volumes: [{name: v, configMap: {name: c}}], "+inContainer("image: 'A "+long+"', stdinOnce: true, "+
		"volumeMounts: [{name: v, mountPath: /"+long+"}, {name: v, mountPath: /"+long+"/a, subPath: a}]"))
	for i := range 5000 {
		c := pod.Spec.Containers[0]
		c.Name = fmt.Sprint("c", i)
		pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: c.Name, Image: c.Image, StdinOnce: true, VolumeMounts: c.VolumeMounts})
	}
	verdict := Parse(pod, wrapping)
	message := verdict.Problem.Message
	if len(message) > maxProblemBytes+100 || !strings.Contains(message, "at most 8 containers") || !strings.HasSuffix(message, "explain lists.") {
		t.Errorf("got %d bytes: %.5000s", len(message), message)
	}
	if notices := strings.Join(verdict.Notices, ""); len(notices) > maxProblemBytes {
		t.Errorf("got %d bytes of notices", len(notices))
	}
}

func TestARefusedPodKeepsItsWholeModel(t *testing.T) {
	pod := podOf(t, `volumes: [{name: v, projected: {sources: [{serviceAccountToken: {}}, {configMap: {name: c}}]}}],
		containers: [{volumeMounts: [{name: v, mountPath: /v, subPath: a}]}]`)
	want := Parse(pod, wrapping).Model
	for key, value := range map[string]string{
		launcherAnnotation: "false", capacityTypeAnnotation: "cheap", securityGroupsAnnotation: "sg-1", "long": strings.Repeat("x", maxPodBytes),
	} {
		pod.Annotations = map[string]string{key: value}
		verdict := Parse(pod, wrapping)
		got := *verdict.Model
		if verdict.Problem == nil || got.Refusal != verdict.Problem {
			t.Errorf("%s: got %v and %v", key, verdict.Problem, got.Refusal)
		}
		got.Wrapped, got.Refusal = true, nil
		if !reflect.DeepEqual(&got, want) {
			t.Errorf("%s: got %+v, want %+v", key, got, want)
		}
	}
}

func TestAModelDoesNotKeepItsPod(t *testing.T) {
	pod := podOf(t, "securityContext: {runAsUser: 1}, volumes: [{name: v, emptyDir: {}}], containers: [{volumeMounts: [{name: v}]}]")
	verdict, kept := Parse(pod, wrapping), weak.Make(pod)
	runtime.GC()
	if kept.Value() != nil {
		t.Error("the pod is still in memory")
	}
	runtime.KeepAlive(verdict)
}

func TestHostname(t *testing.T) {
	long := strings.Repeat("a", 62)
	for want, pod := range map[string]corev1.Pod{
		long:     {ObjectMeta: metav1.ObjectMeta{Name: long + "-tail"}},
		"job-3":  {ObjectMeta: metav1.ObjectMeta{Name: "job-3-x7k2p"}, Spec: corev1.PodSpec{Hostname: "job-3"}},
		"a.b.cd": {Spec: corev1.PodSpec{Hostname: "x", HostnameOverride: new("a.b.cd")}},
	} {
		if got := hostname(&pod); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
