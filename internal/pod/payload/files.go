package payload

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

const (
	privateTokenMode = 0o600
	groupReadable    = 0o440
	worldReadable    = 0o444
)

// Files returns the content of every prepared volume, in the order of Volumes and with
// no Stamp. A token that s lacks gives an empty file. Errors never hold a value.
// With an error it still returns the volumes that it could make, each of which fits in one message.
// The files share their bytes with s and with each other, so they must not be changed.
func Files(pod *corev1.Pod, s Sources) (volumes []channel.Volume, failure error) {
	c := contentsOf(pod, s)
	refused := c.oversized()
	for _, v := range c.layout.volumes {
		if !v.prepared() {
			continue
		}
		var files []channel.File
		err := refused[v.Name]
		if err == nil {
			files, err = c.project(v)
		}
		if err != nil {
			failure = cmp.Or(failure, setUpError(v, err))
			continue
		}
		for _, name := range v.taskNames() {
			volumes = append(volumes, channel.Volume{Name: name, Scratch: v.EmptyDir != nil, Files: files, Dirs: c.dirs[name], Group: fsGroup(pod)})
		}
	}
	return volumes, failure
}

// FilesOf returns the files of one volume that Files returned, by its name in the task.
func FilesOf(pod *corev1.Pod, s Sources, name string) ([]channel.File, error) {
	c := contentsOf(pod, s)
	for _, v := range c.layout.volumes {
		if v.taskName == name {
			return c.project(v)
		}
	}
	return nil, fmt.Errorf("the pod has no volume %q", name)
}

func setUpError(v podVolume, err error) error {
	return fmt.Errorf("MountVolume.SetUp failed for volume %q : %w", v.Name, err)
}

// projection gives every kind of volume the form of a projected one. Those without files have no sources.
func (v podVolume) projection() corev1.ProjectedVolumeSource {
	var source corev1.VolumeProjection
	var mode *int32
	var user *int64
	switch {
	case v.Projected != nil:
		return *v.Projected
	case v.ConfigMap != nil:
		mode, user = v.ConfigMap.DefaultMode, v.ConfigMap.DefaultUser
		source.ConfigMap = &corev1.ConfigMapProjection{LocalObjectReference: v.ConfigMap.LocalObjectReference, Items: v.ConfigMap.Items, Optional: v.ConfigMap.Optional}
	case v.Secret != nil:
		mode, user = v.Secret.DefaultMode, v.Secret.DefaultUser
		source.Secret = &corev1.SecretProjection{LocalObjectReference: corev1.LocalObjectReference{Name: v.Secret.SecretName}, Items: v.Secret.Items, Optional: v.Secret.Optional}
	case v.DownwardAPI != nil:
		mode, user = v.DownwardAPI.DefaultMode, v.DownwardAPI.DefaultUser
		source.DownwardAPI = &corev1.DownwardAPIProjection{Items: v.DownwardAPI.Items}
	default:
		return corev1.ProjectedVolumeSource{}
	}
	return corev1.ProjectedVolumeSource{Sources: []corev1.VolumeProjection{source}, DefaultMode: mode, DefaultUser: user}
}

// projector gathers one volume's files. A later file replaces an earlier one at its path.
type projector struct {
	*contents
	defaultMode int32
	defaultUser *int64
	files       map[string]channel.File
}

func (c *contents) project(v podVolume) ([]channel.File, error) {
	projection := v.projection()
	p := projector{c, ptr.Deref(projection.DefaultMode, corev1.ProjectedVolumeSourceDefaultMode), projection.DefaultUser, map[string]channel.File{}}
	for _, source := range projection.Sources {
		if err := p.addSource(source); err != nil {
			return nil, err
		}
	}
	files := slices.Grow([]channel.File(nil), len(p.files))
	granted := c.fsGroupBits(v)
	for _, name := range slices.Sorted(maps.Keys(p.files)) {
		file := p.files[name]
		file.Mode |= granted
		files = append(files, file)
	}
	return files, nil
}

// fsGroupBits is what an fsGroup adds to the mode of a volume's files. A container whose
// user is not known does not start as root and so cannot join the group: all may read then.
func (c *contents) fsGroupBits(v podVolume) uint32 {
	switch {
	case fsGroup(c.pod) == nil:
		return 0
	case c.ofUnknownUser[v.Name]:
		return worldReadable
	}
	return groupReadable
}

func (p *projector) add(name string, data []byte, mode *int32, owner *int64) {
	name = path.Clean(name)
	p.files[name] = channel.File{Path: name, Data: data, Mode: uint32(ptr.Deref(mode, p.defaultMode) & 0o777), Owner: cmp.Or(owner, p.defaultUser)}
}

func (p *projector) addSource(source corev1.VolumeProjection) error {
	switch {
	case source.ConfigMap != nil:
		return p.addKeys(p.configMap(source.ConfigMap.Name), source.ConfigMap.Items, source.ConfigMap.Optional, "configmap references non-existent config key")
	case source.Secret != nil:
		return p.addKeys(p.secret(source.Secret.Name), source.Secret.Items, source.Secret.Optional, "references non-existent secret key")
	case source.DownwardAPI != nil:
		return p.addDownward(source.DownwardAPI.Items)
	case source.ServiceAccountToken != nil:
		p.addToken(source.ServiceAccountToken)
	case source != corev1.VolumeProjection{}:
		return errors.New("only configMap, secret, downwardAPI and serviceAccountToken can be projected on Fargate")
	}
	return nil
}

func (p *projector) addKeys(o object, items []corev1.KeyToPath, optional *bool, noSuchKey string) error {
	required := !ptr.Deref(optional, false)
	switch {
	case o.unread != nil:
		return o.unread
	case !o.exists && required:
		return fmt.Errorf("%s %.256q not found", o.kind, o.name)
	case len(items) == 0:
		for key, content := range o.all {
			p.add(key, content, nil, nil)
		}
	}
	for _, item := range items {
		if content, ok := o.value(item.Key); ok {
			p.add(item.Path, content, item.Mode, item.User)
		} else if required {
			return fmt.Errorf("%s: %.256s", noSuchKey, item.Key)
		}
	}
	return nil
}

func (p *projector) addDownward(items []corev1.DownwardAPIVolumeFile) error {
	for _, item := range items {
		content, err := p.downward(item)
		if err != nil {
			return err
		}
		p.add(item.Path, content, item.Mode, item.User)
	}
	return nil
}

// addToken keeps a token private whenever the pod says who is to read it.
func (p *projector) addToken(ref *corev1.ServiceAccountTokenProjection) {
	owner, mode := cmp.Or(ref.User, p.defaultUser, p.soleUser), p.defaultMode
	if owner != nil || fsGroup(p.pod) != nil {
		mode = privateTokenMode
	}
	p.add(ref.Path, bytesOf(p.sources.Tokens[tokenOf(ref)]), &mode, owner)
}
