package launcher_test

import (
	"os/exec"
	"testing"

	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

func TestAReadOnlyRootIsNeverWritten(t *testing.T) {
	k := startTask(t)
	k.mkdir("/data/inner")
	k.write("/kept", "image")
	k.write("/one", "")
	// Each write that works adds its name to the output.
	const writes = `try() { if (eval "$2") 2>/dev/null; then printf "$1 "; fi; }
try create 'touch new'; try append 'echo x >>kept'; try truncate ': >kept'; try remove 'rm kept'; try rename 'mv kept data/'
try folder 'touch data/a$$ && ln data/a$$ data/inner/'; try file 'echo x >one'; try device 'echo x >/dev/null'
try parent 'ls -L /proc/$PPID/fd/1 >/dev/null'`
	c := app("main", writes+"; until [ -e data/hook ]; do sleep 0.02; done")
	c.PostStart = hook("(" + writes + ") >data/hook~; mv data/hook~ data/hook")
	c.Filesystem.ReadOnlyRoot = &channel.ReadOnlyRoot{Writable: []string{"/data", "/one", "/missing"}}
	shim := k.start("main")
	k.sendPod(true, c)

	if abi, _ := ll.LandlockGetABIVersion(); abi < 3 {
		k.awaitEvent("Failed", "Landlock")
		return
	}
	equal(t, "what the program could write", shim.exits(0), "folder file device parent ")
	equal(t, "what its hook could write", k.read("/data/hook"), "folder file device parent ")
	equal(t, "the image's file", k.read("/kept"), "image")
}

func TestAnImagesCommandAfterTheArgumentsIsIgnored(t *testing.T) {
	k := startTask(t)
	k.run(exec.Command(binary, "setup", "sh")).exits(0)
	cmd := k.shim("main", "main")
	cmd.Args = append(cmd.Args, "nginx", "-g", "daemon off;")
	shim := k.run(cmd)
	k.sendPod(true, app("main", "echo ran"))
	equal(t, "the output", shim.exits(0), "ran\n")
}
