package containers

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

const inert = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC

// enterRoot makes the image the root. Mounts are made after the pivot, so that the image's
// symbolic links resolve in the image and never on the host.
func enterRoot(p plan) (err error) {
	for i, m := range p.Mounts {
		if m.Tmpfs != nil {
			continue
		}
		if p.Mounts[i].Source, err = filepath.EvalSymlinks(m.Source); err != nil {
			return err
		}
	}
	if err := mountLayers(p); err != nil {
		return err
	}
	old, err := os.MkdirTemp("root", ".host-")
	if err != nil {
		return err
	}
	if err := errors.Join(unix.PivotRoot("root", old), os.Chdir("/")); err != nil {
		return fmt.Errorf("pivot_root: %w", err)
	}
	old = "/" + filepath.Base(old)
	if err := errors.Join(mountKernel(), mountDevices(old), maskKernel()); err != nil {
		return err
	}
	for _, m := range p.Mounts {
		if m.Tmpfs != nil {
			err = m.Tmpfs.mountAt(m.Target)
		} else {
			err = bindMount(old+m.Source, m.Target)
		}
		if err != nil {
			return err
		}
	}
	if err := errors.Join(unix.Unmount(old, unix.MNT_DETACH), os.Remove(old), os.MkdirAll(p.WorkingDir, 0o755)); err != nil {
		return err
	}
	// Last, as a mount point may have to be made inside a read-only volume.
	for _, m := range append(p.Mounts, mountPoint{Target: "/", ReadOnly: p.ReadOnlyRoot}) {
		if m.ReadOnly {
			err = errors.Join(err, makeReadOnly(m.Target))
		}
	}
	return errors.Join(err, os.Chdir(p.WorkingDir))
}

// mountLayers leaves a writable view of the image at ./root. It copies the image only if the kernel offers no overlay.
func mountLayers(p plan) error {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Join(p.Dir, "root"), 0o755); err != nil {
		return err
	}
	// Relative names keep the commas and colons of real paths out of the options.
	if err := errors.Join(os.Chdir(p.Dir), os.Symlink(p.Image, filepath.Join(p.Dir, "lower"))); err != nil {
		return err
	}
	// Some file systems cannot hold an overlay's changes, such as the overlay of a container that the sandbox runs in.
	if mountOverlay("disk") || mount("tmpfs", "memory", 0, "") == nil && mountOverlay("memory") {
		return nil
	}
	_ = os.Setenv("PATH", defaultPath)
	if out, err := exec.Command("cp", "-a", "lower/.", "root").CombinedOutput(); err != nil {
		return fmt.Errorf("copy the image: %w: %s", err, out)
	}
	return bindMount("root", "root")
}

// mountOverlay keeps the container's changes in a folder, and reports whether the kernel agreed.
func mountOverlay(changes string) bool {
	if errors.Join(os.MkdirAll(changes+"/upper", 0o755), os.MkdirAll(changes+"/work", 0o755)) != nil {
		return false
	}
	options := fmt.Sprintf("lowerdir=lower,upperdir=%s/upper,workdir=%[1]s/work", changes)
	// A volatile overlay does not flush the host's whole disk when it is unmounted.
	return slices.ContainsFunc([]string{",volatile", ",volatile,userxattr", ""}, func(more string) bool {
		return unix.Mount("overlay", "root", "overlay", unix.MS_NODEV, options+more) == nil
	})
}

func mount(kind, target string, flags uintptr, options string) error {
	if err := os.MkdirAll(target, 0o755); err != nil {
		return err
	}
	if err := unix.Mount(kind, target, kind, flags, options); err != nil {
		return fmt.Errorf("mount %s: %w", target, err)
	}
	return nil
}

func bindMount(source, target string) error {
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	if _, missing := os.Stat(target); missing != nil && info.IsDir() {
		err = os.MkdirAll(target, 0o755)
	} else if missing != nil {
		_ = os.Remove(target) // a dangling link
		err = errors.Join(os.MkdirAll(filepath.Dir(target), 0o755), os.WriteFile(target, nil, 0o600))
	}
	if err == nil {
		err = unix.Mount(source, target, "", unix.MS_BIND, "")
	}
	if err != nil {
		return fmt.Errorf("mount %s: %w", target, err)
	}
	return nil
}

func makeReadOnly(target string) error {
	var fs unix.Statfs_t
	if err := unix.Statfs(target, &fs); err != nil {
		return err
	}
	// In a user namespace, a remount must repeat these flags.
	if err := unix.Mount("", target, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY|uintptr(fs.Flags)&inert, ""); err != nil {
		return fmt.Errorf("make %s read-only: %w", target, err)
	}
	return nil
}

func mountKernel() error {
	if err := mount("proc", "/proc", inert, ""); err != nil {
		return err
	}
	for _, path := range []string{"/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/bus", "/proc/fs", "/proc/acpi", "/proc/scsi"} {
		if _, err := os.Stat(path); err != nil {
			continue
		}
		if err := errors.Join(bindMount(path, path), makeReadOnly(path)); err != nil {
			return err
		}
	}
	// Where the host hides parts of /sys the kernel refuses, and it stays empty.
	_ = mount("sysfs", "/sys", inert|unix.MS_RDONLY, "")
	// The container's own cgroup is mounted at or below this.
	return mount("tmpfs", cgroupMount, inert, "mode=755,size=4k")
}

// maskKernel hides files about the host that container runtimes hide.
func maskKernel() (err error) {
	for _, path := range []string{"/proc/kcore", "/proc/keys", "/proc/latency_stats", "/proc/sched_debug", "/proc/timer_list"} {
		if _, missing := os.Stat(path); missing == nil {
			err = errors.Join(err, bindMount(os.DevNull, path))
		}
	}
	return err
}

func mountDevices(oldRoot string) error {
	if err := mount("tmpfs", "/dev", unix.MS_NOSUID, "mode=755,size=64m"); err != nil {
		return err
	}
	terminals := "newinstance,ptmxmode=0666,mode=0620"
	if !onlyRootExists() {
		terminals += ",gid=5" // tty
	}
	_ = mount("mqueue", "/dev/mqueue", inert, "") // a kernel may lack it
	err := errors.Join(
		mount("devpts", "/dev/pts", unix.MS_NOSUID|unix.MS_NOEXEC, terminals),
		mount("tmpfs", "/dev/shm", inert, "mode=1777,size=64m"),
	)
	for name, id := range map[string][2]uint32{"null": {1, 3}, "zero": {1, 5}, "full": {1, 7}, "random": {1, 8}, "urandom": {1, 9}, "tty": {5, 0}} {
		path := "/dev/" + name
		if unix.Mknod(path, unix.S_IFCHR, int(unix.Mkdev(id[0], id[1]))) == nil {
			err = errors.Join(err, os.Chmod(path, 0o666))
		} else { // a user namespace cannot make devices
			err = errors.Join(err, bindMount(oldRoot+path, path))
		}
	}
	for name, target := range map[string]string{
		"ptmx": "pts/ptmx", "fd": "/proc/self/fd", "stdin": "/proc/self/fd/0", "stdout": "/proc/self/fd/1", "stderr": "/proc/self/fd/2",
	} {
		err = errors.Join(err, os.Symlink(target, "/dev/"+name))
	}
	return err
}
