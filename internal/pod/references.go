package pod

import (
	"cmp"
	"fmt"
	"strings"
	"unsafe"

	corev1 "k8s.io/api/core/v1"
)

// References names the objects of its namespace that a pod needs, once each.
type References struct {
	ServiceAccount string
	// ConfigMaps and Secrets are those of the environment and of the mounted volumes.
	ConfigMaps, Secrets []string
	// EnvConfigMaps are those of the environment alone, which is all that a plain task draws on.
	EnvConfigMaps []string
	// Claims are those that a container mounts.
	Claims []string
	// PullSecrets are in the pod's order, and the other lists are sorted.
	PullSecrets []string
}

func readReferences(spec *corev1.PodSpec, m *Model) References {
	refs := References{ServiceAccount: cmp.Or(spec.ServiceAccountName, "default")}
	for _, c := range m.Containers {
		for _, ref := range c.EnvReferences() {
			if ref.Secret {
				refs.Secrets = append(refs.Secrets, ref.Name)
			} else {
				refs.EnvConfigMaps = append(refs.EnvConfigMaps, ref.Name)
			}
		}
	}
	for _, v := range m.Volumes {
		if v.PersistentVolumeClaim != nil {
			refs.Claims = append(refs.Claims, v.PersistentVolumeClaim.ClaimName)
		}
		for _, source := range v.Projection().Sources {
			if source.ConfigMap != nil {
				refs.ConfigMaps = append(refs.ConfigMaps, source.ConfigMap.Name)
			}
			if source.Secret != nil {
				refs.Secrets = append(refs.Secrets, source.Secret.Name)
			}
		}
	}
	refs.ConfigMaps = unique(append(refs.ConfigMaps, refs.EnvConfigMaps...))
	refs.Secrets, refs.EnvConfigMaps, refs.Claims = unique(refs.Secrets), unique(refs.EnvConfigMaps), unique(refs.Claims)

	seen := map[string]bool{"": true}
	for _, ref := range spec.ImagePullSecrets {
		if !seen[ref.Name] {
			seen[ref.Name] = true
			refs.PullSecrets = append(refs.PullSecrets, ref.Name)
		}
	}
	return refs
}

// EnvReference is one use of a ConfigMap or a Secret by a container's environment.
type EnvReference struct {
	Secret bool
	Name   string
	// Key is empty for envFrom, which takes every key.
	Key string
}

// EnvReferences lists the references of the container's envFrom and env.
func (c Container) EnvReferences() (refs []EnvReference) {
	for _, from := range c.EnvFrom {
		switch {
		case from.ConfigMapRef != nil:
			refs = append(refs, EnvReference{Name: from.ConfigMapRef.Name})
		case from.SecretRef != nil:
			refs = append(refs, EnvReference{Secret: true, Name: from.SecretRef.Name})
		}
	}
	for _, env := range c.Env {
		switch from := env.ValueFrom; {
		case from == nil:
		case from.ConfigMapKeyRef != nil:
			refs = append(refs, EnvReference{Name: from.ConfigMapKeyRef.Name, Key: from.ConfigMapKeyRef.Key})
		case from.SecretKeyRef != nil:
			refs = append(refs, EnvReference{Secret: true, Name: from.SecretKeyRef.Name, Key: from.SecretKeyRef.Key})
		}
	}
	return refs
}

// IsAddress reports whether a fieldRef names an address, which nobody knows until the task has been launched.
func IsAddress(fieldPath string) bool {
	return strings.HasPrefix(fieldPath, "status.podIP") || strings.HasPrefix(fieldPath, "status.hostIP")
}

// Objects holds, by name, the ConfigMaps and Secrets of a pod's References that exist.
type Objects struct {
	ConfigMaps map[string]*corev1.ConfigMap
	// Secrets must stay empty for anything that is to be written into a request to AWS.
	Secrets map[string]*corev1.Secret
	// UnreadConfigMaps and UnreadSecrets say why objects that do exist are not in those two.
	UnreadConfigMaps, UnreadSecrets map[string]error
}

// Object is a ConfigMap or a Secret, which may not exist.
type Object struct {
	Kind, Name string
	Exists     bool
	// Unread says why the object's keys are not known.
	Unread error
	Text   map[string]string
	Binary map[string][]byte
}

// ConfigMap returns the named ConfigMap.
func (all Objects) ConfigMap(name string) Object {
	o := Object{Kind: "ConfigMap", Name: name, Unread: all.UnreadConfigMaps[name]}
	if configMap := all.ConfigMaps[name]; configMap != nil {
		o.Exists, o.Text, o.Binary = true, configMap.Data, configMap.BinaryData
	}
	return o
}

// Secret returns the named Secret.
func (all Objects) Secret(name string) Object {
	o := Object{Kind: "Secret", Name: name, Unread: all.UnreadSecrets[name]}
	if secret := all.Secrets[name]; secret != nil {
		o.Exists, o.Binary = true, secret.Data
	}
	return o
}

// NotFound is the kubelet's error for an object that does not exist.
func (o Object) NotFound() error {
	return fmt.Errorf("%s %.256q not found", strings.ToLower(o.Kind), o.Name)
}

// Value returns the content of one key, which must not be changed.
func (o Object) Value(key string) ([]byte, bool) {
	if text, found := o.Text[key]; found {
		return BytesOf(text), true
	}
	content, found := o.Binary[key]
	return content, found
}

// All yields every key with its content, which must not be changed.
func (o Object) All(yield func(key string, content []byte) bool) {
	for key, content := range o.Binary {
		if !yield(key, content) {
			return
		}
	}
	for key, text := range o.Text {
		if !yield(key, BytesOf(text)) {
			return
		}
	}
}

// BytesOf returns the text's own bytes, which must not be changed. With a copy, a ConfigMap
// would be in memory once for every pod that mounts it.
func BytesOf(text string) []byte {
	if text == "" {
		// A nil slice is encoded as null, and an empty one as "".
		return []byte{}
	}
	return unsafe.Slice(unsafe.StringData(text), len(text))
}
