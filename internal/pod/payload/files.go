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
	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
	"github.com/fargate-kubelet/fargate-kubelet/internal/pod/podenv"
	"github.com/fargate-kubelet/fargate-kubelet/internal/podstate"
)

const (
	privateTokenMode = 0o600
	groupReadable    = 0o440
	worldReadable    = 0o444
)

// Files returns the content of every prepared volume, in the Model's order and with
// no Stamp. A token that s lacks gives an empty file. Errors never hold a value.
// With an error it still returns the volumes that it could make, each of which fits in one message.
// The files share their bytes with s and with each other, so they must not be changed.
func Files(m *podmodel.Model, s Sources) (volumes []channel.Volume, failure error) {
	c := contentsOf(m, s)
	dirs := dirs(m, s)
	refused := c.oversized(dirs)
	for _, v := range m.Volumes {
		if !v.Prepared() {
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
		for _, name := range v.TaskNames() {
			volume := dirs[name].volume(name)
			volume.Scratch, volume.Files, volume.Group = v.EmptyDir != nil, files, m.Security.FSGroup
			volumes = append(volumes, volume)
		}
	}
	return volumes, failure
}

// FilesOf returns the files of one volume that Files returned. It serves to make them again with tokens.
func FilesOf(m *podmodel.Model, s Sources, v *podmodel.Volume) ([]channel.File, error) {
	return contentsOf(m, s).project(v)
}

func setUpError(v *podmodel.Volume, err error) error {
	return fmt.Errorf("MountVolume.SetUp failed for volume %q : %w", v.Name, err)
}

// contents is what a pod's volumes are made from. Each part is worked out once, however many files use it.
type contents struct {
	model   *podmodel.Model
	sources Sources
	// soleUser is the runAsUser that all of the pod's containers share, or nil.
	soleUser *int64
	// ofUnknownUser names the volumes of the containers whose user is not known until they start.
	ofUnknownUser map[string]bool
	fields        map[string][]byte
	// objectSizes is keyed by kind and name.
	objectSizes map[[2]string]size
}

func contentsOf(m *podmodel.Model, s Sources) *contents {
	// The node's own annotation changes with every status that it writes, so files leave it out.
	visible := *s.Pod
	visible.Annotations = maps.Clone(s.Pod.Annotations)
	delete(visible.Annotations, podstate.Annotation)
	s.Pod = &visible

	c := &contents{
		model: m, sources: s, soleUser: soleUser(m),
		ofUnknownUser: map[string]bool{}, fields: map[string][]byte{}, objectSizes: map[[2]string]size{},
	}
	for _, container := range m.Unfinished(s.Finished) {
		if container.Identity(s.Images).User == "" {
			for _, mount := range container.Mounts {
				c.ofUnknownUser[mount.Name] = true
			}
		}
	}
	return c
}

func soleUser(m *podmodel.Model) (user *int64) {
	for _, c := range m.Containers {
		own := c.Security.RunAsUser
		if own == nil || (user != nil && *user != *own) {
			return nil
		}
		user = own
	}
	return user
}

func (c *contents) downward(item corev1.DownwardAPIVolumeFile) ([]byte, error) {
	switch {
	case item.FieldRef != nil:
		path := item.FieldRef.FieldPath
		if _, known := c.fields[path]; !known {
			value, err := podenv.Field(c.sources.Pod, path, c.sources.Addresses)
			if err != nil {
				return nil, err
			}
			c.fields[path] = podmodel.BytesOf(value.Text)
		}
		return c.fields[path], nil
	case item.ResourceFieldRef != nil:
		value, err := podenv.ResourceField(c.model, nil, item.ResourceFieldRef)
		return podmodel.BytesOf(value.Text), err
	}
	return podmodel.BytesOf(""), nil
}

// projector gathers one volume's files. A later file replaces an earlier one at its path.
type projector struct {
	*contents
	defaultMode int32
	defaultUser *int64
	files       map[string]channel.File
}

func (c *contents) project(v *podmodel.Volume) ([]channel.File, error) {
	projection := v.Projection()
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
func (c *contents) fsGroupBits(v *podmodel.Volume) uint32 {
	switch {
	case c.model.Security.FSGroup == nil:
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
		return p.addKeys(p.sources.ConfigMap(source.ConfigMap.Name), source.ConfigMap.Items, source.ConfigMap.Optional, "configmap references non-existent config key")
	case source.Secret != nil:
		return p.addKeys(p.sources.Secret(source.Secret.Name), source.Secret.Items, source.Secret.Optional, "references non-existent secret key")
	case source.DownwardAPI != nil:
		for _, item := range source.DownwardAPI.Items {
			content, err := p.downward(item)
			if err != nil {
				return err
			}
			p.add(item.Path, content, item.Mode, item.User)
		}
	case source.ServiceAccountToken != nil:
		p.addToken(source.ServiceAccountToken)
	case source != corev1.VolumeProjection{}:
		return errors.New("only configMap, secret, downwardAPI and serviceAccountToken can be projected on Fargate")
	}
	return nil
}

func (p *projector) addKeys(o podmodel.Object, items []corev1.KeyToPath, optional *bool, noSuchKey string) error {
	required := !ptr.Deref(optional, false)
	switch {
	case o.Unread != nil:
		return o.Unread
	case !o.Exists && required:
		return o.NotFound()
	case len(items) == 0:
		for key, content := range o.All {
			p.add(key, content, nil, nil)
		}
	}
	for _, item := range items {
		if content, ok := o.Value(item.Key); ok {
			p.add(item.Path, content, item.Mode, item.User)
		} else if required {
			return fmt.Errorf("%s: %.256s", noSuchKey, item.Key)
		}
	}
	return nil
}

// addToken keeps a token private whenever the pod says who is to read it.
func (p *projector) addToken(ref *corev1.ServiceAccountTokenProjection) {
	owner, mode := cmp.Or(ref.User, p.defaultUser, p.soleUser), p.defaultMode
	if owner != nil || p.model.Security.FSGroup != nil {
		mode = privateTokenMode
	}
	p.add(ref.Path, podmodel.BytesOf(p.sources.Tokens[podmodel.TokenOf(ref)]), &mode, owner)
}
