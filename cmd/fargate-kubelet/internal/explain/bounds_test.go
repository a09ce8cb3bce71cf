package explain

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"
)

// A busy machine must not fail the tests of other things.
func init() { explainBounds.time = time.Hour }

func TestExplainSizesWhatTheTaskWouldBeSent(t *testing.T) {
	secret := `{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "stringData": {"k": "` + strings.Repeat("hunter2 ", 125_000) + `"}}`
	const sealed = `{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "data": {"k": "<hunter2>"}, "sops": {}}`
	pod := func(paths, variables int) string {
		items, from := `{"key": "added-later", "path": "p"}`, `{"secretRef": {"name": "absent"}}`
		for i := range paths {
			items += fmt.Sprintf(`, {"key": "k", "path": "p%d"}`, i)
		}
		from += strings.Repeat(`, {"secretRef": {"name": "s"}}`, variables)
		return `{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": {
			"volumes": [{"name": "v", "projected": {"sources": [{"secret": {"name": "s", "items": [` + items + `]}}]}}],
			"containers": [{"name": "a", "image": "x", "envFrom": [` + from + `], "volumeMounts": [{"name": "v", "mountPath": "/v"}]}]}}`
	}
	for _, c := range [][2]string{
		{secret + pod(25, 1), "runs wrapped"},
		{secret + pod(26, 1), `Refused: MountVolume.SetUp failed for volume "v" : its files come to 25 MiB`},
		{secret + pod(1, 3), `Refused: container "a": the environment and arguments come to more than 2 MiB`},
		{pod(26, 3), "runs wrapped"},
		{sealed + pod(26, 3), "Skipped, as it makes no pod that explain can read: Secret s"},
	} {
		var out strings.Builder
		cfg := Config{File: "-", Format: "text", Arch: "amd64", LauncherImage: "launcher", LauncherPort: 17250}
		err := Run(t.Context(), cfg, strings.NewReader(c[0]), &out)
		if said := fmt.Sprint(&out, err); !strings.Contains(said, c[1]) || strings.Contains(said, "hunter2") || (err != nil) != strings.HasPrefix(c[1], "Refused") {
			t.Errorf("want %s, got %.1000s", c[1], said)
		}
	}
}

func TestWorkPastABoundIsGivenUp(t *testing.T) {
	for want, b := range map[string]bounds{
		"more than 1ms":          {time.Millisecond, math.MaxInt64},
		"more than 1 MiB of mem": {time.Hour, 1 << 20},
	} {
		err := b.run(func() error {
			<-t.Context().Done()
			return nil
		})
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
