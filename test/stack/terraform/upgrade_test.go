//go:build stack

package terraform_test

import (
	"encoding/json"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fargate-kubelet/fargate-kubelet/internal/devtools"
)

// Two modules that plan the same resources and outputs from nothing leave an upgrade nothing to change.
// An apply and a second plan would take minutes, and show the differences that moto makes up.
func TestAnUpgradePlansNoChange(t *testing.T) {
	t.Parallel()
	releases, err := devtools.Releases(t.Context())
	devtools.Check(t, err)
	w := newWorkspace(t)
	startMoto(t, w)
	type plan struct {
		Resources []any          `json:"resource_changes"`
		Outputs   map[string]any `json:"output_changes"`
	}
	planOf := func(dir string) (p plan) {
		w.init(t, dir)
		w.run(t, dir, w.Tofu, "plan", "-no-color", "-out=plan", "-var=name=prod", "-var=eks_cluster_name=eks", "-var=vpc_id=vpc-0a",
			`-var=subnet_ids=["subnet-0a"]`, `-var=node_security_group_ids=["sg-0a"]`, `-var=allowed_security_groups=["sg-0b"]`,
			`-var=task_ingress={web={port=80,self=true}}`)
		must(t, json.Unmarshal(w.run(t, dir, w.Tofu, "show", "-json", "plan"), &p))
		if len(p.Resources) == 0 || len(p.Outputs) == 0 {
			t.Fatalf("the plan of %s is empty", dir)
		}
		return p
	}
	now := planOf("terraform")
	for _, release := range releases {
		w.copy(t, filepath.Join(release.Source, "terraform"), release.Name)
		if diff := cmp.Diff(planOf(release.Name), now); diff != "" {
			t.Errorf("an upgrade from %s would change (-then +now):\n%s", release.Name, diff)
		}
	}
}
