package launcher

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/agent"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/local"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/shim"
)

const usage = "usage: fargate-launcher setup | agent | start CONTAINER | call HOST PORT\nfargate-kubelet runs these inside a task; see its --launcher-image flag."

// Main runs one role and returns the process's exit code.
func Main(args []string) int {
	// The runtime's memory grows with its processors, and the work here is light.
	runtime.GOMAXPROCS(min(2, runtime.GOMAXPROCS(0)))
	// A busy stream makes garbage fast, and the task pays for the heap's peak.
	debug.SetGCPercent(25)
	root := local.Root(os.Getenv(local.EnvRoot))
	var err error
	// The image's CMD may follow the arguments that the task definition gives.
	switch {
	case len(args) >= 1 && args[0] == "setup":
		err = errors.Join(install(root.Path(channel.Binary)), openVolumes(root.Path(channel.VolumesDir)))
	case len(args) >= 1 && args[0] == "agent":
		err = agent.Run(root)
	case len(args) >= 2 && args[0] == "start":
		return shim.Main(root, args[1])
	case len(args) == 3 && args[0] == channel.CallCommand:
		return call(args[1], args[2])
	default:
		fmt.Fprintln(os.Stderr, usage)
		return channel.ExitUsage
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "fargate-launcher %s: %v\n", args[0], err)
		return 1
	}
	return 0
}

// install copies the running binary to path. ECS starts no other container until that has succeeded.
func install(path string) error {
	binary, err := os.ReadFile("/proc/self/exe")
	if err != nil {
		return err
	}
	if err := os.WriteFile(path, binary, 0o755); err != nil {
		return err
	}
	// Containers run as any user, whatever the umask and the volume's own mode.
	return errors.Join(os.Chmod(path, 0o755), os.Chmod(filepath.Dir(path), 0o755))
}

// openVolumes lets any user write to the volumes in dir, which exists only if there are some.
func openVolumes(dir string) error {
	volumes, err := os.ReadDir(dir)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	for _, volume := range volumes {
		err = errors.Join(err, os.Chmod(filepath.Join(dir, volume.Name()), 0o777))
	}
	return err
}
