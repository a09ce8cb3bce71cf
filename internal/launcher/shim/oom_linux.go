package shim

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/local"
)

const oomPollPeriod = 500 * time.Millisecond

// oomCounter follows the out-of-memory kills in the cgroup (v2 or v1) that the container sees. The zero value sees none.
type oomCounter struct {
	path   string
	before int
	// own says that the count is this container's alone. Otherwise a rise may be a neighbour's.
	own bool
}

// newOOMCounter must be called while the shim is the container's only process.
func newOOMCounter(root local.Root) oomCounter {
	for _, path := range []string{root.Path("/sys/fs/cgroup/memory.events"), root.Path("/sys/fs/cgroup/memory/memory.oom_control")} {
		if count, found := readOOMKills(path); found {
			members, _ := os.ReadFile(filepath.Join(filepath.Dir(path), "cgroup.procs"))
			return oomCounter{path: path, before: count, own: strings.TrimSpace(string(members)) == strconv.Itoa(os.Getpid())}
		}
	}
	return oomCounter{}
}

func (o oomCounter) rose() bool {
	count, _ := readOOMKills(o.path)
	return count > o.before
}

// polls ticks only if a rise would be proof that this container has lost a process.
func (o oomCounter) polls() <-chan time.Time {
	if !o.own {
		return nil
	}
	return time.Tick(oomPollPeriod)
}

func readOOMKills(path string) (count int, found bool) {
	data, _ := os.ReadFile(path)
	for line := range strings.Lines(string(data)) {
		if text, found := strings.CutPrefix(line, "oom_kill "); found {
			count, err := strconv.Atoi(strings.TrimSpace(text))
			return count, err == nil
		}
	}
	return 0, false
}
