// Package pod reads a Kubernetes pod into the model that the rest of the node works from.
package pod

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// Verdict is the result of parsing a pod.
type Verdict struct {
	// Model is set even with a Problem, because a refused pod still has a status, and may have a task.
	Model *Model
	// Problem is set when the pod cannot run as written.
	Problem *task.Problem
	// Notices name what the pod runs without. Each becomes an Event.
	Notices []string
}

// Model is one version of what a pod's author wrote. It is shared, and must not be changed.
type Model struct {
	// Containers are in the order in which they start: init containers and sidecars, then apps.
	Containers    []Container
	RestartPolicy corev1.RestartPolicy
	// GraceSeconds is how long the containers get to stop, unless a deletion says otherwise.
	GraceSeconds int64
}

// Container is one of the pod's containers, with what follows from its place in the pod.
type Container struct {
	*corev1.Container
	Role Role
}

// Role says when a container runs.
type Role int

const (
	// Init containers run one after the other, and each must succeed.
	Init Role = iota
	// Sidecar containers are listed among the init containers, but keep running beside the apps.
	Sidecar
	// App containers do the pod's work.
	App
)

// Read returns the part of the model that needs none of the node's settings, and that every pod has.
func Read(p *corev1.Pod) *Model {
	m := &Model{
		RestartPolicy: p.Spec.RestartPolicy,
		GraceSeconds:  ptr.Deref(p.Spec.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds),
	}
	for i := range p.Spec.InitContainers {
		c := Container{Container: &p.Spec.InitContainers[i], Role: Init}
		if ptr.Deref(c.RestartPolicy, "") == corev1.ContainerRestartPolicyAlways {
			c.Role = Sidecar
		}
		m.Containers = append(m.Containers, c)
	}
	for i := range p.Spec.Containers {
		m.Containers = append(m.Containers, Container{Container: &p.Spec.Containers[i], Role: App})
	}
	return m
}

// RunsOnce reports whether a container that may have started must never start again.
func (m *Model) RunsOnce() bool { return m.RestartPolicy == corev1.RestartPolicyNever }

// RunsToCompletion reports whether the pod ends when its app containers have succeeded.
func (m *Model) RunsToCompletion() bool {
	return m.RunsOnce() || m.RestartPolicy == corev1.RestartPolicyOnFailure
}
