package taskdef

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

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
	for i, c := range members(pod) {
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

func TestEveryFieldIsClassified(t *testing.T) {
	const container = "spec.containers[]."
	table := append(Fields(false), Fields(true)...)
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
			if !slices.ContainsFunc(table, func(f Field) bool { return f.Path == path || strings.HasPrefix(f.Path, path+".") }) {
				t.Errorf("%s has no row in the support table", path)
			}
		}
	}
	for _, f := range table {
		if f.Why == "" || (f.Support >= NeedsLauncher && f.Fix == "") {
			t.Errorf("%s lacks a cause or a fix", f.Path)
		}
	}
}

func TestRefusals(t *testing.T) {
	for text, cases := range map[string]map[string]string{
		impossibleText: {
			"hostNetwork: true, hostPID: true, hostIPC: true":             "spec.hostNetwork, spec.hostPID, spec.hostIPC",
			"os: {name: windows}":                                         "spec.os",
			"resourceClaims: [{name: gpu}]":                               "spec.resourceClaims",
			"resources: {limits: {memory: 245Gi}}":                        "spec.resources",
			"initContainers: [" + strings.Repeat("{}, ", 10) + "]":        "spec.containers",
			"volumes: [{name: a, emptyDir: {}}, {name: b, hostPath: {}}]": "spec.volumes[1].hostPath",
			"volumes: [{name: a, ephemeral: {}}]":                         "spec.volumes[0].ephemeral",
			"securityContext: {sysctls: [{name: vm.max_map_count}]}":      "spec.securityContext.sysctls",
			"securityContext: {seccompProfile: {type: Localhost}}":        "spec.securityContext.seccompProfile",
			"securityContext: {runAsNonRoot: true, runAsUser: 0}":         "spec.containers[0].securityContext.runAsNonRoot",
			"initContainers: [{securityContext: {privileged: true}}]":     "spec.initContainers[0].securityContext.privileged",

			inContainer("securityContext: {capabilities: {add: [NET_ADMIN]}}"): "spec.containers[0].securityContext.capabilities.add",
			inContainer("ports: [{containerPort: 80, hostPort: 81}]"):          "spec.containers[0].ports[0].hostPort",
			inContainer("resources: {limits: {nvidia.com/gpu: 1}}"):            "spec.containers[0].resources",
			inContainer("resources: {limits: {cpu: '1e30'}}"):                  "spec.containers[*].resources",
			inContainer("resources: {limits: {ephemeral-storage: 201Gi}}"):     "spec.containers[*].resources",
			inContainer("restartPolicyRules: [{action: Restart}]"):             "spec.containers[0].restartPolicyRules",
			"restartPolicy: Always, " + inContainer("restartPolicy: Never"):    "spec.containers[0].restartPolicy",
		},
		needsLauncherText: {
			"restartPolicy: OnFailure, containers: [{}, {}]": "spec.containers",
			"terminationGracePeriodSeconds: 121":             "spec.terminationGracePeriodSeconds",
			"imagePullSecrets: [{name: s}]":                  "spec.imagePullSecrets",
			"initContainers: [{restartPolicy: Always}]":      "spec.initContainers[0].restartPolicy",
			"securityContext: {runAsNonRoot: true}":          "spec.containers[0].securityContext.runAsNonRoot",
			"securityContext: {runAsGroup: 5}":               "spec.containers[0].securityContext.runAsGroup",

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
			problem := Check(podOf(t, spec), Options{}).Problem
			if problem == nil || problem.Reason != task.ReasonUnsupported || !strings.HasPrefix(problem.Message, paths+": "+text) {
				t.Errorf("%s: got %+v, want %s: %s", spec, problem, paths, text)
			}
		}
	}
}

func TestEveryFaultIsNamedAtOnce(t *testing.T) {
	pod := podOf(t, "hostPID: true, "+inContainer("image: 'a b', readinessProbe: {}"))
	pod.OwnerReferences = []metav1.OwnerReference{{Kind: "DaemonSet", Controller: new(true)}}
	problem := Check(pod, Options{}).Problem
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
		verdict := Check(podOf(t, spec), Options{})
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
		problem := Check(podOf(t, inContainer("image: '"+image+"'")), Options{}).Problem
		if (problem == nil) != valid || (problem != nil && problem.Reason != task.ReasonInvalidImageName) {
			t.Errorf("%s: got %+v", image, problem)
		}
	}
}
