package payload

import (
	"maps"
	"slices"
	"unsafe"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/pod/podenv"
	"github.com/fargate-kubelet/fargate-kubelet/internal/podstate"
)

// contents is what a pod's volumes are made from. Each part is worked out once, however many files use it.
type contents struct {
	pod      *corev1.Pod
	sources  Sources
	layout   Layout
	dirs     map[string][]string
	soleUser *int64
	// ofUnknownUser has the volumes that a container mounts whose user is not known until it starts.
	ofUnknownUser map[string]bool
	fields        map[string][]byte
	objectSizes   map[objectName]size
}

func contentsOf(pod *corev1.Pod, s Sources) *contents {
	// The node's own annotation changes with every status that it writes.
	visible := *pod
	visible.Annotations = maps.Clone(pod.Annotations)
	delete(visible.Annotations, podstate.Annotation)

	layout := LayoutOf(pod)
	c := &contents{
		pod: &visible, sources: s, layout: layout, dirs: layout.dirs(pod, s), soleUser: soleUser(pod),
		ofUnknownUser: map[string]bool{}, fields: map[string][]byte{}, objectSizes: map[objectName]size{},
	}
	for _, container := range containers(pod) {
		if !slices.Contains(s.Finished, container.Name) && identityOf(pod, container, s.image(container)).user == "" {
			for _, m := range container.VolumeMounts {
				c.ofUnknownUser[m.Name] = true
			}
		}
	}
	return c
}

func (c *contents) downward(item corev1.DownwardAPIVolumeFile) ([]byte, error) {
	switch {
	case item.FieldRef != nil:
		path := item.FieldRef.FieldPath
		if _, known := c.fields[path]; !known {
			value, err := podenv.Field(c.pod, path, c.sources.Addresses)
			if err != nil {
				return nil, err
			}
			c.fields[path] = bytesOf(value.Text)
		}
		return c.fields[path], nil
	case item.ResourceFieldRef != nil:
		value, err := podenv.ResourceField(c.pod, nil, item.ResourceFieldRef, c.sources.Capacity)
		return bytesOf(value.Text), err
	}
	return bytesOf(""), nil
}

type objectName struct{ kind, name string }

// object is a ConfigMap or a Secret, as a volume sees it.
type object struct {
	objectName
	exists bool
	unread error
	text   map[string]string
	binary map[string][]byte
}

func (c *contents) configMap(name string) object {
	o := object{objectName: objectName{"configmap", name}, unread: c.sources.UnreadConfigMaps[name]}
	if configMap := c.sources.ConfigMaps[name]; configMap != nil {
		o.exists, o.text, o.binary = true, configMap.Data, configMap.BinaryData
	}
	return o
}

func (c *contents) secret(name string) object {
	o := object{objectName: objectName{"secret", name}, unread: c.sources.UnreadSecrets[name]}
	if secret := c.sources.Secrets[name]; secret != nil {
		o.exists, o.binary = true, secret.Data
	}
	return o
}

func (o object) value(key string) ([]byte, bool) {
	if text, found := o.text[key]; found {
		return bytesOf(text), true
	}
	content, found := o.binary[key]
	return content, found
}

func (o object) all(yield func(key string, content []byte) bool) {
	for key, content := range o.binary {
		if !yield(key, content) {
			return
		}
	}
	for key, text := range o.text {
		if !yield(key, bytesOf(text)) {
			return
		}
	}
}

// bytesOf does not copy, or one ConfigMap would be in memory once for every pod that mounts it.
func bytesOf(text string) []byte {
	if text == "" {
		// A nil slice is encoded differently, which would change the volume's stamp.
		return []byte{}
	}
	return unsafe.Slice(unsafe.StringData(text), len(text))
}
