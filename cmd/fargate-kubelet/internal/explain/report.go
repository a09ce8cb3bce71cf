package explain

import (
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fargate-kubelet/fargate-kubelet/cmd/fargate-kubelet/internal/explain/manifest"
	"github.com/fargate-kubelet/fargate-kubelet/internal/pod/payload"
	"github.com/fargate-kubelet/fargate-kubelet/internal/pod/podenv"
	"github.com/fargate-kubelet/fargate-kubelet/internal/pod/taskdef"
)

// maxAssumptions is more than any pod that can run gives cause for.
const maxAssumptions = 1000

// explainReport is the output of explain. Its JSON names are promised.
type explainReport struct {
	Workloads []explanation `json:"workloads"`
	Skipped   []string      `json:"skipped,omitempty"`
	Notes     []string      `json:"notes"`
}

type explanation struct {
	Kind           string         `json:"kind"`
	Namespace      string         `json:"namespace"`
	Name           string         `json:"name"`
	CanRun         bool           `json:"canRun"`
	Mode           string         `json:"mode,omitempty"`
	Size           *explainedSize `json:"size,omitempty"`
	SecurityGroups []string       `json:"securityGroups,omitempty"`
	Refused        []string       `json:"refused,omitempty"`
	Different      []string       `json:"different,omitempty"`
	// Assumed lists what only a cluster or a registry could tell.
	Assumed        []string `json:"assumed,omitempty"`
	TaskDefinition any      `json:"taskDefinition,omitempty"`
}

type explainedSize struct {
	VCPU       float64 `json:"vcpu"`
	MemoryMiB  int64   `json:"memoryMiB"`
	StorageGiB int64   `json:"storageGiB"`
}

func explainFile(file *manifest.File, opts taskdef.Options) explainReport {
	report := explainReport{Workloads: []explanation{}, Skipped: file.Skipped, Notes: []string{
		"Cluster DNS and ClusterIPs do not work from a task.",
		"The node adds its execution role, log group, registry logins and service links, so its family names differ.",
	}}
	for _, w := range file.Workloads {
		e := explanation{Kind: w.Kind, Namespace: w.Namespace, Name: w.Name}
		if w.Err != nil {
			e.Refused = []string{w.Err.Error() + "."}
		} else {
			e.explain(w.Pod, file, opts)
		}
		report.Workloads = append(report.Workloads, e)
	}
	return report
}

func (e *explanation) explain(pod *corev1.Pod, file *manifest.File, opts taskdef.Options) {
	e.Refused, e.Different = taskdef.Faults(pod, opts), taskdef.Check(pod, opts).Notices
	// Faults has covered the problems of these two.
	e.SecurityGroups, _ = taskdef.SecurityGroups(pod, opts)
	if size, err := taskdef.SizeOf(pod); err == nil {
		e.Size = &explainedSize{float64(size.CPU) / 1024, size.MemoryMiB, size.StorageGiB}
	}
	if _, problem := (taskdef.Capacity{}).For(pod); problem != nil {
		e.Refused = append(e.Refused, problem.Message+".")
	}
	role, problem := taskdef.TaskRole(pod, file.ServiceAccounts[types.NamespacedName{Namespace: pod.Namespace, Name: pod.Spec.ServiceAccountName}], opts)
	if problem != nil {
		e.Refused = append(e.Refused, problem.Message)
	}
	in := taskdef.Input{Pod: pod, TaskRoleARN: role, EFS: e.fileSystems(pod, file)}
	if taskdef.Wrapped(pod, opts) {
		e.Mode = "wrapped"
		e.noteUnreadImages(pod)
	} else {
		e.Mode = "plain"
		in.ConfigMaps = e.configMaps(pod, file)
	}
	if len(e.Refused) > 0 {
		return
	}
	if e.Mode == "wrapped" {
		if e.Refused = oversized(pod, file); len(e.Refused) > 0 {
			return
		}
	}
	spec, problem := taskdef.Build(in, opts)
	if problem != nil {
		e.Refused = []string{problem.Message}
		return
	}
	e.CanRun, e.TaskDefinition = true, spec.WireDefinition()
}

// oversized says what would be too large to send to the pod's task, by the objects that the file has.
// It passes over their other faults, since a controller may add keys before the pod starts.
func oversized(pod *corev1.Pod, file *manifest.File) []string {
	configMaps, secrets := payload.References(pod)
	sources := podenv.Sources{
		ConfigMaps: named(file.ConfigMaps, pod.Namespace, configMaps),
		Secrets:    named(file.Secrets, pod.Namespace, secrets),
		Addresses:  []string{"POD_IP"},
		Partial:    true,
	}
	if err := payload.CheckSize(pod, payload.Sources{Sources: sources}); err != nil {
		return []string{err.Error() + "."}
	}
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		if _, err := podenv.Resolve(pod, &c, sources); errors.Is(err, podenv.ErrTooLarge) {
			return []string{fmt.Sprintf("container %q: %v.", c.Name, err)}
		}
	}
	return nil
}

func named[T any](all map[types.NamespacedName]*T, namespace string, names []string) map[string]*T {
	found := map[string]*T{}
	for _, name := range names {
		if object := all[types.NamespacedName{Namespace: namespace, Name: name}]; object != nil {
			found[name] = object
		}
	}
	return found
}

func (e *explanation) assume(format string, args ...any) {
	switch {
	case len(e.Assumed) < maxAssumptions:
		e.Assumed = append(e.Assumed, fmt.Sprintf(format, args...))
	case len(e.Assumed) == maxAssumptions:
		e.Assumed = append(e.Assumed, "more of the same.")
	}
}

func (e *explanation) noteUnreadImages(pod *corev1.Pod) {
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		if len(c.Command) == 0 {
			e.assume("container %q has no command, so the node must be able to read its image, whose USER may change the definition.", c.Name)
		}
	}
}

func (e *explanation) fileSystems(pod *corev1.Pod, file *manifest.File) map[string]taskdef.EFS {
	systems := map[string]taskdef.EFS{}
	for _, name := range taskdef.Claims(pod) {
		claim, volume := file.Binding(pod.Namespace, name)
		if claim == nil {
			e.assume("claim %q is bound to an EFS volume; the file does not show to which.", name)
			systems[name] = taskdef.EFS{FileSystemID: "FILE_SYSTEM_ID", TransitEncryption: true}
			continue
		}
		var err error
		if systems[name], err = taskdef.EFSOf(claim, volume); err != nil {
			e.Refused = append(e.Refused, err.Error()+".")
		}
	}
	return systems
}

// configMaps stands in for those that the file lacks.
func (e *explanation) configMaps(pod *corev1.Pod, file *manifest.File) map[string]*corev1.ConfigMap {
	names := podenv.ConfigMapNames(pod)
	all, standIns := named(file.ConfigMaps, pod.Namespace, names), map[string]*corev1.ConfigMap{}
	for _, name := range names {
		if all[name] == nil {
			e.assume("ConfigMap %q exists; it is not in the file, so its values are not shown.", name)
			standIns[name] = &corev1.ConfigMap{Data: map[string]string{}}
			all[name] = standIns[name]
		}
	}
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		for _, env := range c.Env {
			if from := env.ValueFrom; from != nil && from.ConfigMapKeyRef != nil && standIns[from.ConfigMapKeyRef.Name] != nil {
				standIns[from.ConfigMapKeyRef.Name].Data[from.ConfigMapKeyRef.Key] = "FROM_CONFIGMAP"
			}
		}
	}
	return all
}
