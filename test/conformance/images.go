package main

import (
	"context"
	"fmt"
	"io/fs"
	"maps"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/fargate-kubelet/fargate-kubelet/internal/devtools/debimage"
	"github.com/fargate-kubelet/fargate-kubelet/internal/toolcache"
)

const testImages = "registry.k8s.io/e2e-test-images/"

type imageFiles = map[string]debimage.File

// buildImages returns the OCI layouts of the images that the specs run, by the names in Kubernetes'
// test/utils/image/manifest.go. It needs the network, so it comes before sandbox.Isolate.
func buildImages(ctx context.Context, specsDir string) (map[string]string, error) {
	parts, err := gatherImageParts(ctx, specsDir)
	if err != nil {
		return nil, err
	}
	layouts := map[string]string{}
	for name, recipe := range parts.recipes() {
		recipe.Name, _, _ = strings.Cut(path.Base(name), ":")
		if layouts[name], err = debimage.Build(ctx, recipe); err != nil {
			return nil, err
		}
	}
	return layouts, nil
}

// imageParts are what goes into the images besides Debian's packages.
type imageParts struct {
	// programs and kubernetes are folders: of what was compiled, and of that module's source.
	programs, kubernetes string
	busybox              string
	applets              []string
}

func gatherImageParts(ctx context.Context, specsDir string) (p imageParts, err error) {
	entry, err := toolcache.NewEntry("conformance-programs")
	if err != nil {
		return p, err
	}
	p.programs = entry.Bin()
	for dir, packages := range map[string][]string{
		specsDir:                      {"k8s.io/kubernetes/test/images/agnhost", "k8s.io/kubernetes/test/images/nonewprivs"},
		filepath.Join(specsDir, ".."): {"./testdata/pause"},
	} {
		args := append([]string{"build", "-trimpath", "-buildvcs=false", "-ldflags=-s", "-o", p.programs + "/"}, packages...)
		if err := toolcache.RunGo(ctx, dir, "Building "+path.Base(packages[0]), []string{"CGO_ENABLED=0"}, args...); err != nil {
			return p, err
		}
	}
	source, err := exec.CommandContext(ctx, "go", "-C", specsDir, "list", "-m", "-f", "{{.Dir}}", "k8s.io/kubernetes").Output()
	if err != nil {
		return p, fmt.Errorf("find Kubernetes' source: %w", err)
	}
	if p.busybox, err = toolcache.Busybox(ctx); err != nil {
		return p, err
	}
	applets, err := exec.CommandContext(ctx, p.busybox, "--list").Output()
	if err != nil {
		return p, fmt.Errorf("list the applets of %s: %w", p.busybox, err)
	}
	p.kubernetes, p.applets = strings.TrimSpace(string(source)), strings.Fields(string(applets))
	return p, nil
}

// recipes follow the Dockerfiles in Kubernetes' test/images and build/pause. Where those start
// from Alpine, these have glibc in place of musl.
func (p imageParts) recipes() map[string]debimage.Recipe {
	program := func(name string) debimage.File { return debimage.File{Source: filepath.Join(p.programs, name)} }
	porter := func(name string) debimage.File {
		return debimage.File{Source: filepath.Join(p.kubernetes, "test/images/agnhost/porter", name), Mode: 0o644}
	}
	setuid := program("nonewprivs")
	setuid.Mode = fs.ModeSetuid | fs.ModeSetgid | 0o755

	return map[string]debimage.Recipe{
		"registry.k8s.io/pause:3.10.1": {Entrypoint: []string{"/pause"}, User: "65535:65535", Files: imageFiles{"/pause": program("pause")}},

		testImages + "busybox:1.37.0-1": p.withShell(debimage.Recipe{Cmd: []string{"sh"}, Files: imageFiles{"/bin/sh": {Data: []byte(ashOrBash), Mode: 0o755}}}),
		testImages + "nonroot:1.4":      p.withShell(debimage.Recipe{Cmd: []string{"/bin/sh"}, User: "1234"}),
		testImages + "nonewprivs:1.3":   p.withShell(debimage.Recipe{Cmd: []string{"nnp"}, Files: imageFiles{"/usr/local/bin/nnp": setuid}}),

		testImages + "jessie-dnsutils:1.7": p.withNetworkTools(debimage.Recipe{Cmd: []string{"bash"}}),
		testImages + "agnhost:2.56": p.withNetworkTools(debimage.Recipe{
			Entrypoint: []string{"/agnhost"}, Cmd: []string{"pause"},
			Expose: []string{"80/tcp", "8080/tcp", "8081/tcp", "9376/tcp", "5000/tcp"},
			Files: imageFiles{
				"/agnhost": program("agnhost"), "/agnhost-2": {Link: "agnhost"}, "/uploads": {Mode: fs.ModeDir},
				"/localhost.crt": porter("localhost.crt"), "/localhost.key": porter("localhost.key"),
				"/etc/passwd": {Data: []byte(agnhostUsers)}, "/etc/group": {Data: []byte(agnhostGroups)},
			},
		}),

		testImages + "nginx:1.14-4": p.withShell(debimage.Recipe{
			Packages: []string{"nginx"}, Cmd: []string{"nginx", "-g", "daemon off;"}, Expose: []string{"80/tcp"}, StopSignal: "SIGQUIT",
			Files: imageFiles{"/etc/nginx/nginx.conf": {Data: []byte(nginxConfig)}},
		}),
		testImages + "httpd:2.4.38-4": p.withShell(debimage.Recipe{
			Packages: []string{"apache2-bin"}, Omit: []string{"/usr/share/perl*", "/usr/lib/*/*perl*", "/usr/lib/*/libicu*"},
			Cmd: []string{"httpd-foreground"}, Expose: []string{"80/tcp"}, WorkingDir: "/usr/local/apache2",
			Files: imageFiles{
				"/usr/local/bin/httpd-foreground":      {Data: []byte("#!/bin/sh\nexec apache2 -DFOREGROUND -f /usr/local/apache2/conf/httpd.conf\n"), Mode: 0o755},
				"/usr/local/apache2/conf/httpd.conf":   {Data: []byte(httpdConfig)},
				"/usr/local/apache2/htdocs/index.html": {Data: []byte("<html><body><h1>It works!</h1></body></html>\n")},
			},
		}),
	}
}

// withShell adds busybox's applets, but for those that the recipe's packages have. The shell is
// bash, since that of Debian's busybox drops variables with names like data-1, which specs print.
func (p imageParts) withShell(r debimage.Recipe, packaged ...string) debimage.Recipe {
	files := imageFiles{}
	for _, applet := range p.applets {
		if !slices.Contains(packaged, applet) {
			files["/bin/"+applet] = debimage.File{Link: "busybox"}
		}
	}
	files["/bin/busybox"], files["/bin/sh"] = debimage.File{Source: p.busybox}, debimage.File{Link: "bash"}
	maps.Copy(files, r.Files)
	r.Packages, r.Files = append(r.Packages, "bash"), files
	return r
}

func (p imageParts) withNetworkTools(r debimage.Recipe) debimage.Recipe {
	r.Packages = []string{"bind9-dnsutils", "curl", "iproute2", "libc-bin", "netcat-openbsd"}
	r = p.withShell(r, "ip", "nslookup")
	r.Files["/bin/nc"] = debimage.File{Link: "nc.openbsd"}
	r.Files["/etc/nsswitch.conf"] = debimage.File{Data: []byte("hosts: files dns\n")}
	return r
}

// ashOrBash is busybox's own shell, whose messages a spec compares, unless that would drop a variable.
const ashOrBash = `#!/bin/bash
mapfile -d '' variables </proc/self/environ
for variable in "${variables[@]}"; do
  [[ $variable =~ ^[A-Za-z_][A-Za-z0-9_]*= ]] || exec -a /bin/sh /bin/bash "$@"
done
exec -a /bin/sh /bin/busybox "$@"
`

const agnhostUsers = `root:x:0:0:root:/root:/bin/sh
nobody:x:65534:65534:nobody:/:/sbin/nologin
user-defined-in-image:x:1000:1000::/home/user-defined-in-image:/bin/sh
`

const agnhostGroups = `root:x:0:root
nobody:x:65534:
user-defined-in-image:x:1000:
group-defined-in-image:x:50000:user-defined-in-image
`

const nginxConfig = `user nobody nogroup;
error_log stderr;
events {}
http {
	access_log /dev/stdout;
	server {
		listen 80;
		root /usr/share/nginx/html;
	}
}
`

const httpdConfig = `ServerRoot /usr/lib/apache2
LoadModule mpm_event_module modules/mod_mpm_event.so
LoadModule authz_core_module modules/mod_authz_core.so
LoadModule dir_module modules/mod_dir.so
ServerName localhost
Listen 80
User nobody
Group nogroup
PidFile /run/httpd.pid
ErrorLog /dev/stderr
DocumentRoot /usr/local/apache2/htdocs
`
