package pod

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

const (
	capabilityAll    = "ALL"
	capabilityPtrace = "SYS_PTRACE"
)

// defaultCapabilities is what a container has unless its spec says otherwise.
var defaultCapabilities = []string{
	"AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD",
	"NET_BIND_SERVICE", "NET_RAW", "SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT",
}

var ipcSysctls = []string{
	"kernel.msgmax", "kernel.msgmnb", "kernel.msgmni", "kernel.sem",
	"kernel.shmall", "kernel.shmmax", "kernel.shmmni", "kernel.shm_rmid_forced",
}

// defaultSysctls are those that containerd 2 gives a pod, and Fargate does not: any user may bind any port, and ping.
var defaultSysctls = []corev1.Sysctl{
	{Name: "net.ipv4.ip_unprivileged_port_start", Value: "0"},
	{Name: "net.ipv4.ping_group_range", Value: "0 2147483647"},
}

// Security holds the settings of the pod's security context that a container cannot override.
type Security struct {
	FSGroup *int64
	// Groups are the supplemental groups and the FSGroup, sorted.
	Groups []int64
	// StrictGroups leaves out the groups of the image's /etc/group.
	StrictGroups bool
	// Sysctls are the pod's own, spelt with dots, and the defaults that those do not replace.
	Sysctls []corev1.Sysctl
}

func readSecurity(spec *corev1.PodSecurityContext) Security {
	spec = cmp.Or(spec, &corev1.PodSecurityContext{})
	groups := slices.Clone(spec.SupplementalGroups)
	if spec.FSGroup != nil {
		groups = append(groups, *spec.FSGroup)
	}
	s := Security{FSGroup: spec.FSGroup, Groups: unique(groups), StrictGroups: hasStrictGroups(spec)}
	for _, sysctl := range spec.Sysctls {
		s.Sysctls = append(s.Sysctls, corev1.Sysctl{Name: sysctlName(sysctl.Name), Value: sysctl.Value})
	}
	return s
}

func (s *Security) addDefaultSysctls() {
	for _, standard := range defaultSysctls {
		if !slices.ContainsFunc(s.Sysctls, func(own corev1.Sysctl) bool { return own.Name == standard.Name }) {
			s.Sysctls = append(s.Sysctls, standard)
		}
	}
}

func effectiveSecurity(shared *corev1.PodSecurityContext, own *corev1.SecurityContext) *corev1.SecurityContext {
	s := ptr.Deref(own, corev1.SecurityContext{})
	if shared != nil {
		s.RunAsUser = cmp.Or(s.RunAsUser, shared.RunAsUser)
		s.RunAsGroup = cmp.Or(s.RunAsGroup, shared.RunAsGroup)
		s.RunAsNonRoot = cmp.Or(s.RunAsNonRoot, shared.RunAsNonRoot)
	}
	return &s
}

// ReadOnlyRoot reports whether the container's root file system is read-only.
func (c Container) ReadOnlyRoot() bool { return ptr.Deref(c.Security.ReadOnlyRootFilesystem, false) }

// NeedsImage reports whether the node must read the image's configuration to start the container wrapped.
func (c Container) NeedsImage() bool { return len(c.Command) == 0 }

// ImageIn returns the container's image among those that were read. It is nil
// for a container that does not need it, even if another container had the same image read.
func (c Container) ImageIn(images map[string]task.Image) *task.Image {
	if image, read := images[c.Image]; read && c.NeedsImage() {
		return &image
	}
	return nil
}

// userUnknown reports whether the image's USER decides, and the node has no cause to read the image.
func (c Container) userUnknown() bool { return c.Security.RunAsUser == nil && !c.NeedsImage() }

// Identity is who a container runs as. An empty User is not known until the container starts.
type Identity struct{ User, Group string }

// Identity takes the user from the spec, or else from the container's image among those that were read.
func (c Container) Identity(images map[string]task.Image) Identity {
	var id Identity
	if c.Security.RunAsUser != nil {
		id.User = strconv.FormatInt(*c.Security.RunAsUser, 10)
	} else if image := c.ImageIn(images); image != nil {
		user, group, _ := strings.Cut(image.User, ":")
		id = Identity{cmp.Or(user, "0"), group}
	}
	if c.Security.RunAsGroup != nil {
		id.Group = strconv.FormatInt(*c.Security.RunAsGroup, 10)
	}
	return id
}

// String gives USER or USER:GROUP.
func (id Identity) String() string { return strings.TrimSuffix(id.User+":"+id.Group, ":") }

// IsRoot reports whether the user is known to be root.
func (id Identity) IsRoot() bool {
	uid, err := strconv.ParseInt(id.User, 10, 64)
	return id.User == "root" || (err == nil && uid == 0)
}

// DropsRoot reports whether a wrapped container starts as root, for the launcher to set it up and then become this user.
func (id Identity) DropsRoot() bool { return id.User != "" && !id.IsRoot() }

// CheckNonRoot says, in the kubelet's words, why runAsNonRoot forbids an identity. One that is not known yet passes.
func (c Container) CheckNonRoot(p *corev1.Pod, id Identity) error {
	if !ptr.Deref(c.Security.RunAsNonRoot, false) || id.User == "" {
		return nil
	}
	where := fmt.Sprintf("(pod: %q, container: %s)", Describe(p), c.Name)
	switch _, err := strconv.ParseInt(id.User, 10, 64); {
	case err != nil:
		return fmt.Errorf("container has runAsNonRoot and image has non-numeric user (%s), cannot verify user is non-root %s", id.User, where)
	case id.IsRoot() && c.Security.RunAsUser != nil:
		return fmt.Errorf("container's runAsUser breaks non-root policy %s", where)
	case id.IsRoot():
		return fmt.Errorf("container has runAsNonRoot and image will run as root %s", where)
	}
	return nil
}

func capabilityNames(capabilities []corev1.Capability) []string {
	names := make([]string, len(capabilities))
	for i, c := range capabilities {
		names[i] = strings.TrimPrefix(strings.ToUpper(string(c)), "CAP_")
	}
	return names
}

func canAdd(capabilities []corev1.Capability) bool {
	return !slices.ContainsFunc(capabilityNames(capabilities), func(name string) bool {
		return name != capabilityPtrace && !slices.Contains(defaultCapabilities, name)
	})
}

// Capabilities returns the changes to the default set, which never drop those in keep. ECS cannot add
// back a default capability, so "drop ALL, add NET_BIND_SERVICE" drops all the others by name.
func (c Container) Capabilities(keep ...string) (add, drop []string) {
	asked := ptr.Deref(c.Security.Capabilities, corev1.Capabilities{})
	added, dropped := capabilityNames(asked.Add), capabilityNames(asked.Drop)
	dropAll := slices.Contains(dropped, capabilityAll)
	for _, name := range defaultCapabilities {
		goes := slices.Contains(dropped, name) || (dropAll && !slices.Contains(added, name))
		if goes && !slices.Contains(keep, name) {
			drop = append(drop, name)
		}
	}
	if len(drop) == len(defaultCapabilities) {
		drop = []string{capabilityAll}
	}
	if slices.Contains(added, capabilityPtrace) && !slices.Contains(dropped, capabilityPtrace) {
		add = []string{capabilityPtrace}
	}
	return add, drop
}

var swapSeparators = strings.NewReplacer("/", ".", ".", "/")

// sysctlName turns the spelling with slashes into the one with dots.
func sysctlName(name string) string {
	if i := strings.IndexAny(name, "./"); i < 0 || name[i] == '.' {
		return name
	}
	return swapSeparators.Replace(name)
}

func sysctlAllowed(name string) bool {
	name = sysctlName(name)
	return strings.HasPrefix(name, "net.") || strings.HasPrefix(name, "fs.mqueue.") || slices.Contains(ipcSysctls, name)
}
