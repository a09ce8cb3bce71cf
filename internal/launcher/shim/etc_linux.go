package shim

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"syscall"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

// mendEtc gives the container the pod's hosts and resolv.conf, in case it does not share the agent's copies.
func (s *shim) mendEtc() error {
	for _, file := range s.run.Etc {
		mounted := slices.ContainsFunc(s.run.Container.Symlinks, func(m channel.Symlink) bool { return path.Join("/", m.Path) == file.Path })
		if mounted && !file.Partial {
			continue
		}
		err := file.Mend(string(s.root))
		if err == nil {
			continue
		}
		hint := rootHint(err)
		if errors.Is(err, syscall.EROFS) {
			hint = " (turn off readOnlyRootFilesystem for this container)"
		}
		// An older node promises its users that no container runs without its hostAliases.
		if file.Partial {
			return fmt.Errorf("add hostAliases: %w%s", err, hint)
		}
		s.warn("DNSConfigNotApplied", "In this container %s: %v%s", file.Loss, err, hint)
	}
	return nil
}
