package pod

import (
	"fmt"
	"strings"
	"testing"
)

func TestWays(t *testing.T) {
	const (
		volumes  = `volumes: [{name: e, emptyDir: {}}, {name: m, emptyDir: {medium: Memory}}, {name: c, configMap: {}}, {name: p, persistentVolumeClaim: {}}], `
		whole    = `{name: e, mountPath: /e}`
		sub      = `{name: e, mountPath: /a, subPath: a}`
		key      = `{name: c, mountPath: /e/k, subPath: k}`
		readOnly = `securityContext: {readOnlyRootFilesystem: true}, `
	)
	with := func(mounts ...string) string { return "volumeMounts: [" + strings.Join(mounts, ", ") + "]" }
	filled := func(apps ...string) string {
		return "initContainers: [{" + with(whole) + "}], containers: [{" + strings.Join(apps, "}, {") + "}]"
	}
	var many []string
	for i := range maxCopies + 1 {
		many = append(many, fmt.Sprintf("{name: c, mountPath: /%d, subPath: k}", i))
	}
	for name, tc := range map[string]struct{ spec, want string }{
		"a key":                       {inContainer(with(key)), "copy"},
		"a key too often":             {inContainer(with(many...)), strings.TrimSpace(strings.Repeat("link ", len(many)))},
		"never mounted whole":         {inContainer(with(sub)), "ecs"},
		"a claim":                     {inContainer(with(`{name: p, mountPath: /a, subPath: a}`)), "link"},
		"filled, then used by one":    {filled(with(sub)), "ecs; move"},
		"filled, then used by two":    {filled(with(sub), with(sub)), "ecs; link; link"},
		"each has its own":            {filled(with(sub), with(`{name: e, mountPath: /a, subPath: a-b}`)), "ecs; move; move"},
		"one is inside the other":     {filled(with(sub), with(`{name: e, mountPath: /a, subPath: a/b}`)), "ecs; link; link"},
		"beside an expression":        {filled(with(sub), with(`{name: e, mountPath: /a, subPathExpr: $(A)}`)), "ecs; link; link"},
		"also mounted whole":          {filled(with(sub, whole)), "ecs; link ecs"},
		"a sidecar still runs":        {"initContainers: [{restartPolicy: Always, " + with(whole) + "}], " + inContainer(with(sub)), "ecs; link"},
		"a later container uses it":   {"initContainers: [{" + with(whole) + "}, {" + with(sub) + "}], " + inContainer(with(sub)), "ecs; link; move"},
		"an init container is last":   {"initContainers: [{" + with(whole) + "}, {" + with(sub) + "}], containers: [{}]", "ecs; move;"},
		"read-only for root":          {filled(with(`{name: e, mountPath: /a, subPath: a, readOnly: true}`)), "ecs; link"},
		"read-only for another user":  {filled("securityContext: {runAsUser: 1}, " + with(`{name: e, mountPath: /a, subPath: a, readOnly: true}`)), "ecs; copy"},
		"with a volume inside":        {filled(with(sub, `{name: c, mountPath: /a/c}`)), "ecs; link ecs"},
		"in a private emptyDir":       {filled(readOnly + with(whole, key)), "ecs; ecs copy"},
		"in a shared emptyDir":        {filled(with(whole, key), with(whole)), "ecs; ecs link; ecs"},
		"in memory":                   {filled(with(`{name: m, mountPath: /e}`, `{name: e, mountPath: /e/a, subPath: a}`, key)), "ecs; ecs link copy"},
		"no guess on a writable root": {filled(with(`{name: e, mountPath: /tmp/, subPath: a-dir}`)), "ecs; move"},
		"read-only root, any kind":    {filled(readOnly + with(sub)), "ecs; move landlock"},
		"read-only root, a folder":    {filled(readOnly + with(sub, `{name: c, mountPath: /a/c}`)), "ecs; e_landing0 ecs"},
		"read-only root, both":        {filled(readOnly + with(`{name: e, mountPath: /a/, subPath: a}`, key)), "ecs; move copy landlock"},
	} {
		var containers []string
		for _, c := range Read(podOf(t, volumes+tc.spec)).Containers {
			var words []string
			for _, m := range c.Mounts {
				word := map[Way]string{ByECS: "ecs", ByCopy: "copy", ByMove: "move", ByLink: "link"}[m.Way]
				if m.Landing != "" {
					word = m.Landing
				}
				words = append(words, word)
			}
			if c.NeedsLandlock() {
				words = append(words, "landlock")
			}
			containers = append(containers, strings.Join(words, " "))
		}
		if got := strings.TrimSpace(strings.Join(containers, "; ")); got != tc.want {
			t.Errorf("%s: got %q, want %q", name, got, tc.want)
		}
	}
}
