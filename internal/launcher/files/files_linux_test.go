package files

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func volumeDir(t *testing.T) (dir, volume string) {
	dir = t.TempDir()
	must(t, os.Mkdir(dir+"/v", 0o700))
	return dir, dir + "/v/"
}

func TestUpdateLeavesOnlyTheNewFiles(t *testing.T) {
	dir, v := volumeDir(t)
	must(t, Write(dir, channel.Volume{Name: "v", Dirs: []string{"mount"}, Files: []channel.File{{Path: "old", Mode: 0o644}, {Path: "a/b", Mode: 0o644}}}))
	must(t, Write(dir, channel.Volume{Name: "v", Files: []channel.File{{Path: "a/b", Data: []byte("new"), Mode: 0o400}}}))
	folder, err := os.Readlink(v + "..data")
	must(t, err)
	var names string
	entries, _ := os.ReadDir(v)
	for _, entry := range entries {
		names += entry.Name() + " "
	}
	target, _ := os.Readlink(v + "a")
	data, _ := os.ReadFile(v + "a/b")
	if names != folder+" ..data a mount " || target != "..data/a" || string(data) != "new" {
		t.Errorf("the volume has %q, a leads to %q, and a/b holds %q", names, target, data)
	}
}

func TestModesAndOwners(t *testing.T) {
	owner, group := int64(os.Getuid()), int64(os.Getgid())
	if owner == 0 {
		owner, group = 1000, 2000
	}
	dir, v := volumeDir(t)
	must(t, Write(dir, channel.Volume{Name: "v", Group: &group, Files: []channel.File{{Path: "a/key", Mode: 0o440, Owner: &owner}}}))
	must(t, Write(dir, channel.Volume{Name: "v", Group: &group, Scratch: true, Dirs: []string{"x/y"}}))
	const shared = fs.ModeDir | fs.ModeSetgid
	for name, mode := range map[string]fs.FileMode{".": shared | 0o777, "x/y": shared | 0o777, "a": shared | 0o755, "a/key": 0o440} {
		info, err := os.Stat(v + name)
		must(t, err)
		stat := info.Sys().(*syscall.Stat_t)
		if info.Mode() != mode || int64(stat.Gid) != group || !info.IsDir() && int64(stat.Uid) != owner {
			t.Errorf("%s is %v %d:%d", name, info.Mode(), stat.Uid, stat.Gid)
		}
	}
}

func TestNothingLeavesTheVolume(t *testing.T) {
	dir, v := volumeDir(t)
	must(t, os.Symlink(dir, v+"out"))
	for _, volume := range []channel.Volume{
		{Name: ".."}, {Name: "."}, {Name: "v/out"},
		{Name: "v", Files: []channel.File{{Path: "../../x"}}},
		{Name: "v", Files: []channel.File{{Path: "..data"}}},
		{Name: "v", Files: []channel.File{{Path: dir + "/x"}}},
		{Name: "v", Scratch: true, Dirs: []string{"../x"}},
		{Name: "v", Scratch: true, Dirs: []string{"out/x"}},
	} {
		err := Write(dir, volume)
		if beside, _ := filepath.Glob(dir + "/*"); err == nil || len(beside) != 1 {
			t.Errorf("%+v gave %v and left %v", volume, err, beside)
		}
	}
}

func TestASeedIsRemovedButForWhatMayBeAMountPoint(t *testing.T) {
	dir, v := volumeDir(t)
	for name, content := range map[string]string{"file": "x", "deep/er/file": "x", "known/file": "x", "late/file": "x", "key": "", "hosts": "", "run/file": "x"} {
		must(t, os.MkdirAll(filepath.Dir(v+name), 0o755))
		must(t, os.WriteFile(v+name, []byte(content), 0o644))
	}
	must(t, os.Mkdir(v+"run/secrets", 0o755))
	must(t, os.WriteFile(dir+"/outside", []byte("x"), 0o644))
	must(t, os.Symlink(dir, v+"link"))
	must(t, RemoveSeed(dir, channel.Volume{Name: "v", Dirs: []string{"known", "late"}, LateDirs: 1, Files: []channel.File{{Path: "key"}}}))
	var left string
	must(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, _ fs.DirEntry, err error) error {
		left += name + " "
		return err
	}))
	if want := ". outside v v/hosts v/known v/run v/run/secrets "; left != want {
		t.Errorf("got %q, want %q", left, want)
	}
}

func TestNoEmptyPartOfASeedHidesAFile(t *testing.T) {
	dir, v := volumeDir(t)
	must(t, os.MkdirAll(v+"conf.d/empty", 0o755))
	must(t, os.WriteFile(v+"conf.d/.keep", nil, 0o644))
	volume := channel.Volume{Name: "v", Files: []channel.File{{Path: "conf.d/app", Data: []byte("own"), Mode: 0o644}}}
	must(t, RemoveSeed(dir, volume))
	must(t, Write(dir, volume))
	if data, err := os.ReadFile(v + "conf.d/app"); string(data) != "own" {
		t.Errorf("got %q, %v", data, err)
	}
}
