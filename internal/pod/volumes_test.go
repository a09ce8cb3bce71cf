package pod

import (
	"fmt"
	"math/rand/v2"
	"path"
	"reflect"
	"slices"
	"strings"
	"testing"
)

func TestReferencesAndTokens(t *testing.T) {
	for _, name := range []string{"kube-api-access-x7k2p", "kube-api-access-9bqzt"} {
		pod := podOf(t, `volumes: [{name: unused, secret: {secretName: unused}},
			{name: identity, projected: {sources: [{serviceAccountToken: {audience: sts}}, {serviceAccountToken: {expirationSeconds: 3607}}, {secret: {name: tls}}]}},
			{name: `+name+`, projected: {sources: [{serviceAccountToken: {expirationSeconds: 3607}}, {configMap: {name: kube-root-ca.crt}}]}}],
			initContainers: [{envFrom: [{secretRef: {name: tls}}, {secretRef: {name: db}}, {configMapRef: {name: conf}}], volumeMounts: [{name: identity}, {name: `+name+`}]}]`)
		m := Read(pod)
		want := References{ServiceAccount: "default", ConfigMaps: []string{"conf", "kube-root-ca.crt"}, Secrets: []string{"db", "tls"}, EnvConfigMaps: []string{"conf"}}
		if !reflect.DeepEqual(m.References, want) {
			t.Errorf("got %+v", m.References)
		}
		tokens := map[string][]Token{}
		for _, v := range m.Volumes {
			tokens[v.TaskName] = v.Tokens
		}
		if !reflect.DeepEqual(tokens, map[string][]Token{"identity": {{"sts", 3600}, {"", 3607}}, "kube_api_access0": {{"", 3607}}}) {
			t.Errorf("got %v", tokens)
		}
	}
}

func TestMountsThatATaskCannotHave(t *testing.T) {
	const volumes = `volumes: [{name: tmp, emptyDir: {}}, {name: conf, configMap: {name: conf}}, {name: data, persistentVolumeClaim: {claimName: data-0}}], `
	below := ""
	for i := range 20 {
		below += fmt.Sprintf(", {name: tmp, mountPath: /m/%d}", i)
	}
	for mounts, want := range map[string]string{
		`{name: data, mountPath: /m}, {name: conf, mountPath: /m/a, subPath: a}`:          `/m/a is inside volume "data"`,
		`{name: tmp, mountPath: /m, subPathExpr: x}, {name: conf, mountPath: /m/a}`:       "inside the subPathExpr mount at /m",
		`{name: data, mountPath: /m, subPath: ` + strings.Repeat("x", 4000) + `}` + below: "64 KiB",
	} {
		if problem := Parse(podOf(t, volumes+inContainer("volumeMounts: ["+mounts+"]")), wrapping).Problem; !strings.Contains(fmt.Sprint(problem), want) {
			t.Errorf("%.100s: got %v, want %q", mounts, problem, want)
		}
	}
}

func TestNestingAgreesWithComparingEveryPair(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		paths := make([]string, 12)
		for i := range paths {
			for range random.IntN(6) {
				// A hyphen sorts before a slash, and a letter after it.
				paths[i] += []string{"a", "-", "/"}[random.IntN(3)]
			}
			paths[i] = path.Join("/", paths[i])
		}
		slices.Sort(paths)
		var outers nesting[int]
		for i, inner := range paths {
			want := 0
			for j, outer := range paths[:i] {
				if strings.HasPrefix(inner, outer+"/") {
					want = j + 1
				}
			}
			if got, _ := outers.around(inner); got != want {
				t.Fatalf("%q in %q: got %d, want %d", inner, paths, got, want)
			}
			outers.add(inner, i+1)
		}
	}
}
