package sim

import (
	"cmp"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// The simulation must be able to fail. Each case compiles the real code with one
// safeguard broken, through an overlay, and expects the matching rule to object.
func TestSimulationCatchesBrokenSafeguards(t *testing.T) {
	for _, c := range []struct{ name, file, sound, broken, appended, tests, caught string }{
		{
			name: "version check", file: "../ledger/observe.go",
			sound: "return s.Version > held.Version", broken: "return true",
			caught: "wrong status|early acknowledgement",
		},
		{
			name: "client token", file: "../../../internal/task/identity.go",
			sound: `return string(o.UID) + "-" + strconv.Itoa(o.Attempt)`, broken: "calls++; return strconv.Itoa(calls)", appended: "var calls int",
			caught: "two live tasks|double run",
		},
		{
			name: "orphan check", file: "../ledger/plan.go",
			sound: "if !e.gone && len(d.Stops) > 0 {", broken: "if false {",
			caught: "wrong stop: .* for Orphan",
		},
		{
			name: "hold on a namespace", file: "../ledger/spares.go", tests: "Claim",
			sound: "if len(l.spares.holds) == 0 || e.pod == nil {", broken: "if true {",
			caught: "two live tasks",
		},
		{
			name: "seal check", file: "../ledger/claim.go", tests: "TestRacesOfClaims",
			sound: "case l.sealed(e.state):", broken: "case true:",
			caught: "shared spare|wrong stop",
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			path, err := filepath.Abs(c.file)
			must(t, err)
			source, err := os.ReadFile(path)
			must(t, err)
			if strings.Count(string(source), c.sound) != 1 {
				t.Fatalf("%s no longer has the line %q: update this case", c.file, c.sound)
			}
			dir := t.TempDir()
			mutant, overlay := filepath.Join(dir, "mutant.go"), filepath.Join(dir, "overlay.json")
			must(t, os.WriteFile(mutant, []byte(strings.Replace(string(source), c.sound, c.broken, 1)+c.appended), 0o600))
			text, err := json.Marshal(map[string]any{"Replace": map[string]string{path: mutant}})
			must(t, err)
			must(t, os.WriteFile(overlay, text, 0o600))

			out, err := exec.CommandContext(t.Context(), "go", "test", "-overlay", overlay, "-vet=off", "-cpu=1", "-run", cmp.Or(c.tests, "^TestSimulation$"), ".").CombinedOutput()
			found := regexp.MustCompile(`\d\d:\d\d:\d\d\.\d+ (` + c.caught + `).*`).Find(out)
			if err == nil || found == nil {
				t.Fatalf("the simulation did not object with %q:\n%s", c.caught, out)
			}
			t.Logf("%s", found)
		})
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
