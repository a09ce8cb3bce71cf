package registry

import (
	"context"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/toolcache"
)

const defaultPath = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// Each built-in image is made once in a process, for all its registries.
var (
	busyboxPath  = sync.OnceValue(findBusybox)
	busyboxImage = recipe(func() (*built, error) { return buildBusybox(busyboxPath()) })
	pauseImage   = recipe(buildPause)
	nginxImage   = recipe(func() (*built, error) { return onBusybox(nginx) })
	standInImage = recipe(func() (*built, error) { return onBusybox(standIn) })
)

func recipe(construct func() (*built, error)) func() (*built, error) {
	return sync.OnceValues(func() (*built, error) {
		image, err := construct()
		if err == nil {
			image.builtIn = true
		}
		return image, err
	})
}

// builtIn returns nil when there is no such image.
func builtIn(repository, identifier string, standIns bool) func() (*built, error) {
	switch {
	case strings.Contains(identifier, ":"):
		return nil // nothing can stand in for a digest
	case repository == "index.docker.io/library/busybox" && slices.Contains([]string{"1.36", "1.37", "latest"}, identifier):
		return busyboxImage
	case repository == "registry.k8s.io/pause" && identifier == "3.9":
		return pauseImage
	case repository == "index.docker.io/library/nginx" && (standIns || identifier == "latest" || strings.HasPrefix(identifier, "1.")):
		return nginxImage
	case standIns:
		return standInImage
	}
	return nil
}

func findBusybox() string {
	program, err := toolcache.Busybox(context.Background())
	if err != nil {
		slog.Warn("The sandbox's images use this machine's tools, read-only, in place of busybox. Put a static busybox on PATH, or run make tools.", "cause", err)
	}
	return program
}

// buildBusybox borrows the host's tools when program is empty.
func buildBusybox(program string) (*built, error) {
	files := map[string]File{
		"/etc/passwd": {Data: []byte("root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/home:/bin/false\n")},
		"/etc/group":  {Data: []byte("root:x:0:\nnobody:x:65534:\n")},
		"/tmp":        {Mode: fs.ModeDir | fs.ModeSticky | 0o777},
	}
	for _, folder := range []string{"/dev", "/home", "/proc", "/root", "/sys", "/var/www"} {
		files[folder] = File{Mode: fs.ModeDir}
	}
	var binds []string
	if program == "" {
		binds = addHostFolders(files)
	} else if err := addApplets(files, program); err != nil {
		return nil, err
	}
	return build(&built{hostBinds: binds}, Image{Files: files, Cmd: []string{"sh"}, Env: []string{defaultPath}})
}

// addApplets puts every applet in /bin, as the official image does.
func addApplets(files map[string]File, program string) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	applets, err := exec.CommandContext(ctx, program, "--list").Output()
	if err != nil {
		return fmt.Errorf("list the applets of %s: %w", program, err)
	}
	for applet := range strings.FieldsSeq(string(applets)) {
		files[path.Join("/bin", applet)] = File{Link: "busybox"}
	}
	files["/bin/busybox"] = File{Source: program}
	files["/usr/bin/env"] = File{Link: "../../bin/env"}
	return nil
}

func addHostFolders(files map[string]File) (binds []string) {
	for _, folder := range []string{"/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc/alternatives"} {
		if target, err := os.Readlink(folder); err == nil {
			files[folder] = File{Link: target}
		} else if _, err := os.Stat(folder); err == nil {
			files[folder] = File{Mode: fs.ModeDir}
			binds = append(binds, folder)
		}
	}
	return binds
}

func onBusybox(image Image) (*built, error) {
	base, err := busyboxImage()
	if err != nil {
		return nil, err
	}
	return build(base, image)
}

// untilStopped is shell code that runs a command until a stop signal, and then
// exits 0. The trap comes before the greeting, which so shows that it is set.
func untilStopped(greeting, command string) string {
	return "trap 'kill $! 2>/dev/null; exit 0' TERM INT QUIT\n" + greeting + "\n" + command + " &\nwait $!\n"
}

const forever = "sleep 2147483647"

func script(interpreter, text string) File {
	return File{Data: []byte("#!" + interpreter + "\n" + text), Mode: 0o755}
}

// buildPause makes a stand-in for Kubernetes' pause image. Its /pause is a
// script, whose interpreter is hidden so that no shell is on PATH.
func buildPause() (*built, error) {
	const hidden = "/.stand-in/busybox"
	const version = `case "$1" in -v|-V) echo "pause.c v3.9 (sandbox stand-in)"; exit 0;; esac` + "\n"
	image := Image{Entrypoint: []string{"/pause"}, User: "65535:65535", WorkingDir: "/", Env: []string{defaultPath}}
	if busyboxPath() == "" {
		image.Files = map[string]File{"/pause": script("/bin/sh", version+untilStopped("", forever))}
		return onBusybox(image)
	}
	image.Files = map[string]File{
		"/dev":   {Mode: fs.ModeDir},
		"/proc":  {Mode: fs.ModeDir},
		hidden:   {Source: busyboxPath()},
		"/pause": script(hidden+" sh", version+untilStopped("", hidden+" "+forever)),
	}
	return build(nil, image)
}

// nginx is a stand-in that serves its folder with busybox's httpd.
var nginx = Image{
	Entrypoint: []string{"/docker-entrypoint.sh"},
	Cmd:        []string{"nginx", "-g", "daemon off;"},
	StopSignal: "SIGQUIT",
	Env:        []string{defaultPath + ":/.stand-in"}, // the host's /usr may cover the image's
	Files: map[string]File{
		"/docker-entrypoint.sh": script("/bin/sh", `exec "$@"`+"\n"),
		"/.stand-in/nginx": script("/bin/sh", untilStopped(
			`echo "This is the sandbox's stand-in for nginx: busybox httpd on port 80."`,
			"httpd -f -p 80 -h /usr/share/nginx/html")),
		"/usr/share/nginx/html/index.html": {Data: []byte("<!DOCTYPE html>\n<title>Welcome to nginx!</title>\n<p>This is the sandbox's stand-in for nginx.</p>\n")},
	},
}

var standIn = Image{Cmd: []string{"sh", "-c", untilStopped(
	`echo "This is a stand-in: the sandbox does not have this image. It waits until it is stopped."`, forever)}}
