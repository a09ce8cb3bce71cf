package registry

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/google/go-containerregistry/pkg/v1/validate"
)

func check(err error) { must(0, err) }

// entry is a member of a tar file.
type entry struct {
	tar.Header
	text string
}

func file(name, text string) entry {
	return entry{tar.Header{Name: name, Typeflag: tar.TypeReg, Mode: 0o644, Size: int64(len(text))}, text}
}

func folder(name string) entry {
	return entry{Header: tar.Header{Name: name, Typeflag: tar.TypeDir, Mode: 0o755}}
}

func symlink(name, target string) entry {
	return entry{Header: tar.Header{Name: name, Typeflag: tar.TypeSymlink, Linkname: target}}
}

func hardLink(name, target string) entry {
	return entry{Header: tar.Header{Name: name, Typeflag: tar.TypeLink, Linkname: target}}
}

func tarOf(entries ...entry) []byte {
	var buffer bytes.Buffer
	archive := tar.NewWriter(&buffer)
	for _, e := range entries {
		check(archive.WriteHeader(&e.Header))
		must(io.WriteString(archive, e.text))
	}
	check(archive.Close())
	return buffer.Bytes()
}

func tarOfFolder(dir string) []byte {
	var buffer bytes.Buffer
	archive := tar.NewWriter(&buffer)
	check(archive.AddFS(os.DirFS(dir)))
	check(archive.Close())
	return buffer.Bytes()
}

func gzipped(data []byte) []byte {
	var buffer bytes.Buffer
	w := gzip.NewWriter(&buffer)
	must(w.Write(data))
	check(w.Close())
	return buffer.Bytes()
}

func onDisk(t *testing.T, data []byte) string {
	path := filepath.Join(t.TempDir(), "my image=1")
	check(os.WriteFile(path, data, 0o600))
	return path
}

// sample has a label in its file /label and as its user.
func sample(label, platform string) v1.Image {
	p := must(v1.ParsePlatform(platform))
	image := must(mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: p.OS, Architecture: p.Architecture, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{User: label, Entrypoint: []string{"/run"}, Cmd: []string{"it"}, WorkingDir: "/srv"},
	}))
	for _, text := range []string{"lower", label, label} {
		image = must(mutate.AppendLayers(image, must(tarball.LayerFromOpener(func() (io.ReadCloser, error) {
			return io.NopCloser(bytes.NewReader(tarOf(file("label", text)))), nil
		}))))
	}
	return image
}

const (
	here      = "linux/" + runtime.GOARCH
	elsewhere = "linux/mips"
	refName   = "org.opencontainers.image.ref.name"
)

// oldDocker is what docker save wrote before version 25: plain layers, and a link for a repeated one.
func oldDocker(image v1.Image) []entry {
	layers := must(image.Layers())
	plain := func(l v1.Layer) string { return string(must(io.ReadAll(must(l.Uncompressed())))) }
	return []entry{
		folder("a/"), file("a/layer.tar", plain(layers[0])), symlink("c/layer.tar", "../b/layer.tar"), file("b/layer.tar", plain(layers[1])),
		file("config.json", string(must(image.RawConfigFile()))),
		file("manifest.json", `[{"Config":"config.json","RepoTags":null,"Layers":["a/layer.tar","b/layer.tar","c/layer.tar"]}]`),
	}
}

func dockerArchive(images map[string]v1.Image) []byte {
	refs := map[name.Reference]v1.Image{}
	for tag, image := range images {
		refs[must(name.NewTag(tag))] = image
	}
	var buffer bytes.Buffer
	check(tarball.MultiRefWrite(refs, &buffer))
	return buffer.Bytes()
}

func indexOf(entries ...mutate.IndexAddendum) v1.ImageIndex {
	return mutate.AppendManifests(empty.Index, entries...)
}

func layoutOf(t *testing.T, entries ...mutate.IndexAddendum) string {
	return string(must(layout.Write(t.TempDir(), indexOf(entries...))))
}

func annotated(add mutate.Appendable, key, value string) mutate.IndexAddendum {
	return mutate.IndexAddendum{Add: add, Descriptor: v1.Descriptor{Annotations: map[string]string{key: value}}}
}

func forPlatform(image v1.Image) mutate.IndexAddendum {
	return mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: must(image.ConfigFile()).Platform()}}
}

func blobPath(dir string, digest v1.Hash) string {
	return filepath.Join(dir, "blobs", digest.Algorithm, digest.Hex)
}

// newDocker is what docker save writes from containerd's store: both formats, and an index
// with an attestation and with a platform whose files are absent.
func newDocker(t *testing.T, image v1.Image) []byte {
	absent := sample("absent", elsewhere)
	index := indexOf(forPlatform(absent), forPlatform(sample("attestation", "unknown/unknown")), forPlatform(image))
	dir := layoutOf(t, annotated(index, "io.containerd.image.name", "docker.io/library/x:1"), annotated(index, "io.containerd.image.name", "docker.io/library/y:1"))
	check(os.Remove(blobPath(dir, must(absent.Digest()))))
	saved := tarball.Descriptor{Config: blobPath("", must(image.ConfigName()))}
	for _, layer := range must(image.Layers()) {
		saved.Layers = append(saved.Layers, blobPath("", must(layer.Digest())))
	}
	check(os.WriteFile(dir+"/manifest.json", must(json.Marshal(tarball.Manifest{saved})), 0o600))
	return tarOfFolder(dir)
}

func TestLoadReadsEachFormat(t *testing.T) {
	wanted, other, foreign := sample("wanted", here), sample("other", here), sample("foreign", elsewhere)
	for format, path := range map[string]string{
		"old docker":            onDisk(t, tarOf(oldDocker(wanted)...)),
		"old docker, gzipped":   onDisk(t, gzipped(tarOf(oldDocker(wanted)...))),
		"compressed layers":     onDisk(t, dockerArchive(map[string]v1.Image{"another-name": wanted})),
		"several images":        onDisk(t, dockerArchive(map[string]v1.Image{"app:0": other, "docker.io/library/app:1": wanted})),
		"new docker":            onDisk(t, newDocker(t, wanted)),
		"layout":                layoutOf(t, mutate.IndexAddendum{Add: wanted}),
		"layout in a tar":       onDisk(t, gzipped(tarOfFolder(layoutOf(t, mutate.IndexAddendum{Add: wanted})))),
		"layout of tags":        layoutOf(t, annotated(other, refName, "0"), annotated(wanted, refName, "1")),
		"layout of names":       layoutOf(t, annotated(other, refName, "other:1"), annotated(wanted, refName, "app:1")),
		"layout of platforms":   layoutOf(t, forPlatform(foreign), forPlatform(wanted)),
		"index in a layout":     layoutOf(t, mutate.IndexAddendum{Add: indexOf(forPlatform(foreign), forPlatform(wanted))}),
		"layout with artifacts": layoutOf(t, mutate.IndexAddendum{Add: mutate.ConfigMediaType(other, "application/x-signature")}, mutate.IndexAddendum{Add: wanted}),
	} {
		t.Run(format, func(t *testing.T) {
			r := start(t, true, map[string]Image{"app:1": {User: "replaced"}})
			if err := r.Load("app:1", path); err != nil {
				t.Fatal(err)
			}
			check(os.RemoveAll(path))
			p := must(r.Pull(t.Context(), "docker.io/library/app:1", "", ""))
			got := slices.Concat([]string{string(must(os.ReadFile(p.RootFS + "/label"))), p.Config.User, p.Config.WorkingDir}, p.Config.Entrypoint, p.Config.Cmd)
			if want := []string{"wanted", "wanted", "/srv", "/run", "it"}; !slices.Equal(got, want) {
				t.Errorf("pulled %q, want %q", got, want)
			}
			served := must(fetch(r, "index.docker.io/library/app@"+p.Digest))
			if config := must(served.ConfigFile()); config.Config.User != "wanted" || !slices.Equal(config.RootFS.DiffIDs, must(wanted.ConfigFile()).RootFS.DiffIDs) {
				t.Errorf("served %+v", config)
			}
			for _, layer := range must(served.Layers()) {
				if _, err := io.Copy(io.Discard, must(layer.Compressed())); err != nil { // the client checks digest and size
					t.Error(err)
				}
			}
		})
	}
}

func TestALayoutKeepsItsDigestAndCanBeABase(t *testing.T) {
	r, image := start(t, false, nil), sample("wanted", here)
	pinned := "example.com/app@" + must(image.Digest()).String()
	check(r.Load(pinned, layoutOf(t, mutate.IndexAddendum{Add: sample("other", here)}, mutate.IndexAddendum{Add: image})))
	if err := validate.Image(must(fetch(r, pinned))); err != nil {
		t.Error(err)
	}
	check(r.Add("child", Image{Base: pinned, Files: map[string]File{"/more": {}}}))
	if got := listing(must(r.Pull(t.Context(), "child", "", "")).RootFS); got != "label=wanted more=" {
		t.Errorf("the child holds %s", got)
	}
}

func TestLoadSaysWhatIsWrongAndKeepsTheOldImage(t *testing.T) {
	good := sample("good", here)
	whole := tarOf(oldDocker(good)...)
	spoilt := func(digest v1.Hash, spoil func(path string) error) string {
		dir := layoutOf(t, mutate.IndexAddendum{Add: good})
		check(spoil(blobPath(dir, digest)))
		return dir
	}
	lengthen := func(path string) error { return os.WriteFile(path, append(must(os.ReadFile(path)), ' '), 0o600) }
	layer := must(must(good.Layers())[0].Digest())
	escaping := must(mutate.AppendLayers(good, static.NewLayer(tarOf(file("../x", "")), types.OCIUncompressedLayer)))
	for _, c := range []struct{ name, path, want string }{
		{"app:1", t.TempDir() + "/absent", "no such file"},
		{"app:1", t.TempDir(), "no manifest.json or index.json"},
		{"app:1", onDisk(t, nil), "neither an archive from docker save nor an OCI layout"},
		{"app:1", onDisk(t, []byte("FROM scratch\n")), "no tar file"},
		{"app:1", onDisk(t, gzipped(bytes.Repeat([]byte("text "), 500))), "no tar file"},
		{"app:1", onDisk(t, tarOf(file("bin/sh", ""))), "not docker export"},
		{"app:1", onDisk(t, tarOf(file("manifest.json", `{"name": "a web app"}`))), "neither an archive"},
		{"app:1", onDisk(t, tarOf(file("manifest.json", `[]`))), "no image"},
		{"app:1", onDisk(t, whole[:1500]), "cut short"},
		{"app:1", onDisk(t, gzipped(whole)[:len(gzipped(whole))-20]), "cut short"},
		{"app:1", onDisk(t, bytes.Replace(whole, []byte("lower"), []byte("LOWER"), 1)), "damaged"},
		{"app:1", spoilt(layer, lengthen), "damaged"},
		{"app:1", spoilt(must(good.ConfigName()), lengthen), "damaged"},
		{"app:1", spoilt(layer, os.Remove), "is missing"},
		{"app:1", onDisk(t, tarOf(oldDocker(sample("x", elsewhere))...)), "is for linux/mips, and this machine runs " + here},
		{"app:1", layoutOf(t, forPlatform(sample("x", "windows/"+runtime.GOARCH))), "--platform " + here},
		{"app:1", layoutOf(t, annotated(good, refName, "a:1"), annotated(sample("x", elsewhere), refName, "b:1")), "2 images (a:1, b:1)"},
		{"app:1", layoutOf(t, forPlatform(good), forPlatform(sample("x", here))), "2 images"},
		{"app:1", layoutOf(t, mutate.IndexAddendum{Add: escaping}), "outside the image"},
		{"App One", onDisk(t, whole), "could not parse"},
		{"app@" + layer.String(), layoutOf(t, mutate.IndexAddendum{Add: good}), "has the digest " + must(good.Digest()).String()},
	} {
		r := start(t, false, map[string]Image{"app:1": {User: "old"}})
		if err := r.Load(c.name, c.path); err == nil || !strings.Contains(err.Error(), c.want) || !strings.Contains(err.Error(), c.path) {
			t.Errorf("want an error with the path and %q, got %v", c.want, err)
		}
		if user := must(r.Pull(t.Context(), "app:1", "", "")).Config.User; user != "old" {
			t.Errorf("%s: the image was replaced", c.want)
		}
		for _, pattern := range []string{"archive-*", "*.partial"} {
			if left := must(fs.Glob(os.DirFS(r.options.Dir), pattern)); left != nil {
				t.Errorf("%s: left %v", c.want, left)
			}
		}
	}
}

func TestLoadDoesNotHoldALayerInMemory(t *testing.T) {
	const size = 32 << 20
	image := must(mutate.AppendLayers(sample("big", here), static.NewLayer(tarOf(file("big", strings.Repeat("x", size))), types.OCIUncompressedLayer)))
	r, path := start(t, false, nil), onDisk(t, tarOfFolder(layoutOf(t, mutate.IndexAddendum{Add: image})))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	check(r.Load("example.com/big", path))
	must(io.Copy(io.Discard, must(must(must(fetch(r, "example.com/big")).Layers())[3].Compressed())))
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; allocated > size/2 {
		t.Errorf("loading and serving %d bytes allocated %d", size, allocated)
	}
}
