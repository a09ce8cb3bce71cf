package agent

import (
	"crypto/sha256"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/files"
)

const volumeRetry = 5 * time.Second

// volumes writes one volume at a time, and tries a failed one again without the node's help.
type volumes struct {
	dir  string
	done func(channel.Volume, error)

	mu      sync.Mutex
	digests map[string][sha256.Size]byte
	failed  map[string]channel.Volume
	retry   *time.Timer
	// cleared has the volumes that are rid of an image's files.
	cleared map[string]bool
	// scratch has the emptyDirs that are written.
	scratch map[string]channel.Volume
}

func newVolumes(dir string, done func(channel.Volume, error)) *volumes {
	w := &volumes{
		dir: dir, done: done, digests: map[string][sha256.Size]byte{}, cleared: map[string]bool{},
		failed: map[string]channel.Volume{}, scratch: map[string]channel.Volume{},
	}
	w.retry = time.AfterFunc(volumeRetry, func() { w.write(nil) })
	return w
}

func (w *volumes) write(list []channel.Volume) {
	w.mu.Lock()
	defer w.mu.Unlock()
	due := w.failed
	w.failed = map[string]channel.Volume{}
	for _, v := range list {
		due[v.Name] = v
	}
	for _, name := range slices.Sorted(maps.Keys(due)) {
		err := w.writeIfChanged(due[name])
		if err != nil {
			w.failed[name] = due[name]
			w.retry.Reset(volumeRetry)
		}
		w.done(due[name], err)
	}
}

// writeIfChanged skips a volume whose content is the same, so that programs that watch it do not reload.
func (w *volumes) writeIfChanged(v channel.Volume) error {
	digest := v.Digest()
	if w.digests[v.Name] == digest {
		return nil
	}
	delete(w.digests, v.Name)
	if !w.cleared[v.Name] {
		if err := files.RemoveSeed(w.dir, v); err != nil {
			return err
		}
		w.cleared[v.Name] = true
	}
	if err := files.Write(w.dir, v); err != nil {
		return err
	}
	w.digests[v.Name] = digest
	if v.Scratch {
		w.scratch[v.Name] = v
	}
	return nil
}

// makeSubPaths makes a folder of each subPath that an emptyDir still lacks when its container starts, as a
// kubelet does. The container's own shim may have the volume read-only, or lack the right to write there.
func (w *volumes) makeSubPaths(symlinks []channel.Symlink) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, symlink := range symlinks {
		name, subPath, _ := strings.Cut(strings.TrimPrefix(symlink.Target, channel.VolumesDir+"/"), "/")
		if v, found := w.scratch[name]; found {
			// The shim meets the same obstacle, and can say which mount it spoils.
			_ = files.MakeDir(w.dir, v, subPath)
		}
	}
}
