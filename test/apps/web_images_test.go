//go:build apps

package apps

import (
	"context"
	"io/fs"
	"maps"

	"github.com/fargate-kubelet/fargate-kubelet/internal/devtools/debimage"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/registry"
)

var webRecipes = []debimage.Recipe{{
	Name: "web/nginx", Packages: []string{"nginx"}, Expose: []string{"8080/tcp"},
	Cmd: []string{"nginx", "-c", "/opt/nginx/conf/nginx.conf"},
	// On SIGTERM nginx would drop its requests.
	StopSignal: "SIGQUIT",
	Files: map[string]debimage.File{
		"/opt/nginx/conf":            {Mode: fs.ModeDir},
		"/opt/nginx/tmp":             {Mode: fs.ModeDir},
		"/opt/nginx/logs/access.log": {Link: "/dev/stdout"},
		"/opt/nginx/logs/error.log":  {Link: "/dev/stderr"},
	},
}, {
	Name: "web/shop", Packages: []string{"gunicorn", "python3-psycopg2", "python3-redis"}, Expose: []string{"8000/tcp"},
	Cmd: []string{"gunicorn", "--bind=:8000", "--threads=16", "--preload", "shop"},
	Env: []string{"VERSION=1"}, WorkingDir: "/srv",
	Files: map[string]debimage.File{"/srv/shop.py": {Source: "testdata/web/shop.py"}},
}, {
	Name: "web/redis", Packages: []string{"redis-server"}, Expose: []string{"6379/tcp"},
	Files: map[string]debimage.File{"/opt/redis/etc": {Mode: fs.ModeDir}},
}, {
	Name: "web/postgresql", Packages: []string{"postgresql"}, Expose: []string{"5432/tcp"},
	// Only the just-in-time compiler and Debian's own tools need these.
	Omit:  []string{"/usr/lib/*/libLLVM*", "/usr/lib/*/libz3*", "/usr/lib/postgresql/*/lib/bitcode", "/usr/lib/*/perl*", "/usr/share/perl*", "/usr/share/i18n"},
	Files: map[string]debimage.File{"/opt/postgresql/tmp": {Mode: fs.ModeDir}},
}}

// webLayouts has each image's OCI layout, by its name.
var webLayouts = fetch(func(ctx context.Context) (layouts map[string]string, err error) {
	layouts = map[string]string{}
	for _, recipe := range webRecipes {
		recipe.Packages = append(recipe.Packages, "dash", "coreutils")
		recipe.User, recipe.Entrypoint = "1001", []string{"/entrypoint"}
		recipe.Files = maps.Clone(recipe.Files)
		recipe.Files["/etc/passwd"] = debimage.File{Data: []byte("root:x:0:0::/root:/bin/sh\napp:x:1001:1001::/:/bin/sh\n")}
		// The file lets the test find the container's program among the sandbox's processes.
		recipe.Files["/entrypoint"] = debimage.File{Mode: 0o755, Data: []byte("#!/bin/sh -e\necho $$ >/tmp/$POD_NAME.pid\nexec \"$@\"\n")}
		// Only the read-only root keeps the program from writing here.
		recipe.Files["/home/app"] = debimage.File{Mode: fs.ModeDir | 0o777}
		if layouts[recipe.Name+":1"], err = debimage.Build(ctx, recipe); err != nil {
			return nil, err
		}
	}
	return layouts, nil
})

func addWebImages(e env) {
	e.T.Helper()
	for name, layout := range webLayouts(e.T) {
		must(e.T, e.Registry.Load(name, layout))
	}
	for _, version := range []string{"2", "3"} {
		must(e.T, e.Registry.Add("web/shop:"+version, registry.Image{Base: "web/shop:1", Env: []string{"VERSION=" + version}}))
	}
	must(e.T, e.Registry.Add("web/customer:1", registry.Image{
		Entrypoint: []string{"/customer"}, User: "1001",
		Files: map[string]registry.File{"/customer": {Source: programs.Static(e.T, "./test/apps/testdata/web/customer")}},
	}))
}
