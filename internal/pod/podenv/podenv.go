// Package podenv works out a container's environment, command and arguments by
// the kubelet's rules. It does no I/O: the caller supplies the objects.
package podenv

import (
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/pod/podenv/expand"
)

const (
	// maxBytes bounds the text made for one container, at Linux's usual limit for
	// a program's arguments and environment together.
	maxBytes = 2 << 20
	// Linux also counts a pointer and a NUL for each argument and variable.
	bytesPerWord = 9
)

// ErrTooLarge is in the error for a process that no container could start with.
var ErrTooLarge = errors.New("the environment and arguments come to more than 2 MiB")

// Value is resolved text.
type Value struct {
	Text string
	// PerPod marks text that can differ between replicas of one template.
	PerPod bool
}

// Process is what one container starts with.
type Process struct {
	Env           map[string]Value
	Command, Args []Value
}

// Sources is what a pod's environment draws on.
type Sources struct {
	// ConfigMaps holds those of ConfigMapNames that exist, by name.
	ConfigMaps map[string]*corev1.ConfigMap
	// Secrets holds those of SecretNames that exist. It must stay empty for a
	// process that is to be written into a request to AWS.
	Secrets map[string]*corev1.Secret
	// UnreadConfigMaps and UnreadSecrets say why objects that do exist are not in those two.
	UnreadConfigMaps, UnreadSecrets map[string]error
	// Partial passes over every object and key that is missing, as if it were optional.
	Partial bool
	// Services may hold any Services; those that the pod sees are picked out.
	Services []*corev1.Service
	// Capacity stands in for a limit that is not set.
	Capacity corev1.ResourceList
	// Addresses are the task's, once it has any. A task is its own host.
	Addresses []string
	// APIHost and APIPort, if set, replace the API server's ClusterIP, which a task cannot reach.
	APIHost, APIPort string
}

// Resolve returns the process of container c. Errors are fit for the pod's
// status, in the kubelet's words where it has them, and never hold a value.
func Resolve(pod *corev1.Pod, c *corev1.Container, sources Sources) (Process, error) {
	// Service links go in first: all else overrides them, and may refer to them.
	links, err := serviceLinks(pod, sources)
	if err != nil {
		return Process{}, err
	}
	r := resolver{pod: pod, container: c, sources: sources, env: links}
	for _, from := range c.EnvFrom {
		if err := r.addAll(from); err != nil {
			return Process{}, err
		}
	}
	for _, env := range c.Env {
		if err := r.add(env); err != nil {
			return Process{}, err
		}
	}
	command, err := r.expandAll("command", c.Command)
	if err != nil {
		return Process{}, err
	}
	args, err := r.expandAll("args", c.Args)
	if err != nil {
		return Process{}, err
	}
	// On a node the runtime adds HOSTNAME, so references to it are not expanded.
	if _, set := r.env["HOSTNAME"]; !set {
		r.env["HOSTNAME"] = Value{Text: hostname(pod), PerPod: true}
	}
	return Process{Env: r.env, Command: command, Args: args}, nil
}

type resolver struct {
	pod       *corev1.Pod
	container *corev1.Container
	sources   Sources
	env       map[string]Value
	bytes     int
}

func (r *resolver) spend(bytes int) error {
	if r.bytes += bytes + bytesPerWord; r.bytes > maxBytes {
		return fmt.Errorf("%w; move large values into files", ErrTooLarge)
	}
	return nil
}

func (r *resolver) set(name string, value Value) error {
	r.env[name] = value
	return r.spend(len(name) + len(value.Text))
}

func (r *resolver) add(env corev1.EnvVar) error {
	var value Value
	var err error
	switch from := env.ValueFrom; {
	case from == nil || env.Value != "":
		value, err = r.expand(env.Value)
	case from.ConfigMapKeyRef != nil:
		ref := from.ConfigMapKeyRef
		return r.addKey(env.Name, r.configMap(ref.Name), ref.Key, ref.Optional)
	case from.SecretKeyRef != nil:
		ref := from.SecretKeyRef
		return r.addKey(env.Name, r.secret(ref.Name), ref.Key, ref.Optional)
	case from.FieldRef != nil:
		value, err = Field(r.pod, from.FieldRef.FieldPath, r.sources.Addresses)
	case from.ResourceFieldRef != nil:
		value, err = ResourceField(r.pod, r.container, from.ResourceFieldRef, r.sources.Capacity)
	default:
		err = errors.New("its source cannot be read before the task starts")
	}
	if err != nil {
		return fmt.Errorf("env %.256q: %w", env.Name, err)
	}
	return r.set(env.Name, value)
}

func (r *resolver) expand(text string) (Value, error) {
	perPod := false
	expanded, err := expand.String(text, func(name string) (string, bool) {
		value, ok := r.env[name]
		perPod = perPod || value.PerPod
		return value.Text, ok
	})
	return Value{Text: expanded, PerPod: perPod}, err
}

func (r *resolver) expandAll(field string, texts []string) ([]Value, error) {
	var values []Value
	for i, text := range texts {
		value, err := r.expand(text)
		if err == nil {
			err = r.spend(len(value.Text))
		}
		if err != nil {
			return nil, fmt.Errorf("%s[%d]: %w", field, i, err)
		}
		values = append(values, value)
	}
	return values, nil
}

func isTrue(b *bool) bool { return b != nil && *b }
