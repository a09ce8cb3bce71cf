package manifest

import (
	"encoding/binary"
	"fmt"
	"strings"
	"testing"
	"unicode/utf16"
)

const (
	podYAML = "apiVersion: v1\nkind: Pod\nmetadata: {name: web}\nspec:\n  containers:\n  - name: app\n    tty: yes\n    args:\n    - |\n      é\n       b\n"
	podJSON = `{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web"}, "spec": {"containers": [{"name": "app", "tty": true, "args": ["é\n b\n"]}]}}`
)

func inUTF16(text string, order binary.AppendByteOrder) string {
	var out []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		out = order.AppendUint16(out, unit)
	}
	return string(out)
}

func TestSpellingsOfOnePod(t *testing.T) {
	for name, text := range map[string]string{
		"BOM and CRLF":    "\ufeff" + strings.ReplaceAll(podYAML, "\n", "\r\n"),
		"UTF-16":          inUTF16("\ufeff"+podYAML, binary.LittleEndian),
		"UTF-16, no mark": inUTF16(podJSON, binary.BigEndian),
		"empty documents": "---\n# none\n---\n" + podYAML + "---\n---\n",
		"JSON stream":     `{"apiVersion": "v1", "kind": "Service"}` + podJSON,
		"JSON in YAML":    "---\n" + podJSON,
		"list":            `{"apiVersion": "v1", "kind": "List", "items": [` + podJSON + `]}`,
		"merge":           strings.Replace(podYAML, "{name: web}", "{labels: &l {name: x}, <<: *l, name: web}", 1),
	} {
		file, err := Read([]byte(text))
		if err != nil || len(file.Workloads) != 1 || file.Workloads[0].Err != nil {
			t.Errorf("%s: got %+v, %v", name, file, err)
			continue
		}
		pod := file.Workloads[0].Pod
		if c := pod.Spec.Containers[0]; pod.Name != "web" || !c.TTY || c.Args[0] != "é\n b\n" || len(c.VolumeMounts) != 1 || pod.Spec.RestartPolicy != "Always" {
			t.Errorf("%s: got %+v", name, pod)
		}
	}
}

func TestEveryKindGivesItsPod(t *testing.T) {
	const pod = "spec: {restartPolicy: %s, containers: [{name: app}]}"
	for name, k := range kinds {
		body := map[string]string{"Pod": pod, "PodTemplate": "template: {" + pod + "}", "CronJob": "spec: {jobTemplate: {spec: {template: {" + pod + "}}}}"}[name]
		if body == "" {
			body = "spec: {template: {" + pod + "}}"
		}
		file, err := Read([]byte(fmt.Sprintf("apiVersion: %s\nkind: %s\nmetadata: {name: a}\n"+body, k.apiVersion, name, k.policies[0])))
		if err != nil || len(file.Workloads) != 1 || file.Workloads[0].Err != nil || file.Workloads[0].Pod.Spec.Containers[0].Name != "app" {
			t.Errorf("%s: got %+v, %v", name, file, err)
		}
	}
}

func TestFaultsAreNamed(t *testing.T) {
	bomb := "a0: &a0 [x, x]\n"
	for i := range 30 {
		bomb += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	for _, c := range [][2]string{
		{podYAML + "    imag: x\n", `unknown field "spec.containers[0].imag"`},
		{podYAML + "    image: 1.0\n", "put it in quotes"},
		{podYAML + "    volumeMounts: [{name: v}]\n", "add it to spec.volumes"},
		{podYAML + "    resources: {limits: {cpu: '1e-999999999'}}\n", "exponent"},
		{podYAML + podYAML, "repeated on line 12"},
		{strings.Replace(podYAML, "Pod", "pod", 1), "kind: Pod"},
		{strings.Replace(podYAML, "web", "", 1), "metadata.name"},
		{strings.Replace(podYAML, "v1", "v1.", 1), "apiVersion: v1"},
		{"a:\n\tb: c", "line 2 is indented with a tab"},
		{"name: web", "apiVersion or kind"},
		{"a: b\nc: \xe9", "line 2"},
		{bomb, "aliases expanded"},
		{"a: &a [*a]", "nested"},
		{strings.Repeat("[", 101) + strings.Repeat("]", 101), "nested"},
		{strings.Repeat(" ", MaxBytes+1), "32 MiB"},
	} {
		file, err := Read([]byte(c[0]))
		if err == nil && len(file.Workloads) > 0 {
			err = file.Workloads[0].Err
		}
		if err == nil || !strings.Contains(err.Error(), c[1]) {
			t.Errorf("got %v, want %s", err, c[1])
		}
	}
}
