package containers

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

func TestFilesThatProgramsExpect(t *testing.T) {
	f := start(t)
	c := shell("main", `exec 2>&1; cd /dev; stat -Lc '%n %F %a' null zero full random urandom tty ptmx shm /tmp
for d in pts shm /proc; do awk -v d=$(realpath $d) '$2 == d { print $3 }' /proc/mounts; done
for f in stdout stderr fd/1 /proc/1/fd/2; do echo $f >$f; done
echo x >shm/x && echo x >/tmp/x && echo x >null && exec 3<>ptmx && ls pts | xargs
test -e /proc/1/fd/4 && echo leaked; cat /proc/keys /proc/timer_list 2>/dev/null | wc -c`)
	c.User = otherUser()
	const device = " character special file 666"
	f.wantLogs(f.run(of(c)), "null"+device, "zero"+device, "full"+device, "random"+device, "urandom"+device, "tty"+device, "ptmx"+device,
		"shm directory 1777", "/tmp directory 1777", "devpts", "tmpfs", "proc", "stdout", "stderr", "fd/1", "/proc/1/fd/2", "0 ptmx", "0")
}

// An overlay cannot hold another's changes, and is what a sandbox inside a container has for a disk.
func TestImageIsNotCopiedEvenOnAnOverlay(t *testing.T) {
	f := start(t)
	dir := t.TempDir()
	f.must(unix.Mount("tmpfs", dir, "tmpfs", 0, "")) // the temporary folder may be an overlay itself
	defer func() { f.must(unix.Unmount(dir, unix.MNT_DETACH)) }()
	for _, name := range []string{"/lower", "/upper", "/work", "/merged"} {
		f.must(os.Mkdir(dir+name, 0o700))
	}
	if err := unix.Mount("overlay", dir+"/merged", "overlay", 0, "lowerdir="+dir+"/lower,upperdir="+dir+"/upper,workdir="+dir+"/work"); err != nil {
		t.Skip("the kernel offers no overlay:", err)
	}
	c := shell("main", `awk '$2 == "/" { print $3 }' /proc/mounts; echo written >/file; cat /file`)
	f.wantLogs(f.run(of(c)), "overlay", "written")

	f.must(unix.Mount(dir+"/merged", f.dir, "", unix.MS_BIND, ""))
	defer func() { f.must(unix.Unmount(f.dir, unix.MNT_DETACH)) }()
	f.wantLogs(f.run(of(c)), "overlay", "written")
}
