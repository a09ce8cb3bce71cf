package podenv

import (
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// ConfigMapNames lists, once each, the ConfigMaps that the pod's environment refers to.
func ConfigMapNames(pod *corev1.Pod) []string {
	configMaps, _ := references(pod)
	return configMaps
}

// SecretNames lists, once each, the Secrets that the pod's environment refers to.
func SecretNames(pod *corev1.Pod) []string {
	_, secrets := references(pod)
	return secrets
}

func references(pod *corev1.Pod) (configMaps, secrets []string) {
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		for _, from := range c.EnvFrom {
			switch {
			case from.ConfigMapRef != nil:
				configMaps = append(configMaps, from.ConfigMapRef.Name)
			case from.SecretRef != nil:
				secrets = append(secrets, from.SecretRef.Name)
			}
		}
		for _, env := range c.Env {
			switch from := env.ValueFrom; {
			case from == nil:
			case from.ConfigMapKeyRef != nil:
				configMaps = append(configMaps, from.ConfigMapKeyRef.Name)
			case from.SecretKeyRef != nil:
				secrets = append(secrets, from.SecretKeyRef.Name)
			}
		}
	}
	slices.Sort(configMaps)
	slices.Sort(secrets)
	return slices.Compact(configMaps), slices.Compact(secrets)
}

// object is a ConfigMap or a Secret, as the environment sees it. It copies no value until asked for it.
type object struct {
	kind, name string
	exists     bool
	unread     error
	text       map[string]string
	binary     map[string][]byte
}

func (r *resolver) configMap(name string) object {
	o := object{kind: "ConfigMap", name: name, unread: r.sources.UnreadConfigMaps[name]}
	if configMap := r.sources.ConfigMaps[name]; configMap != nil {
		o.exists, o.text = true, configMap.Data
	}
	return o
}

func (r *resolver) secret(name string) object {
	o := object{kind: "Secret", name: name, unread: r.sources.UnreadSecrets[name]}
	if secret := r.sources.Secrets[name]; secret != nil {
		o.exists, o.binary = true, secret.Data
	}
	return o
}

func (o object) value(key string) (string, bool) {
	if content, found := o.binary[key]; found {
		return string(content), true
	}
	text, found := o.text[key]
	return text, found
}

func (o object) keys() iter.Seq[string] {
	if o.binary != nil {
		return maps.Keys(o.binary)
	}
	return maps.Keys(o.text)
}

func (o object) notFound() error {
	return fmt.Errorf("%s %.256q not found", strings.ToLower(o.kind), o.name)
}

func (r *resolver) addAll(from corev1.EnvFromSource) error {
	var o object
	var optional *bool
	switch {
	case from.ConfigMapRef != nil:
		o, optional = r.configMap(from.ConfigMapRef.Name), from.ConfigMapRef.Optional
	case from.SecretRef != nil:
		o, optional = r.secret(from.SecretRef.Name), from.SecretRef.Optional
	default:
		return errors.New("envFrom can read only ConfigMaps and Secrets")
	}
	if o.unread != nil {
		return o.unread
	}
	if !o.exists && !isTrue(optional) && !r.sources.Partial {
		return o.notFound()
	}
	for key := range o.keys() {
		text, _ := o.value(key)
		if err := r.set(from.Prefix+key, Value{Text: text}); err != nil {
			return err
		}
	}
	return nil
}

func (r *resolver) addKey(name string, o object, key string, optional *bool) error {
	switch text, found := o.value(key); {
	case o.unread != nil:
		return o.unread
	case found:
		return r.set(name, Value{Text: text})
	case isTrue(optional), r.sources.Partial:
		return nil
	case !o.exists:
		return o.notFound()
	}
	return fmt.Errorf("couldn't find key %.256s in %s %s/%.256s", key, o.kind, r.pod.Namespace, o.name)
}
