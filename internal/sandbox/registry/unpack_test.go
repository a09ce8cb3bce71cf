package registry

import (
	"archive/tar"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

func unpackEntries(dir string, layers ...[]entry) error {
	var all []v1.Layer
	for _, entries := range layers {
		all = append(all, static.NewLayer(tarOf(entries...), types.OCIUncompressedLayer))
	}
	return unpackLayers(dir, all)
}

// listing has "folder/", "link>target" and "file=text".
func listing(dir string) string {
	var words []string
	check(fs.WalkDir(os.DirFS(dir), ".", func(name string, d fs.DirEntry, err error) error {
		switch {
		case err != nil || name == ".":
		case d.IsDir():
			words = append(words, name+"/")
		case d.Type() == fs.ModeSymlink:
			words = append(words, name+">"+must(os.Readlink(filepath.Join(dir, name))))
		default:
			words = append(words, name+"="+string(must(os.ReadFile(filepath.Join(dir, name)))))
		}
		return err
	}))
	return strings.Join(words, " ")
}

func TestLayersCombine(t *testing.T) {
	for name, c := range map[string]struct {
		lower, upper []entry
		want         string
	}{
		"whiteouts": {
			[]entry{file("a", "1"), file("d/x", "1"), file("kept", "1"), symlink("l", "kept")},
			[]entry{file(".wh.a", ""), file("./.wh.d", ""), file(".wh.l", ""), file(".wh.absent", "")}, "kept=1",
		},
		"a whiteout spares its own layer": {
			[]entry{file("a", "1"), file("d/x", "1")},
			[]entry{file("a", "2"), file(".wh.a", ""), file(".wh.d", ""), file("d/y", "2")}, "a=2 d/ d/y=2",
		},
		"an opaque folder, marked after some of its entries": {
			[]entry{file("d/x", "1"), file("d/sub/x", "1"), file("kept", "1")},
			[]entry{folder("d/"), file("d/sub/y", "2"), file("d/.wh..wh..opq", ""), file("d/z", "2")}, "d/ d/sub/ d/sub/y=2 d/z=2 kept=1",
		},
		"folders merge, and other kinds replace": {
			[]entry{file("d/x", "1"), file("e/x", "1"), file("f", "1"), symlink("l", "d")},
			[]entry{folder("./"), folder("d/"), file("e", "2"), folder("f/"), folder("l/")}, "d/ d/x=1 e=2 f/ l/",
		},
		"a hard link outlives its target": {
			[]entry{file("a", "1"), hardLink("b", "a"), file("c", "1"), hardLink("d", "/c")},
			[]entry{file("a", "2"), file(".wh.c", ""), hardLink("e", "./b")}, "a=2 b=1 d=1 e=1",
		},
		"links among the parents resolve in the image": {
			[]entry{file("run/old", "1"), symlink("var/run", "/run"), symlink("var/up", "../../../var/run")},
			[]entry{file("var/run/a", "2"), file("/var/up/b", "2"), file("var/up/.wh.old", ""), hardLink("c", "var/run/a")},
			"c=2 run/ run/a=2 run/b=2 var/ var/run>/run var/up>../../../var/run",
		},
		"devices are left out": {nil, []entry{{Header: tar.Header{Name: "dev/null", Typeflag: tar.TypeChar, Devmajor: 1, Devminor: 3}}}, "dev/"},
	} {
		dir := t.TempDir()
		if err := unpackEntries(dir, c.lower, c.upper); err != nil || listing(dir) != c.want {
			t.Errorf("%s: %v\n got %s\nwant %s", name, err, listing(dir), c.want)
		}
	}
}

func TestOwnersModesAndTimesAreKept(t *testing.T) {
	then := time.Unix(1e9, 0)
	headers := []tar.Header{
		{Name: "tmp", Typeflag: tar.TypeDir, Mode: 0o1777},
		{Name: "data", Typeflag: tar.TypeDir, Mode: 0o2750, Uid: 999, Gid: 998},
		{Name: "data/su", Typeflag: tar.TypeReg, Mode: 0o4711, Uid: 5, Gid: 6},
		{Name: "data/pipe", Typeflag: tar.TypeFifo, Mode: 0o622, Uid: 7},
	}
	var entries []entry
	for _, header := range headers {
		header.ModTime = then
		entries = append(entries, entry{Header: header})
	}
	dir := t.TempDir()
	check(unpackEntries(dir, entries, []entry{hardLink("link", "data/su")}))
	for _, header := range headers {
		info := must(os.Lstat(filepath.Join(dir, header.Name)))
		if want := header.FileInfo().Mode(); info.Mode() != want || header.Typeflag != tar.TypeFifo && !info.ModTime().Equal(then) {
			t.Errorf("%s is %v from %v, want %v from %v", header.Name, info.Mode(), info.ModTime(), want, then)
		}
		if owner := info.Sys().(*syscall.Stat_t); os.Geteuid() == 0 && (int(owner.Uid) != header.Uid || int(owner.Gid) != header.Gid) {
			t.Errorf("%s belongs to %d:%d", header.Name, owner.Uid, owner.Gid)
		}
	}
	if !os.SameFile(must(os.Stat(dir+"/link")), must(os.Stat(dir+"/data/su"))) {
		t.Error("the hard link is a copy")
	}
}

func TestNoEntryReachesOutsideItsFolder(t *testing.T) {
	pipe := entry{Header: tar.Header{Name: "up/pipe", Typeflag: tar.TypeFifo}}
	for name, c := range map[string]struct {
		entries []entry
		refused bool
	}{
		"a path":                     {[]entry{file("a/../../neighbour", "changed")}, true},
		"a hard link":                {[]entry{hardLink("a", "../neighbour")}, true},
		"a hard link through a link": {[]entry{symlink("up", ".."), hardLink("a", "up/neighbour")}, true},
		"a whiteout of the parent":   {[]entry{file(".wh...", "")}, true},
		"a loop":                     {[]entry{symlink("a", "b"), symlink("b", "a"), file("a/x", "")}, true},
		"a file through a link":      {[]entry{symlink("up", ".."), file("up/neighbour", "changed"), pipe}, false},
		"a file over a link":         {[]entry{symlink("a", "../neighbour"), file("a", "changed")}, false},
		"whiteouts through a link":   {[]entry{symlink("up", ".."), file("up/.wh.neighbour", ""), file("up/.wh..wh..opq", "")}, false},
	} {
		parent := t.TempDir()
		check(os.Mkdir(parent+"/image", 0o700))
		check(os.WriteFile(parent+"/neighbour", []byte("kept"), 0o600))
		err := unpackEntries(parent+"/image", c.entries)
		if (err != nil) != c.refused || len(must(os.ReadDir(parent))) != 2 || string(must(os.ReadFile(parent+"/neighbour"))) != "kept" {
			t.Errorf("%s: got %v, and beside the image are %v", name, err, must(os.ReadDir(parent)))
		}
	}
}
