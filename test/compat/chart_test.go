//go:build compat

package compat

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/fargate-kubelet/fargate-kubelet/internal/devtools"
)

const chart = "charts/fargate-kubelet"

func alerts(t *testing.T, tr tree) (l list) {
	var file struct {
		Groups []struct{ Rules []struct{ Alert string } }
	}
	must(t, yaml.Unmarshal([]byte(tr.read(t, chart+"/files/alerts.yaml")), &file))
	for _, group := range file.Groups {
		for _, rule := range group.Rules {
			l.offer("alert", rule.Alert)
		}
	}
	return l
}

type schema struct {
	Type       any
	Enum       []any
	Required   []string
	Properties map[string]schema
	Items      *schema
}

// chartValues reads the schema, which refuses every value that it does not name.
func chartValues(t *testing.T, tr tree) (l list) {
	var visit func(name string, s schema, defaults map[string]any)
	visit = func(name string, s schema, defaults map[string]any) {
		l.offer(name)
		kinds, isList := s.Type.([]any)
		if !isList && s.Type != nil {
			kinds = []any{s.Type}
		}
		for _, allowed := range slices.Concat(kinds, s.Enum) {
			l.offer(name, "as", fmt.Sprint(allowed))
		}
		for _, key := range s.Required {
			if defaults[key] == nil {
				l.demands = append(l.demands, demand{name + "." + key, name})
			}
		}
		for key, property := range s.Properties {
			inner, _ := defaults[key].(map[string]any)
			visit(name+"."+key, property, inner)
		}
		if s.Items != nil {
			visit(name+"[]", *s.Items, nil)
		}
	}
	var root schema
	var defaults map[string]any
	must(t, yaml.Unmarshal([]byte(tr.read(t, chart+"/values.schema.json")), &root))
	must(t, yaml.Unmarshal([]byte(tr.read(t, chart+"/values.yaml")), &defaults))
	visit("chart value ", root, defaults)
	return l
}

// chartObjects renders the chart with a release's example of every value. An upgrade would delete
// an object that has lost its name, and Kubernetes refuses a change of selector.
func chartObjects(t *testing.T, tr, release tree) (l list) {
	helm, err := devtools.Install(t.Context(), "helm")
	must(t, err)
	rendered := tr.run(t, helm[0], "template", "release", chart, "--values", filepath.Join(release.source, chart, "ci/full-values.yaml"))
	for document := range strings.SplitSeq(rendered, "\n---\n") {
		var object struct {
			Kind     string
			Metadata struct{ Name string }
			Spec     struct{ Selector any }
		}
		must(t, yaml.Unmarshal([]byte(document), &object))
		l.offer("chart object", object.Kind, object.Metadata.Name)
		if object.Kind == "Deployment" {
			l.offer("chart object", object.Kind, "with the selector", fmt.Sprint(object.Spec.Selector))
		}
	}
	return l
}
