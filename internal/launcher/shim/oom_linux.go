package shim

import (
	"os"
	"strconv"
	"strings"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/local"
)

// readOOMKills returns the count of out-of-memory kills in the container's cgroup (v2 or v1), or 0 where it cannot be read.
func readOOMKills(root local.Root) int {
	for _, path := range []string{"/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"} {
		data, _ := os.ReadFile(root.Path(path))
		for line := range strings.Lines(string(data)) {
			if count, found := strings.CutPrefix(line, "oom_kill "); found {
				n, _ := strconv.Atoi(strings.TrimSpace(count))
				return n
			}
		}
	}
	return 0
}
