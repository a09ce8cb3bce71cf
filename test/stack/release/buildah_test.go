//go:build stack && linux

package release

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/fargate-kubelet/fargate-kubelet/internal/devtools"
	"github.com/fargate-kubelet/fargate-kubelet/internal/toolcache"
)

const (
	toolchainImage = "localhost/toolchain"
	certificates   = "/etc/ssl/certs/ca-certificates.crt"
)

// buildah's default limits are above what a container may ask for.
var limits = []string{"--ulimit=nproc=4096:4096", "--ulimit=nofile=4096:4096"}

// builder is buildah with a store of its own.
type builder struct {
	shell
	program, policy, busybox string
	// goMounts lend the host's Go and its caches to the toolchain image.
	goMounts []string
}

func newBuilder(t *testing.T) *builder {
	t.Helper()
	paths, err := devtools.Install(t.Context(), "buildah")
	need(t, err)
	program, netavarkDir := paths[0], paths[1]
	busybox, err := toolcache.Busybox(t.Context())
	need(t, err)
	fillModuleCache(t)

	dir := t.TempDir()
	at := func(name string) string { return filepath.Join(dir, name) }
	write(t, at("storage.conf"), fmt.Sprintf("[storage]\ndriver = \"vfs\"\ngraphroot = %q\nrunroot = %q\n", at("store"), at("run")))
	write(t, at("containers.conf"), fmt.Sprintf("[engine]\nhelper_binaries_dir = [%q]\n[network]\nnetwork_config_dir = %q\n", netavarkDir, at("networks")))
	write(t, at("registries.conf"), "")
	write(t, at("policy.json"), `{"default": [{"type": "insecureAcceptAnything"}]}`)
	b := &builder{
		shell: shell{dir: checkout(t), env: []string{
			"CONTAINERS_STORAGE_CONF=" + at("storage.conf"),
			"CONTAINERS_CONF=" + at("containers.conf"),
			"CONTAINERS_REGISTRIES_CONF=" + at("registries.conf"),
			"BUILDAH_ISOLATION=chroot",
			"TMPDIR=" + dir,
		}},
		program: program, policy: "--signature-policy=" + at("policy.json"), busybox: busybox,
		goMounts: []string{
			"--volume=" + goEnv(t, "GOROOT") + ":/host/go:ro",
			"--volume=" + goEnv(t, "GOMODCACHE") + ":/host/modules:ro",
			"--volume=" + goEnv(t, "GOCACHE") + ":/host/cache",
		},
	}

	// This stands in for the golang image, so that nothing is pulled.
	c := b.from(t, "scratch")
	b.buildah(t, "copy", c, busybox, "/bin/sh")
	b.buildah(t, "copy", c, certificates, certificates)
	b.buildah(t, "copy", c, t.TempDir(), "/tmp/")
	b.buildah(t, "config", "--env=PATH=/host/go/bin:/bin", "--env=GOROOT=/host/go", "--env=GOMODCACHE=/host/modules",
		"--env=GOCACHE=/host/cache", "--env=GOPROXY=off", "--env=GOTOOLCHAIN=local", c)
	b.buildah(t, "commit", b.policy, "--rm", c, toolchainImage)
	return b
}

// offline takes the network away, where that needs no user namespace.
func offline(cmd *exec.Cmd) *exec.Cmd {
	probe := exec.Command("true")
	probe.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	if probe.Run() == nil {
		cmd.SysProcAttr = probe.SysProcAttr
	}
	return cmd
}

func (b *builder) buildah(t *testing.T, args ...string) string {
	t.Helper()
	return output(t, offline(b.command(t, b.program, args...)))
}

// build runs make image.
func (b *builder) build(t *testing.T, image, platforms string, flags ...string) {
	t.Helper()
	flags = slices.Concat(flags, limits, b.goMounts, []string{b.policy, "--pull=never", "--build-arg=GO_IMAGE=" + toolchainImage})
	output(t, offline(b.command(t, "make", "image", "IMAGE="+image, "IMAGE_PLATFORMS="+platforms, "VERSION="+version,
		"REVISION="+revision, "IMAGE_BUILDER="+b.program, "IMAGE_FLAGS='"+strings.Join(flags, "' '")+"'")))
}

// from returns a new container of the image.
func (b *builder) from(t *testing.T, image string, flags ...string) string {
	t.Helper()
	return b.buildah(t, slices.Concat([]string{"from", b.policy, "--pull=never"}, limits, flags, []string{image})...)
}

// files returns the container's root folder, and the files in it.
func (b *builder) files(t *testing.T, container string) (root string, names []string) {
	t.Helper()
	root = b.buildah(t, "mount", container)
	must(t, filepath.WalkDir(root, func(path string, entry os.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			names = append(names, strings.TrimPrefix(path, root))
		}
		return err
	}))
	return root, names
}
