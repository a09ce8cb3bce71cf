package debimage

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestBuildLaysFilesOverTheSkeleton(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	t.Setenv("HOME", t.TempDir())
	program := filepath.Join(t.TempDir(), "program")
	must(t, os.WriteFile(program, []byte("one"), 0o600))
	recipe := Recipe{Name: "test", User: "1001", Env: []string{"A=b"}, Files: map[string]File{
		"/bin/program": {Source: program},
		"/etc/passwd":  {Data: []byte("mine")},
		"/data":        {Mode: fs.ModeDir | fs.ModeSetgid | 0o770, UID: 1001},
	}}
	dir, err := Build(t.Context(), recipe)
	must(t, err)

	index, err := layout.ImageIndexFromPath(dir)
	must(t, err)
	manifest, err := index.IndexManifest()
	must(t, err)
	image, err := index.Image(manifest.Manifests[0].Digest)
	must(t, err)
	config, err := image.ConfigFile()
	must(t, err)
	if c := config.Config; c.User != "1001" || !slices.Equal(c.Env, []string{defaultPath, "A=b"}) {
		t.Errorf("the config is %+v", c)
	}
	got := map[string]string{}
	for files := tar.NewReader(mutate.Extract(image)); ; {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		must(t, err)
		data, err := io.ReadAll(files)
		must(t, err)
		got[header.Name] = fmt.Sprintf("%o %d %s%s", header.Mode, header.Uid, header.Linkname, data)
	}
	for name, want := range map[string]string{
		"bin": "755 0 usr/bin", "usr/bin/program": "755 0 one", "etc/passwd": "644 0 mine", "data": "2770 1001 ", "tmp": "1777 0 ",
	} {
		if got[name] != want {
			t.Errorf("%s is %q, want %q", name, got[name], want)
		}
	}

	if again, err := Build(t.Context(), recipe); err != nil || again != dir {
		t.Errorf("the same recipe gave %s, %v, want %s", again, err, dir)
	}
	must(t, os.WriteFile(program, []byte("two"), 0o600))
	if changed, err := Build(t.Context(), recipe); err != nil || changed == dir {
		t.Errorf("a changed file gave %s, %v, want a new image", changed, err)
	}
}

func TestOmitted(t *testing.T) {
	for name, want := range map[string]bool{
		"./usr/share/doc/":                 true,
		"./usr/share/doc/nginx/README":     true,
		"./usr/share/docbook":              false,
		"./lib/x86_64-linux-gnu/libz3.so4": true,
		"./lib/x86_64-linux-gnu/libz.so.1": false,
	} {
		if got := omitted(name, []string{"/usr/share/doc", "/usr/lib/*/libz3*"}); got != want {
			t.Errorf("omitted(%q) = %v", name, got)
		}
	}
}
