// Package podenv works out a container's environment, command and arguments by
// the kubelet's rules. It does no I/O: the caller supplies the objects.
package podenv

import (
	"errors"
	"fmt"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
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
	// Pod is the pod's newest version, for the downward API.
	Pod *corev1.Pod
	podmodel.Objects
	// Partial passes over every object and key that is missing, as if it were optional.
	Partial bool
	// Services may hold any Services; those that the pod sees are picked out.
	Services []*corev1.Service
	// Addresses are the task's, once it has any, with the primary one first. A task is its own host.
	Addresses []string
	// APIHost and APIPort, if set, replace the API server's ClusterIP, which a task cannot reach.
	APIHost, APIPort string
	// WithoutServices runs the pod without Services whatever its Model says, because its task is plain, or the node or the launcher cannot provide them.
	WithoutServices bool
	// ServiceAt returns the Service, of any namespace, that has this ClusterIP, or nil. It may be nil itself.
	ServiceAt func(netip.Addr) *corev1.Service
}

// Resolve returns the process of container c. Errors are fit for the pod's
// status, in the kubelet's words where it has them, and never hold a value.
func Resolve(m *podmodel.Model, c podmodel.Container, sources Sources) (Process, error) {
	// Service variables go in first: all else overrides them, and may refer to them.
	env, err := serviceVariables(m, sources)
	if err != nil {
		return Process{}, err
	}
	r := resolver{model: m, container: c, sources: sources, env: env}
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
		r.env["HOSTNAME"] = Value{Text: sources.hostname(m), PerPod: true}
	}
	return Process{Env: r.env, Command: command, Args: args}, nil
}

type resolver struct {
	model     *podmodel.Model
	container podmodel.Container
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
		return r.addKey(env.Name, r.sources.Secret(ref.Name), ref.Key, ref.Optional)
	case from.FieldRef != nil:
		value, err = Field(r.sources.Pod, from.FieldRef.FieldPath, r.sources.Addresses)
	case from.ResourceFieldRef != nil:
		value, err = ResourceField(r.model, r.container.Container, from.ResourceFieldRef)
	default:
		err = errors.New("its source cannot be read before the task starts")
	}
	if err != nil {
		return fmt.Errorf("env %.256q: %w", env.Name, err)
	}
	return r.set(env.Name, value)
}

// configMap leaves out binaryData, as the kubelet does for an environment.
func (r *resolver) configMap(name string) podmodel.Object {
	o := r.sources.ConfigMap(name)
	o.Binary = nil
	return o
}

func (r *resolver) addAll(from corev1.EnvFromSource) error {
	var o podmodel.Object
	var optional *bool
	switch {
	case from.ConfigMapRef != nil:
		o, optional = r.configMap(from.ConfigMapRef.Name), from.ConfigMapRef.Optional
	case from.SecretRef != nil:
		o, optional = r.sources.Secret(from.SecretRef.Name), from.SecretRef.Optional
	default:
		return errors.New("envFrom can read only ConfigMaps and Secrets")
	}
	if o.Unread != nil {
		return o.Unread
	}
	if !o.Exists && !ptr.Deref(optional, false) && !r.sources.Partial {
		return o.NotFound()
	}
	for key, content := range o.All {
		if err := r.set(from.Prefix+key, Value{Text: string(content)}); err != nil {
			return err
		}
	}
	return nil
}

func (r *resolver) addKey(name string, o podmodel.Object, key string, optional *bool) error {
	switch content, found := o.Value(key); {
	case o.Unread != nil:
		return o.Unread
	case found:
		return r.set(name, Value{Text: string(content)})
	case ptr.Deref(optional, false), r.sources.Partial:
		return nil
	case !o.Exists:
		return o.NotFound()
	}
	return fmt.Errorf("couldn't find key %.256s in %s %s/%.256s", key, o.Kind, r.model.Namespace, o.Name)
}

func (r *resolver) expand(text string) (Value, error) {
	perPod := false
	expanded, err := expand(text, func(name string) (string, bool) {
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
