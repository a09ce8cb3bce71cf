package e2e

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/localaws"
)

// workload is a public manifest's pod, with what explain says differs in it.
type workload struct {
	pod       *corev1.Pod
	different []string
}

// Each container checks its own mounts and security context, in place of running its program.
func TestPublicWorkloadsGetTheirMountsAndSecurityContexts(t *testing.T) {
	files, _ := filepath.Glob(filepath.Join(repositoryRoot, "../shared/workloads/*.yaml"))
	if len(files) == 0 {
		t.Skip("the public workloads are not beside the repository")
	}
	e := start(t, options{real: true, aws: localaws.Config{NoRateLimits: true}})
	var workloads []workload
	for _, file := range files {
		workloads = append(workloads, acceptedIn(t, file)...)
	}
	if len(workloads) < 71 {
		t.Errorf("explain accepts %d workloads, want at least 71", len(workloads))
	}
	e.addCheckingImages()
	objects := madeUpObjects{}
	for _, w := range workloads {
		objects.addFor(w.pod)
		w.replacePrograms()
		w.pod.Spec.NodeName, w.pod.Spec.NodeSelector, w.pod.Spec.Affinity = e.nodeName, nil, nil
	}
	e.createAll(objects)

	const atOnce = 8
	for i := range len(workloads) + atOnce {
		if i >= atOnce {
			pod := workloads[i-atOnce].pod
			t.Run(pod.Name, func(t *testing.T) {
				own := *e
				own.t = t
				own.expectChecksToPass(pod.Name)
			})
		}
		if i < len(workloads) {
			_, err := e.pods().Create(t.Context(), workloads[i].pod, metav1.CreateOptions{})
			must(t, err)
		}
	}
}

func (e *env) expectChecksToPass(name string) {
	pod := e.waitPod(name, exists)
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		e.waitLog(pod, c.Name, checksDone)
		if lines := e.logs(pod, c.Name); len(lines) > 1 {
			e.t.Errorf("container %s:\n%s", c.Name, strings.Join(lines, "\n"))
		}
	}
	if e.t.Failed() {
		return
	}
	// Its probes and hooks have then passed the same checks.
	e.waitPod(name, ready)
	e.task(pod)
	must(e.t, e.pods().Delete(e.t.Context(), name, metav1.DeleteOptions{}))
}

// acceptedIn returns a file's workloads that explain says can run.
func acceptedIn(t *testing.T, file string) (accepted []workload) {
	// A refusal is an exit code, and the report is still written.
	out, err := exec.CommandContext(t.Context(), binary(t, "fargate-kubelet"), "explain", "-o", "json", "-f", file).Output()
	var report struct {
		Workloads []struct {
			Kind, Name string
			CanRun     bool
			Different  []string
		}
	}
	if json.Unmarshal(out, &report) != nil {
		t.Fatalf("explain %s: %v\n%s", file, err, out)
	}
	pods := podsIn(t, file)
	for _, w := range report.Workloads {
		if w.CanRun {
			accepted = append(accepted, workload{pods[w.Kind+"/"+w.Name], w.Different})
		}
	}
	return accepted
}

// podsIn returns a pod for each object of a file, by KIND/NAME.
func podsIn(t *testing.T, file string) map[string]*corev1.Pod {
	text, err := os.ReadFile(file)
	must(t, err)
	pods := map[string]*corev1.Pod{}
	for decoder := utilyaml.NewYAMLOrJSONDecoder(bytes.NewReader(text), 4096); ; {
		var object struct {
			Kind     string
			Metadata metav1.ObjectMeta
			Spec     json.RawMessage
		}
		err := decoder.Decode(&object)
		if errors.Is(err, io.EOF) {
			return pods
		}
		must(t, err)
		// Of the kinds that have a template, only a StatefulSet adds to it.
		var set appsv1.StatefulSetSpec
		if _, hasPod := podSpecPaths[object.Kind]; !hasPod {
			continue
		} else if object.Kind == "Pod" {
			must(t, json.Unmarshal(object.Spec, &set.Template.Spec))
		} else {
			must(t, json.Unmarshal(object.Spec, &set))
		}
		name := cmp.Or(object.Metadata.Name, object.Metadata.GenerateName)
		pod := &corev1.Pod{Spec: set.Template.Spec}
		pod.Name = strings.TrimSuffix(filepath.Base(file), ".yaml") + "-" + strings.TrimRight(name, "-")
		for _, claim := range set.VolumeClaimTemplates {
			pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: claim.Name, VolumeSource: corev1.VolumeSource{
				PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim.Name + "-" + pod.Name},
			}})
		}
		pods[object.Kind+"/"+name] = pod
	}
}
