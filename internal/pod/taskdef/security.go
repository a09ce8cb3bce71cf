package taskdef

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	ecstypes "github.com/aws/aws-sdk-go-v2/service/ecs/types"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

const (
	capabilityAll    = "ALL"
	capabilityPtrace = "SYS_PTRACE"
)

// defaultCapabilities is what a container has unless told otherwise.
var defaultCapabilities = []string{
	"AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD",
	"NET_BIND_SERVICE", "NET_RAW", "SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT",
}

var ipcSysctls = []string{
	"kernel.msgmax", "kernel.msgmnb", "kernel.msgmni", "kernel.sem",
	"kernel.shmall", "kernel.shmmax", "kernel.shmmni", "kernel.shm_rmid_forced",
}

// securityOf returns the container's settings, with the pod's user as the default.
func securityOf(c member) *corev1.SecurityContext {
	s := ptr.Deref(c.SecurityContext, corev1.SecurityContext{})
	if pod := c.pod.Spec.SecurityContext; pod != nil {
		s.RunAsUser = cmp.Or(s.RunAsUser, pod.RunAsUser)
		s.RunAsGroup = cmp.Or(s.RunAsGroup, pod.RunAsGroup)
		s.RunAsNonRoot = cmp.Or(s.RunAsNonRoot, pod.RunAsNonRoot)
	}
	return &s
}

func user(s *corev1.SecurityContext) *string {
	if s.RunAsUser == nil {
		return nil
	}
	id := strconv.FormatInt(*s.RunAsUser, 10)
	if s.RunAsGroup != nil {
		id += ":" + strconv.FormatInt(*s.RunAsGroup, 10)
	}
	return &id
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

// linuxParameters cannot add back a default capability, as in "drop ALL, add
// NET_BIND_SERVICE", so it drops all the others by name. It never drops those in keep.
func linuxParameters(c *corev1.Capabilities, keep ...string) *ecstypes.LinuxParameters {
	if c == nil {
		return nil
	}
	add, drop := capabilityNames(c.Add), capabilityNames(c.Drop)
	dropAll := slices.Contains(drop, capabilityAll)
	var out ecstypes.KernelCapabilities
	for _, name := range defaultCapabilities {
		dropped := slices.Contains(drop, name) || (dropAll && !slices.Contains(add, name))
		if dropped && !slices.Contains(keep, name) {
			out.Drop = append(out.Drop, name)
		}
	}
	if len(out.Drop) == len(defaultCapabilities) {
		out.Drop = []string{capabilityAll}
	}
	if slices.Contains(add, capabilityPtrace) && !slices.Contains(drop, capabilityPtrace) {
		out.Add = []string{capabilityPtrace}
	}
	if len(out.Add)+len(out.Drop) == 0 {
		return nil
	}
	return &ecstypes.LinuxParameters{Capabilities: &out}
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

func systemControls(pod *corev1.Pod) []ecstypes.SystemControl {
	if pod.Spec.SecurityContext == nil {
		return nil
	}
	var controls []ecstypes.SystemControl
	for _, s := range pod.Spec.SecurityContext.Sysctls {
		controls = append(controls, ecstypes.SystemControl{Namespace: new(sysctlName(s.Name)), Value: new(s.Value)})
	}
	return controls
}
