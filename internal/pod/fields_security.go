package pod

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

const (
	ignoredOnLinux = "has no effect on Linux, as on any node"
	noSELinux      = "SELinux labels are not applied"
	noProfiles     = "a task cannot load a Localhost profile"
	useDefault     = "use type RuntimeDefault"
	stillConfined  = "Fargate's own confinement applies even when the type is Unconfined"
	setUser        = "set runAsUser to the image's numeric user"
	unknownUser    = "a container that has a command and no runAsUser"
)

var podSecurityRules = slices.Concat(
	supported[*corev1.PodSecurityContext]("the default for the pod's containers", "runAsUser", "runAsGroup", "runAsNonRoot"),
	supported[*corev1.PodSecurityContext]("has no effect on an emptyDir, as on any node", "fsGroupChangePolicy", "seLinuxChangePolicy"),
	supported[*corev1.PodSecurityContext](ignoredOnLinux, "windowsOptions"),
	[]rule[*corev1.PodSecurityContext]{
		works[*corev1.PodSecurityContext]("sysctls", "unless the pod sets them, net.ipv4.ip_unprivileged_port_start and "+
			"net.ipv4.ping_group_range let any user bind any port and ping, as under containerd 2, except on platform version 1.3.0"),
		impossible("sysctls", "Fargate allows only net.*, fs.mqueue.* and the kernel's IPC settings", "remove the others",
			func(s *corev1.PodSecurityContext) bool {
				return slices.ContainsFunc(s.Sysctls, func(c corev1.Sysctl) bool { return !sysctlAllowed(c.Name) })
			}),
		different("fsGroup", "the group neither owns the volumes nor is added to the processes",
			func(s *corev1.PodSecurityContext) bool { return s.FSGroup != nil }).whenPlain(),
		different("supplementalGroups", "the groups are not added to the processes",
			func(s *corev1.PodSecurityContext) bool { return len(s.SupplementalGroups) > 0 }).whenPlain(),
		different("supplementalGroupsPolicy", "groups from the image's /etc/group may apply even under Strict",
			hasStrictGroups).whenPlain(),
		different("seLinuxOptions", noSELinux, func(s *corev1.PodSecurityContext) bool { return hasLabel(s.SELinuxOptions) }),
	},
	profileRules("seccompProfile", func(s *corev1.PodSecurityContext) string { return seccompType(s.SeccompProfile) }),
	profileRules("appArmorProfile", func(s *corev1.PodSecurityContext) string { return appArmorType(s.AppArmorProfile) }),
)

// containerSecurityRules look at Container.Security, which includes the pod's defaults.
var containerSecurityRules = slices.Concat(
	supported[*corev1.SecurityContext](asOnAnyNode, "runAsUser", "readOnlyRootFilesystem", "capabilities.drop"),
	supported[*corev1.SecurityContext](ignoredOnLinux, "windowsOptions"),
	[]rule[*corev1.SecurityContext]{
		impossible("privileged", noHost, removeOrMove, func(s *corev1.SecurityContext) bool { return ptr.Deref(s.Privileged, false) }),
		impossible("procMount", "/proc cannot be unmasked", removeOrMove,
			func(s *corev1.SecurityContext) bool { return ptr.Deref(s.ProcMount, "") == corev1.UnmaskedProcMount }),
		impossible("capabilities.add", "only SYS_PTRACE can be added to a container's default set", "remove the others, or "+useAnotherNode,
			func(s *corev1.SecurityContext) bool { return s.Capabilities != nil && !canAdd(s.Capabilities.Add) }),
		different[*corev1.SecurityContext]("runAsNonRoot", "for "+unknownUser+", the launcher checks the image's user, "+
			"so a name passes if it is not root's, and a container that would be root waits in a task that is billed", nil).whenWrapped(),
		needsLauncher("runAsNonRoot", "without runAsUser, ECS cannot check that the image's user is not root", setUser,
			func(s *corev1.SecurityContext) bool { return ptr.Deref(s.RunAsNonRoot, false) && s.RunAsUser == nil }),
		needsLauncher("runAsGroup", "ECS takes a group only together with a user", setUser,
			func(s *corev1.SecurityContext) bool { return s.RunAsGroup != nil && s.RunAsUser == nil }),
		different("allowPrivilegeEscalation", "ECS cannot set no_new_privs, so setuid programs in the image still work",
			func(s *corev1.SecurityContext) bool { return !ptr.Deref(s.AllowPrivilegeEscalation, true) }).whenPlain(),
		different[*corev1.SecurityContext]("runAsUser", "for a user other than root, the container starts as root with SETUID and SETGID, "+
			"and the launcher becomes the user for good before any of the pod's code runs", nil).whenWrapped(),
		different("seLinuxOptions", noSELinux, func(s *corev1.SecurityContext) bool { return hasLabel(s.SELinuxOptions) }),
	},
	profileRules("seccompProfile", func(s *corev1.SecurityContext) string { return seccompType(s.SeccompProfile) }),
	profileRules("appArmorProfile", func(s *corev1.SecurityContext) string { return appArmorType(s.AppArmorProfile) }),
)

// profileRules serves seccomp and AppArmor, whose types have the same names.
func profileRules[T any](path string, typeOf func(T) string) []rule[T] {
	return []rule[T]{
		impossible(path, noProfiles, useDefault, func(s T) bool { return typeOf(s) == string(corev1.SeccompProfileTypeLocalhost) }),
		different(path, stillConfined, func(s T) bool { return typeOf(s) == string(corev1.SeccompProfileTypeUnconfined) }),
	}
}

func seccompType(p *corev1.SeccompProfile) string {
	return string(ptr.Deref(p, corev1.SeccompProfile{}).Type)
}

func appArmorType(p *corev1.AppArmorProfile) string {
	return string(ptr.Deref(p, corev1.AppArmorProfile{}).Type)
}

func hasStrictGroups(s *corev1.PodSecurityContext) bool {
	return ptr.Deref(s.SupplementalGroupsPolicy, "") == corev1.SupplementalGroupsPolicyStrict
}

func hasLabel(o *corev1.SELinuxOptions) bool { return o != nil && *o != corev1.SELinuxOptions{} }
