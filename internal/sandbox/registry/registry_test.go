package registry

import (
	"bufio"
	"errors"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func start(t *testing.T, standIns bool, images map[string]Image) *Registry {
	t.Helper()
	r := must(Start(Options{Dir: t.TempDir(), StandIns: standIns}))
	t.Cleanup(r.Close)
	for name, image := range images {
		if err := r.Add(name, image); err != nil {
			t.Fatal(err)
		}
	}
	return r
}

func fetch(r *Registry, path string, options ...remote.Option) (v1.Image, error) {
	return remote.Image(must(name.ParseReference(r.Address()+"/"+path)), options...)
}

func TestAClientAndPullSeeTheSameImage(t *testing.T) {
	r := start(t, false, nil)
	image := must(fetch(r, "index.docker.io/library/busybox:1.36"))
	if cmd := must(image.ConfigFile()).Config.Cmd; !slices.Equal(cmd, []string{"sh"}) {
		t.Errorf("Cmd is %q", cmd)
	}
	blob := must(must(image.Layers())[0].Compressed())
	if digest, _, err := v1.SHA256(blob); errors.Join(err, blob.Close()) != nil || digest != must(image.ConfigFile()).RootFS.DiffIDs[0] {
		t.Errorf("the layer has digest %v, %v", digest, err)
	}
	pulled := must(r.Pull(t.Context(), "docker.io/busybox@"+must(image.Digest()).String(), "", ""))
	if mode := must(os.Stat(pulled.RootFS + "/tmp")).Mode(); mode != fs.ModeDir|fs.ModeSticky|0o777 {
		t.Errorf("/tmp has mode %v", mode)
	}
	if other := must(start(t, false, nil).Pull(t.Context(), "busybox", "", "")); other.RootFS != pulled.RootFS {
		t.Errorf("unpacked in %s and again in %s", pulled.RootFS, other.RootFS)
	}
	if got := r.Requests(); len(got) != 1 || got["index.docker.io/library/busybox"] != 3 {
		t.Errorf("want a manifest, a configuration and a layer, got %v", got)
	}
}

func TestPrivateAndUnknownImages(t *testing.T) {
	r := start(t, false, map[string]Image{"example.com/app:1": {Username: "u", Password: "p"}})
	for _, c := range []struct {
		image, password string
		err             error
		status          int
	}{
		{"example.com/app:1", "p", nil, 0},
		{"example.com/app:1", "wrong", ErrUnauthorized, http.StatusUnauthorized},
		{"example.com/app:2", "p", ErrNotFound, http.StatusNotFound},
		{"index.docker.io/library/nginx:no-such-tag", "p", ErrNotFound, http.StatusNotFound},
		{"example.com/other:1", "p", ErrNotFound, http.StatusNotFound},
	} {
		if _, err := r.Pull(t.Context(), c.image, "u", c.password); !errors.Is(err, c.err) {
			t.Errorf("%+v: Pull: %v", c, err)
		}
		_, err := fetch(r, c.image, remote.WithAuth(&authn.Basic{Username: "u", Password: c.password}))
		refusal := &transport.Error{}
		if err != nil && !errors.As(err, &refusal) || refusal.StatusCode != c.status {
			t.Errorf("%+v: over HTTP: %v", c, err)
		}
	}
}

func TestAnIndexServesEachArchitecture(t *testing.T) {
	r := start(t, false, nil)
	if err := r.AddIndex(r.Address()+"/app", Image{Arch: "amd64", User: "amd64"}, Image{Arch: "arm64", User: "arm64"}); err != nil {
		t.Fatal(err)
	}
	for _, arch := range []string{"amd64", "arm64"} {
		image := must(fetch(r, "app", remote.WithPlatform(v1.Platform{OS: "linux", Architecture: arch})))
		if got := must(image.ConfigFile()).Config.User; got != arch {
			t.Errorf("asked for %s, got %s", arch, got)
		}
	}
}

func TestALayerReplacesALinkAndNotItsTarget(t *testing.T) {
	r := start(t, false, map[string]Image{"base": {
		Cmd: []string{"old"}, Env: []string{"A=1", "B=1"},
		Files: map[string]File{"/a/target": {Data: []byte("kept")}, "/a/link": {Link: "target"}},
	}})
	if err := r.Add("app", Image{Base: "base", Entrypoint: []string{"new"}, Env: []string{"A=2"}, Files: map[string]File{"/a/link": {Data: []byte("new")}}}); err != nil {
		t.Fatal(err)
	}
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			p := must(r.Pull(t.Context(), "app", "", ""))
			if got := string(must(os.ReadFile(p.RootFS+"/a/target"))) + string(must(os.ReadFile(p.RootFS+"/a/link"))); got != "keptnew" {
				t.Errorf("the files hold %q", got)
			}
			if p.Config.Cmd != nil || !slices.Equal(p.Config.Env, []string{"B=1", "A=2"}) {
				t.Errorf("got %+v", p.Config)
			}
		})
	}
	wg.Wait()
}

func TestNothingIsUnpackedOutsideTheImage(t *testing.T) {
	outside := t.TempDir()
	r := start(t, false, map[string]Image{"app": {Files: map[string]File{"/out": {Link: outside}, "/out/file": {}}}})
	p := must(r.Pull(t.Context(), "app", "", ""))
	if _, err := os.Stat(p.RootFS + outside + "/file"); err != nil || len(must(os.ReadDir(outside))) > 0 {
		t.Errorf("the link must lead to its target inside the image: %v", err)
	}
	if err := r.Add("app", Image{Files: map[string]File{"../file": {}}}); err == nil {
		t.Error("took a path above the root")
	}
}

func TestWithoutBusyboxTheHostLendsItsTools(t *testing.T) {
	if image := must(buildBusybox("")); !slices.Contains(image.hostBinds, "/usr") {
		t.Errorf("binds %v", image.hostBinds)
	}
}

func TestBuiltInImagesRun(t *testing.T) {
	const enter = `ip link set lo up && mount --rbind /dev "$0/dev" && mount -t proc proc "$0/proc" && exec chroot "$0" "$@"`
	contained := func(p *Pulled, args ...string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), busyboxPath(), append([]string{"unshare", "-rmnpf", busyboxPath(), "sh", "-c", enter, p.RootFS}, args...)...)
		cmd.Env = p.Config.Env
		return cmd
	}
	r := start(t, true, nil)
	if err := contained(must(r.Pull(t.Context(), "busybox", "", "")), "true").Run(); err != nil && os.Getenv("CI") != "true" {
		t.Skipf("needs a static busybox and user namespaces: %v", err)
	}
	for _, c := range []struct {
		image string
		args  []string
		want  string
	}{
		{"busybox:1.36", []string{"sh", "-ec", "for a in httpd dd sha256sum seq tar printf; do test -x /bin/$a; done; id -u nobody"}, "65534"},
		{"registry.k8s.io/pause:3.9", []string{"-v"}, "pause.c"},
		{"nginx:1.27", []string{"sh", "-c", "nginx >&2 & until wget -qO- 127.0.0.1; do kill -0 $! || exit 1; sleep 0.1; done; kill $!; wait $!"}, "Welcome to nginx"},
	} {
		p := must(r.Pull(t.Context(), c.image, "", ""))
		cmd := contained(p, slices.Concat(p.Config.Entrypoint, c.args)...)
		if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), c.want) {
			t.Errorf("%s: %v\n%s", c.image, err, out)
		}
	}
}

func TestAStandInSaysSoAndStopsCleanly(t *testing.T) {
	p := must(start(t, true, nil).Pull(t.Context(), "example.com/unknown:1", "", ""))
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGQUIT} {
		cmd := exec.CommandContext(t.Context(), filepath.Join(p.RootFS, "bin/sh"), p.Config.Cmd[1:]...)
		if len(p.HostBinds) > 0 {
			cmd.Path = "/bin/sh"
		}
		cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
		out := bufio.NewReader(must(cmd.StdoutPipe()))
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		line := must(out.ReadString('\n'))
		if err := errors.Join(cmd.Process.Signal(signal), cmd.Wait()); err != nil || !strings.Contains(line, "stand-in") {
			t.Errorf("%v: printed %q, ended with %v", signal, line, err)
		}
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
	}
}
