package explain

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fargate-kubelet/fargate-kubelet/cmd/fargate-kubelet/internal/explain/manifest"
	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
)

// publicWorkloads belong to other projects, and so are kept beside the repository.
const publicWorkloads = "../../../../../shared/workloads"

var withServices = podmodel.Options{Launcher: &podmodel.Launcher{Image: "launcher"}, ClusterDomain: "cluster.local"}

func TestPublicWorkloads(t *testing.T) {
	files, _ := filepath.Glob(filepath.Join(publicWorkloads, "*.yaml"))
	if len(files) == 0 {
		t.Skip("there are no workloads in", publicWorkloads)
	}
	// These are the only ones to be refused, each with the field that Fargate cannot honour.
	refused := map[string]string{
		"arc-runner-dind.yaml runner-dind":                         "securityContext.privileged",
		"arc-runner-kubernetes.yaml runner-kubernetes":             "volumes[0].ephemeral",
		"helm-prometheus.yaml prometheus-prometheus-node-exporter": "spec.hostNetwork",
		"istio-injected.yaml hello":                                "capabilities.add",
		"kex-cassandra.yaml cassandra":                             "capabilities.add",
		"kex-vllm.yaml vllm-gemma-deployment":                      "GPUs",
	}
	accepted := 0
	for _, name := range files {
		text, err := os.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		file, err := manifest.Read(text)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		for _, w := range explainFile(file, withServices).Workloads {
			id := filepath.Base(name) + " " + w.Name
			if w.CanRun {
				accepted++
			} else if field := refused[id]; field == "" || !strings.Contains(strings.Join(w.Refused, " "), field) {
				t.Errorf("%s is refused: %q", id, w.Refused)
			}
		}
	}
	if accepted < 71 {
		t.Errorf("%d are accepted, want at least 71", accepted)
	}
}
