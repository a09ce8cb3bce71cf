package containers

import (
	"fmt"
	"path"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ecs/types"
	"golang.org/x/sys/unix"
)

// tmpfs holds the arguments of mount.
type tmpfs struct {
	Flags uintptr
	Data  string
}

// tmpfsFlags are the options that a program can notice. Those about times and propagation are ignored.
var tmpfsFlags = map[string]struct{ set, clear uintptr }{
	"ro": {set: unix.MS_RDONLY}, "rw": {clear: unix.MS_RDONLY},
	"noexec": {set: unix.MS_NOEXEC}, "exec": {clear: unix.MS_NOEXEC},
	"nosuid": {set: unix.MS_NOSUID}, "suid": {clear: unix.MS_NOSUID},
	"nodev": {set: unix.MS_NODEV}, "dev": {clear: unix.MS_NODEV},
}

// tmpfsMount starts from Docker's defaults: noexec, nosuid and nodev.
func tmpfsMount(d types.Tmpfs) mountPoint {
	t := &tmpfs{Flags: inert, Data: fmt.Sprintf("size=%dm", d.Size)}
	for _, option := range d.MountOptions {
		t.Flags = t.Flags&^tmpfsFlags[option].clear | tmpfsFlags[option].set
		if strings.Contains(option, "=") {
			t.Data += "," + option
		}
	}
	return mountPoint{Target: path.Clean(aws.ToString(d.ContainerPath)), ReadOnly: t.Flags&unix.MS_RDONLY != 0, Tmpfs: t}
}

// mountAt leaves the mount writable. As under runc, its default mode is that of a folder which it covers.
func (t *tmpfs) mountAt(target string) error {
	data := t.Data
	var covered unix.Stat_t
	if unix.Stat(target, &covered) == nil {
		data = fmt.Sprintf("mode=%o,%s", covered.Mode&0o7777, data)
	}
	return mount("tmpfs", target, t.Flags&^unix.MS_RDONLY, data)
}
