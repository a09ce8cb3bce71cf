package payload

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

const tokenVolume = `{name: token, projected: {sources: [{serviceAccountToken: {path: token, expirationSeconds: 3607}}]}}`

// numbered joins n copies of a text, each with its own number in place of #.
func numbered(n int, text string) string {
	all := make([]string, n)
	for i := range all {
		all[i] = strings.ReplaceAll(text, "#", fmt.Sprint(i))
	}
	return strings.Join(all, ", ")
}

func largeSources() Sources {
	s, megabyte := sources, strings.Repeat("x", 1_000_000)
	keys := map[string]string{}
	for i := range 30_000 {
		keys[fmt.Sprint(i)] = ""
	}
	s.ConfigMaps = map[string]*corev1.ConfigMap{"big": {Data: map[string]string{"k": megabyte}}, "keys": {Data: keys}}
	s.Secrets = map[string]*corev1.Secret{"big": {Data: map[string][]byte{"k": []byte(megabyte)}}}
	s.UnreadSecrets = map[string]error{"unread": fmt.Errorf("no room")}
	return s
}

// mountingAll has the token's volume last, as the API server puts it.
func mountingAll(t *testing.T, volumes string) *corev1.Pod {
	t.Helper()
	pod := podOf(t, `volumes: [`+volumes+`, `+tokenVolume+`], containers: [{name: app, command: [a]}]`)
	pod.Annotations["long"] = strings.Repeat("x", 200_000)
	for _, v := range pod.Spec.Volumes {
		pod.Spec.Containers[0].VolumeMounts = append(pod.Spec.Containers[0].VolumeMounts, corev1.VolumeMount{Name: v.Name, MountPath: "/" + v.Name})
	}
	return pod
}

func TestVolumesAreSizedBeforeTheyAreMade(t *testing.T) {
	s := largeSources()
	paths := func(n int) string { return `items: [` + numbered(n, `{key: k, path: p#}`) + `]` }
	for name, tc := range map[string]struct {
		volumes, want string
		made          int
	}{
		"25 MB":              {`{name: v, configMap: {name: big, ` + paths(25) + `}}`, "", 2},
		"26 MB":              {`{name: v, projected: {sources: [{secret: {name: big, ` + paths(26) + `}}]}}`, `"v" : its files come to 25 MiB, and a volume can have 24 MiB`, 1},
		"a key at 300 paths": {`{name: v, configMap: {name: big, ` + paths(300) + `}}, {name: w, emptyDir: {}}`, `"v" : its files come to 287 MiB`, 2},
		"300 volumes":        {numbered(300, `{name: v#, configMap: {name: big}}`), `"v134" : with it, the pod's volumes come to more than 128 MiB`, 135},
		"the largest goes":   {`{name: grown, configMap: {name: big, ` + paths(20) + `}}, ` + numbered(120, `{name: v#, configMap: {name: big}}`), `"grown" : with it`, 121},
		"annotations":        {`{name: v, downwardAPI: {items: [` + numbered(200, `{path: p#, fieldRef: {fieldPath: metadata.annotations}}`) + `]}}`, `"v" : its files`, 1},
		"replaced files":     {`{name: v, projected: {sources: [` + numbered(1000, `{configMap: {name: keys}}`) + `]}}`, `"v" : its files`, 1},
		"empty files":        {numbered(4, `{name: v#, configMap: {name: keys}}`), `"v3" : with it, the pod's volumes have more than 100000 files`, 4},
		"tokens to come":     {`{name: v, projected: {sources: [` + numbered(2000, `{serviceAccountToken: {path: p#}}`) + `]}}`, `"v" : its files`, 1},
	} {
		t.Run(name, func(t *testing.T) {
			pod := mountingAll(t, tc.volumes)
			volumes, err := Files(parsed(pod, s))
			if (err == nil) != (tc.want == "") || !strings.Contains(fmt.Sprint(err), tc.want) {
				t.Errorf("got %v, want %q", err, tc.want)
			}
			equal(t, fmt.Sprint(err), fmt.Sprint(CheckSize(parsed(pod, s))))
			equal(t, tc.made, len(volumes))
			equal(t, "jwt", string(volumes[len(volumes)-1].Files[0].Data))
			for _, v := range volumes {
				if v.WireSize() > channel.MaxToAgent {
					t.Errorf("volume %s takes %d bytes", v.Name, v.WireSize())
				}
			}
		})
	}
}

func TestFilesShareTheirBytes(t *testing.T) {
	s, pod := largeSources(), mountingAll(t, numbered(2, `{name: v#, configMap: {name: big}}`))
	first, _ := Files(parsed(pod, s))
	again, _ := Files(parsed(pod, s))
	if &first[0].Files[0].Data[0] != &again[1].Files[0].Data[0] {
		t.Error("the key was copied")
	}
}

// A volume's stamp is a digest of its JSON, in which a nil slice and an empty one differ.
func TestAnEmptyFileIsNotNull(t *testing.T) {
	encoded, _ := json.Marshal(filesOf(t, podMounting(t, "", `projected: {sources: [{serviceAccountToken: {path: t}}]}`))[0].Files)
	equal(t, `[{"path":"t","data":"","mode":420}]`, string(encoded))
}

func TestAnUnreadObjectFailsOnlyWhatUsesIt(t *testing.T) {
	volumes, err := Files(parsed(mountingAll(t, `{name: v, secret: {secretName: unread, optional: true}}`), largeSources()))
	equal(t, `MountVolume.SetUp failed for volume "v" : no room`, fmt.Sprint(err))
	equal(t, 1, len(volumes))
}

func TestProcessesAreBounded(t *testing.T) {
	s := largeSources()
	long := `command: [a], env: [{name: L, value: ` + strings.Repeat("x", 100_000) + `}], `
	for containers, want := range map[string]string{
		`{command: [a], envFrom: [` + numbered(300, `{prefix: P#, secretRef: {name: big}}`) + `]}`:             "more than 2 MiB",
		`{command: [a], envFrom: [` + numbered(7, `{prefix: P#, configMapRef: {name: keys}}`) + `]}`:           "more than 2 MiB",
		`{command: [a], envFrom: [{secretRef: {name: unread, optional: true}}]}`:                               "no room",
		`{command: [a], env: [{name: V, valueFrom: {secretKeyRef: {name: unread, optional: true}}}]}`:          "no room",
		`{` + long + `livenessProbe: {exec: {command: [` + numbered(300, `$(L)`) + `]}}}`:                      "livenessProbe: together they expand",
		`{` + long + `volumeMounts: [` + numbered(300, `{name: tmp, mountPath: /#, subPathExpr: $(L)}`) + `]}`: "together they expand",
	} {
		if _, err := Pod(parsed(podOf(t, someVolumes+`, containers: [`+containers+`]`), s)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%.100s: got %.300v, want %q", containers, err, want)
		}
	}
}
