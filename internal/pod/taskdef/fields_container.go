package taskdef

import (
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/pod/payload"
	"github.com/fargate-kubelet/fargate-kubelet/internal/pod/podenv"
)

const (
	noProbes       = "ECS does not run Kubernetes probes"
	noHooks        = "ECS has no lifecycle hooks"
	noMessages     = "termination messages are not collected"
	noRestartRules = "a task's containers restart together"
	usePodPolicy   = "use the pod's restartPolicy"
	noSecrets      = "its value would be readable in the task definition and in ECS events"
	fetchSecrets   = "have the program fetch the secret itself"
	noSubPath      = "ECS mounts whole volumes only"
	mountWhole     = "mount the whole volume, or use one emptyDir for each path"
	useAnotherPort = "use another port, or change the node's --launcher-port"
	neededEarly    = "the objects named are read once for the whole pod, and must exist before the task is launched"
)

var containerRules = slices.Concat(
	supported[member](asOnAnyNode, "name", "image", "command", "args", "workingDir", "ports",
		"volumeMounts", "securityContext", "stdin", "tty"),
	supported[member]("sets the task's size; a memory limit binds the container, while CPU and storage are limited for the task as a whole", "resources"),
	[]rule[member]{
		impossible("resources", noDevices, removeOrMove, func(c member) bool { return wantsDevices(c.Resources) }),
		impossible("volumeDevices", noDevices, removeOrMove, func(c member) bool { return len(c.VolumeDevices) > 0 }),
		impossible("restartPolicyRules", noRestartRules, usePodPolicy, func(c member) bool { return len(c.RestartPolicyRules) > 0 }),
		impossible("restartPolicy", "only a sidecar can have a policy other than the pod's", usePodPolicy, func(c member) bool {
			return c.RestartPolicy != nil && (!c.init || !isSidecar(c.Container)) && string(*c.RestartPolicy) != string(c.pod.Spec.RestartPolicy)
		}),

		needsLauncher("restartPolicy", "ECS cannot restart a sidecar as Kubernetes does", "make it an ordinary container",
			func(c member) bool { return c.init && isSidecar(c.Container) }),
		needsLauncher("livenessProbe", noProbes, removeOrMove, func(c member) bool { return c.LivenessProbe != nil }),
		needsLauncher("readinessProbe", noProbes, removeOrMove, func(c member) bool { return c.ReadinessProbe != nil }),
		needsLauncher("startupProbe", noProbes, removeOrMove, func(c member) bool { return c.StartupProbe != nil }),
		needsLauncher("lifecycle.postStart", noHooks, removeOrMove, func(c member) bool { return c.Lifecycle != nil && c.Lifecycle.PostStart != nil }),
		needsLauncher("lifecycle.preStop", noHooks, removeOrMove, func(c member) bool { return c.Lifecycle != nil && c.Lifecycle.PreStop != nil }),
		needsLauncher("lifecycle.stopSignal", "ECS sends the image's stop signal", "set STOPSIGNAL in the image",
			func(c member) bool { return c.Lifecycle != nil && c.Lifecycle.StopSignal != nil }),

		different("imagePullPolicy", "Fargate keeps no images, so it pulls even under the policy Never",
			func(c member) bool { return c.ImagePullPolicy == corev1.PullNever }),
		different("terminationMessagePath", noMessages, func(c member) bool {
			return c.TerminationMessagePath != "" && c.TerminationMessagePath != corev1.TerminationMessagePathDefault
		}).whenPlain(),
		different("terminationMessagePath", "with readOnlyRootFilesystem, a file outside /dev and the writable volumes cannot be written", func(c member) bool {
			file := path.Join("/", c.TerminationMessagePath)
			return c.readOnlyRoot() && c.TerminationMessagePath != "" && !within(file, "/dev") &&
				!slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return !m.ReadOnly && within(file, m.MountPath) })
		}).whenWrapped(),
		impossible("securityContext.runAsGroup", "a group cannot be set for "+unknownUser, setUser,
			func(c member) bool { return securityOf(c).RunAsGroup != nil && c.userUnknown() }).whenWrapped(),
		impossible[member]("volumeMounts", "a linked subPath inside a mount other than a writable emptyDir, or a mount inside a subPathExpr",
			"mount it elsewhere", nil).whenWrapped(),
		works[member]("restartPolicy", "a sidecar restarts inside its task").whenWrapped(),
		works[member]("command", "without it, the node reads the entry point from the image's registry").whenWrapped(),
		different[member]("env", neededEarly, nil),
		different[member]("envFrom", neededEarly, nil),
		different("terminationMessagePolicy", noMessages,
			func(c member) bool {
				return c.TerminationMessagePolicy == corev1.TerminationMessageFallbackToLogsOnError
			}).whenPlain(),
		different("stdinOnce", "nothing can attach to standard input, so it stays open", func(c member) bool { return c.StdinOnce }),
		different("resizePolicy", "a resize takes effect in the pod's next task", func(c member) bool {
			return slices.ContainsFunc(c.ResizePolicy, func(p corev1.ContainerResizePolicy) bool { return p.RestartPolicy == corev1.RestartContainer })
		}),
		different("volumeMounts", "Fargate makes an emptyDir owned by root with mode 0755, so a non-root user cannot write to it "+
			"unless the image declares a VOLUME of its own at that path", func(c member) bool {
			return ptr.Deref(securityOf(c).RunAsUser, 0) != 0 &&
				slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return !m.ReadOnly && c.emptyDirs[m.Name] })
		}).whenPlain(),
	},
)

var portRules = slices.Concat(
	supported[*corev1.ContainerPort]("reachable at the pod's address, as far as the security groups allow", "name", "containerPort", "protocol"),
	[]rule[*corev1.ContainerPort]{
		impossible[*corev1.ContainerPort]("containerPort", "the TCP port on which the launcher's agent listens", useAnotherPort, nil).whenWrapped(),
		impossible("hostPort", "a task has no host to map a port from", "remove it, or make it equal to containerPort",
			func(p *corev1.ContainerPort) bool { return p.HostPort != 0 && p.HostPort != p.ContainerPort }),
		impossible("hostIP", noHost, removeOrMove,
			func(p *corev1.ContainerPort) bool { return p.HostIP != "" && p.HostIP != "0.0.0.0" && p.HostIP != "::" }),
		impossible("protocol", "ECS offers TCP and UDP only", useAnotherNode,
			func(p *corev1.ContainerPort) bool { return p.Protocol == corev1.ProtocolSCTP }),
	},
)

var envRules = slices.Concat(
	supported[*corev1.EnvVar](asOnAnyNode, "name", "value", "valueFrom.configMapKeyRef", "valueFrom.fieldRef"),
	supported[*corev1.EnvVar]("a limit that is not set reads as the task's size", "valueFrom.resourceFieldRef"),
	[]rule[*corev1.EnvVar]{
		needsLauncher("valueFrom.secretKeyRef", noSecrets, fetchSecrets,
			func(e *corev1.EnvVar) bool { return e.ValueFrom != nil && e.ValueFrom.SecretKeyRef != nil }),
		needsLauncher("valueFrom.fieldRef", "a task's address is not known until after its launch", "read it from the ECS task metadata endpoint",
			func(e *corev1.EnvVar) bool {
				return e.ValueFrom != nil && e.ValueFrom.FieldRef != nil && podenv.IsAddress(e.ValueFrom.FieldRef.FieldPath)
			}),
		works[*corev1.EnvVar]("valueFrom.fieldRef", "status.hostIP is the task's own address").whenWrapped(),
		impossible("valueFrom.fileKeyRef", "the environment is fixed before any container runs", "read the file in the container's command",
			func(e *corev1.EnvVar) bool { return e.ValueFrom != nil && e.ValueFrom.FileKeyRef != nil }),
	},
)

var envFromRules = append(
	supported[*corev1.EnvFromSource](asOnAnyNode, "prefix", "configMapRef"),
	needsLauncher("secretRef", noSecrets, fetchSecrets, func(e *corev1.EnvFromSource) bool { return e.SecretRef != nil }),
)

// mount is a volume mount in its container.
type mount struct {
	*corev1.VolumeMount
	in member
	// linked says that a link stands in for it, and besideWritableLink that a writable one leads into its volume.
	linked, besideWritableLink bool
}

func mountsOf(c member, layout payload.Layout) []mount {
	mounts := make([]mount, len(c.VolumeMounts))
	writable := map[string]bool{}
	for i, m := range c.VolumeMounts {
		mounts[i] = mount{VolumeMount: &c.VolumeMounts[i], in: c, linked: layout.NeedsLink(m)}
		if mounts[i].linked && !m.ReadOnly && layout.Writable(m.Name) {
			writable[m.Name] = true
		}
	}
	for i, m := range mounts {
		mounts[i].besideWritableLink = writable[m.Name]
	}
	return mounts
}

var mountRules = slices.Concat(
	supported[mount](asOnAnyNode, "name", "mountPath", "readOnly", "recursiveReadOnly"),
	subPathRules("subPath", func(m mount) bool { return m.SubPath != "" }),
	subPathRules("subPathExpr", func(m mount) bool { return m.SubPathExpr != "" }),
	[]rule[mount]{
		works[mount]("subPath", "an emptyDir that is only mounted by separate, literal subPaths needs no link").whenWrapped(),
		different("readOnly", "a linked subPath is writable if the container has a writable one in the same volume", func(m mount) bool {
			return m.ReadOnly && m.linked && m.besideWritableLink
		}).whenWrapped(),
		impossible("mountPath", "the launcher uses "+channel.Dir+" and "+channel.VolumesDir, "mount it elsewhere",
			func(m mount) bool {
				at := path.Join("/", m.MountPath)
				return within(at, channel.Dir) || within(at, channel.VolumesDir)
			}).whenWrapped(),
		impossible("mountPropagation", noHost, removeOrMove, func(m mount) bool {
			return ptr.Deref(m.MountPropagation, corev1.MountPropagationNone) != corev1.MountPropagationNone
		}),
		impossible("bindMountOptions", "ECS has no mount options", removeOrMove, func(m mount) bool { return len(m.BindMountOptions) > 0 }),
	},
)

func subPathRules(field string, isSet func(mount) bool) []rule[mount] {
	return []rule[mount]{
		needsLauncher(field, noSubPath, mountWhole, isSet),
		different(field, "the mount path is a symbolic link into the whole volume, which the container can also reach under "+channel.VolumesDir+
			", and a file may get live updates", func(m mount) bool { return isSet(m) && m.linked && !m.in.readOnlyRoot() }).whenWrapped(),
		impossible(field, "the symbolic link that stands in for it cannot be made with readOnlyRootFilesystem", "mount the whole volume, or turn readOnlyRootFilesystem off",
			func(m mount) bool { return isSet(m) && m.linked && m.in.readOnlyRoot() }).whenWrapped(),
	}
}

// within reports whether a clean, absolute name is dir or lies below it.
func within(name, dir string) bool {
	rest, found := strings.CutPrefix(name, path.Join("/", dir))
	return found && (rest == "" || rest[0] == '/')
}

// isSidecar is meaningful for init containers only.
func isSidecar(c *corev1.Container) bool {
	return c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways
}
