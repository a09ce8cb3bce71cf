package containers

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/network"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/vpcdns"
)

// nameFiles are mounted in each container's /etc.
var nameFiles = []string{"hosts", "hostname", "resolv.conf"}

// writeNameFiles writes the files as Fargate first has them.
func (h *host) writeNameFiles(dir string) error {
	if err := makeDir(dir, 0o755); err != nil {
		return err
	}
	for name, text := range map[string]string{
		"hosts":       fmt.Sprintf("127.0.0.1 localhost\n%s %s\n", h.Address(), h.hostname()),
		"hostname":    h.hostname() + "\n",
		"resolv.conf": "nameserver " + network.Gateway + "\nsearch " + vpcdns.SearchDomain + "\n",
	} {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.WriteFile(path, []byte(text), 0o600), os.Chmod(path, 0o644)); err != nil {
			return err
		}
	}
	return nil
}

// nameFilesDir holds the copies that a container sees.
func (h *host) nameFilesDir(container string) string {
	if h.spec.Readings.NameFilesPerContainer {
		return filepath.Join(h.taskDir, "etc-"+h.containerID(container))
	}
	return filepath.Join(h.taskDir, "etc")
}
