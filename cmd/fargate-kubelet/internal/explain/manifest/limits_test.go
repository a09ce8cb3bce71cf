package manifest

import (
	"fmt"
	"strings"
	"testing"
)

func firstFault(text string) error {
	file, err := Read([]byte(text))
	if err == nil && len(file.Workloads) > 0 {
		return file.Workloads[0].Err
	}
	return err
}

func podWith(spec string) string {
	return `{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web"}, "spec": {` + spec + `}}`
}

func TestExtremeQuantitiesInAnySpelling(t *testing.T) {
	for _, value := range []string{`1e-999999999`, `"1E-999999999"`, "\"\u00a01e-999999999 \"", `1e3294967297`, `12345678901234567890e999999999`, strings.Repeat("7", 5000)} {
		for _, text := range []string{
			podWith(`"containers": [{"name": "a", "resources": {"limits": {"cpu":` + value + `, "cpu": 1}}}]`),
			podWith(`"volumes": [{"name": 5, "emptyDir": {"sizeLimit": ` + value + `}}]`),
			`{"apiVersion": "v1", "kind": "PersistentVolume", "spec": {"capacity": {"storage": ` + value + `}}}`,
		} {
			if err := firstFault(text); !strings.Contains(fmt.Sprint(err), "write a plain amount") {
				t.Errorf("%.200s: got %v", text, err)
			}
		}
	}
	for text, want := range map[string]string{
		podYAML + `    resources: {limits: {cpu: "\x31e-999999999"}}`:   "write a plain amount",
		podWith(`"overhead": {"cpu": "\u0031e-999999999"}`):             "quantities must match",
		podWith(`"overhead": {"cpu": "1mi", "memory": "1e-999999999"}`): "suffix",
	} {
		if err := firstFault(text); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v", text, err)
		}
	}
}

func TestTextThatLooksLikeAnExtremeQuantityIsKept(t *testing.T) {
	file, err := Read([]byte(podWith(`"containers": [{"name": "a", "args": ["12e45678", "a\"\\", "1e-999999999"], "resources": {"limits": {"cpu": 1}}}]`)))
	if err != nil || file.Workloads[0].Err != nil || fmt.Sprint(file.Workloads[0].Pod.Spec.Containers[0].Args) != `[12e45678 a"\ 1e-999999999]` {
		t.Errorf("got %+v, %v", file, err)
	}
}

func TestLimitsOfAFile(t *testing.T) {
	empty := func(n int) string { return podWith(`"containers": [{}` + strings.Repeat(`,{}`, n) + `]`) }
	const list = `{"apiVersion": "v1", "kind": "List", "items": [`
	for _, c := range [][2]string{
		{empty(3_000_000), "more than 4000000 values"},
		{empty(130_000), "more than 250000 values"},
		{empty(100), "and 76 more"},
		{strings.Repeat("null ", maxObjects+1), "100000 documents and list items"},
		{"[null" + strings.Repeat(",null", maxObjects) + "]", "100000 documents and list items"},
		{strings.Repeat(`{"apiVersion": "v1", "kind": "pod"}`, maxWorkloads+1), "10000 pods and workloads"},
		{strings.Repeat(list, 5) + strings.Repeat("]}", 5), "nested more than 4 deep"},
		{strings.Repeat(list, 4) + podJSON + strings.Repeat("]}", 4), "<nil>"},
	} {
		if err := firstFault(c[0]); !strings.Contains(fmt.Sprint(err), c[1]) {
			t.Errorf("%.80s: got %.300v, want %s", c[0], err, c[1])
		}
	}
}

func TestBinding(t *testing.T) {
	var text string
	for name, spec := range map[string]string{
		"named": "", "reserved": "claimRef: {name: by-ref}", "elsewhere": "claimRef: {name: other, namespace: x}",
		"only": "storageClassName: one", "first": "storageClassName: two", "second": "storageClassName: two",
	} {
		text += fmt.Sprintf("---\n{apiVersion: v1, kind: PersistentVolume, metadata: {name: %s}, spec: {%s}}\n", name, spec)
	}
	for _, c := range [][3]string{
		{"by-name", "volumeName: named", "named"}, {"by-ref", "", "reserved"}, {"by-class", "storageClassName: one", "only"},
		{"other", "volumeName: elsewhere", ""}, {"taken", "volumeName: reserved", ""}, {"either", "storageClassName: two", ""}, {"no-class", "", ""},
	} {
		file, err := Read([]byte(text + fmt.Sprintf("---\n{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: %s}, spec: {%s}}", c[0], c[1])))
		if err != nil {
			t.Fatal(err)
		}
		got := ""
		if claim, _ := file.Binding("default", c[0]); claim != nil {
			got = claim.Spec.VolumeName
		}
		if got != c[2] {
			t.Errorf("%s: got %q, want %q", c[0], got, c[2])
		}
	}
}
