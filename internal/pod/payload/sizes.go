package payload

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
)

const (
	// The limits of all of a pod's volumes together. The bytes are those of the files, before encoding.
	maxPodBytes = 128 << 20
	maxPodFiles = 100_000

	// A token is some 1.5 KiB. It holds its audience, in JSON and then in base64.
	tokenBytes, tokenBytesPerAudienceByte = 16 << 10, 8
)

// size is what files add to a message.
type size struct{ wire, files int }

func (s *size) add(other size) {
	s.wire += other.wire
	s.files += other.files
}

// decoded undoes base64, to give the figure that a user knows.
func decoded(wire int) int { return wire / 4 * 3 }

func fileSize(path string, content []byte) size {
	return size{channel.Volume{Files: []channel.File{{Path: path, Data: content}}}.WireSize() - channel.Volume{}.WireSize(), 1}
}

// CheckSize returns the first error that Files would give for a volume's size, and makes no file.
// What s lacks counts as empty.
func CheckSize(m *podmodel.Model, s Sources) error {
	refused := contentsOf(m, s).oversized(dirs(m, s))
	for _, v := range m.Volumes {
		if err := refused[v.Name]; err != nil {
			return setUpError(v, err)
		}
	}
	return nil
}

// oversized says, by name, which volumes are not to be made. Room goes first to those with tokens
// and then to the smallest, so that only the largest go without.
func (c *contents) oversized(dirs map[string]folders) map[string]error {
	type candidate struct {
		size
		name string
		// rank is 0 for a volume with tokens, and 1 for any other.
		rank int
	}
	var candidates []candidate
	for _, v := range c.model.Volumes {
		if v.Prepared() {
			candidates = append(candidates, candidate{c.sizeOf(v, dirs), v.Name, 1 - min(len(v.Tokens), 1)})
		}
	}
	slices.SortStableFunc(candidates, func(a, b candidate) int { return cmp.Or(cmp.Compare(a.rank, b.rank), cmp.Compare(a.wire, b.wire)) })

	const fix = "mount fewer or smaller files, or put them in the image or on EFS"
	refused := map[string]error{}
	var total size
	for _, v := range candidates {
		switch {
		case v.wire > channel.MaxToAgent:
			refused[v.name] = fmt.Errorf("its files come to %d MiB, and a volume can have %d MiB; split it, %s",
				(decoded(v.wire)+1<<20)>>20, decoded(channel.MaxToAgent)>>20, fix)
		case decoded(total.wire+v.wire) > maxPodBytes:
			refused[v.name] = fmt.Errorf("with it, the pod's volumes come to more than %d MiB; %s", maxPodBytes>>20, fix)
		case total.files+v.files > maxPodFiles:
			refused[v.name] = fmt.Errorf("with it, the pod's volumes have more than %d files; %s", maxPodFiles, fix)
		default:
			total.add(v.size)
		}
	}
	return refused
}

// sizeOf is at least the volume's WireSize, with or without its tokens. It counts
// a file that a later one replaces, since that too takes time to make.
func (c *contents) sizeOf(v *podmodel.Volume, dirs map[string]folders) (total size) {
	for _, name := range v.TaskNames() {
		total.wire += dirs[name].volume(name).WireSize()
	}
	for _, source := range v.Projection().Sources {
		switch {
		case source.ConfigMap != nil:
			total.add(c.sizeOfKeys(c.sources.ConfigMap(source.ConfigMap.Name), source.ConfigMap.Items))
		case source.Secret != nil:
			total.add(c.sizeOfKeys(c.sources.Secret(source.Secret.Name), source.Secret.Items))
		case source.DownwardAPI != nil:
			for _, item := range source.DownwardAPI.Items {
				content, _ := c.downward(item)
				total.add(fileSize(item.Path, content))
			}
		case source.ServiceAccountToken != nil:
			ref := source.ServiceAccountToken
			bytes := max(tokenBytes+tokenBytesPerAudienceByte*len(ref.Audience), len(c.sources.Tokens[podmodel.TokenOf(ref)]))
			total.add(fileSize(ref.Path, nil))
			total.wire += base64.StdEncoding.EncodedLen(bytes)
		}
	}
	return total
}

func (c *contents) sizeOfKeys(o podmodel.Object, items []corev1.KeyToPath) (total size) {
	for _, item := range items {
		if content, ok := o.Value(item.Key); ok {
			total.add(fileSize(item.Path, content))
		}
	}
	if len(items) > 0 {
		return total
	}
	total, known := c.objectSizes[[2]string{o.Kind, o.Name}]
	if !known {
		for key, content := range o.All {
			total.add(fileSize(key, content))
		}
		c.objectSizes[[2]string{o.Kind, o.Name}] = total
	}
	return total
}
