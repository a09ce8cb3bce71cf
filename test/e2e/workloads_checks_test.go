package e2e

import (
	"cmp"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/registry"
)

const (
	rootImage, nonRootImage = "checks:root", "checks:non-root"
	nonRootID, nobody       = 4321, 65534
	// openFolder and openFile are in the image, and only a read-only root keeps a user from writing to them.
	openFolder, openFile = "/open/folder", "/open/file"
	checksDone           = "checks done"
)

// checkFunctions print nothing unless a check fails.
const checkFunctions = `PATH=/bin:/usr/bin; faults=0
is() { "$@" || { echo "want: $*"; faults=1; }; }
isnt() { ! "$@" || { echo "do not want: $*"; faults=1; }; }
writable() { if [ -d "$1" ]; then set -- "$1/.written-by-$(id -u)"; fi; true 2>/dev/null >>"$1"; }
made_up() { grep -qx ` + madeUpText + ` "$1"; }
in_group() { id -G | grep -qw "$1"; }
status_has() { grep -q "^$1:.$2$" /proc/self/status; }
`

func (e *env) addCheckingImages() {
	files := map[string]registry.File{openFolder: {Mode: fs.ModeDir | 0o777}, openFile: {Mode: 0o666}}
	must(e.t, e.Registry.Add(rootImage, registry.Image{Base: "busybox:1.37", Files: files}))
	must(e.t, e.Registry.Add(nonRootImage, registry.Image{Base: rootImage, User: fmt.Sprintf("%[1]d:%[1]d", nonRootID)}))
}

// replacePrograms has each container, and its probes and hooks, check what a kubelet would give it.
func (w workload) replacePrograms() {
	spec := &w.pod.Spec
	spec.ActiveDeadlineSeconds = nil
	// filled has the emptyDirs whose subPaths an init container has made.
	filled := map[string]bool{}
	for i := range spec.InitContainers {
		c := &spec.InitContainers[i]
		checks := w.checks(c, filled)
		if c.RestartPolicy != nil {
			replaceProgram(c, checks, forever)
		} else {
			replaceProgram(c, checks+w.fillSubPaths(c, filled), "")
		}
	}
	for i := range spec.Containers {
		replaceProgram(&spec.Containers[i], w.checks(&spec.Containers[i], filled), forever)
	}
}

func replaceProgram(c *corev1.Container, checks, then string) {
	// The node reads the image only of a container that has no command, so that stays as it is.
	program := []string{"/bin/sh", "-c", checks + "echo " + checksDone + "\n" + then}
	if len(c.Command) > 0 {
		c.Command, c.Args = program, nil
	} else {
		c.Args = program
	}
	action := &corev1.ExecAction{Command: []string{"/bin/sh", "-c", checks + "exit $faults"}}
	if cmp.Or(c.StartupProbe, c.LivenessProbe, c.ReadinessProbe) != nil {
		c.StartupProbe, c.LivenessProbe = nil, nil
		c.ReadinessProbe = &corev1.Probe{ProbeHandler: corev1.ProbeHandler{Exec: action}, TimeoutSeconds: 60}
	}
	if c.Lifecycle != nil {
		c.Lifecycle = &corev1.Lifecycle{PostStart: &corev1.LifecycleHandler{Exec: action}}
	}
}

// script is shell text with one check to a line.
type script struct{ strings.Builder }

func (s *script) want(holds bool, format string, args ...any) {
	fmt.Fprintln(s, map[bool]string{true: "is", false: "isnt"}[holds], fmt.Sprintf(format, args...))
}

// checks also chooses the container's image.
func (w workload) checks(c *corev1.Container, filled map[string]bool) string {
	var s script
	c.Image = w.checkSecurity(&s, c)
	s.want(true, `[ "$(pwd -P)" = %q ]`, cmp.Or(c.WorkingDir, "/"))
	s.want(ptr.Deref(w.pod.Spec.AutomountServiceAccountToken, true), "[ -r /var/run/secrets/kubernetes.io/serviceaccount/token ]")
	for _, m := range c.VolumeMounts {
		w.checkMount(&s, m, filled[m.Name])
	}
	return checkFunctions + s.String()
}

// checkSecurity returns the image whose user the container expects.
func (w workload) checkSecurity(s *script, c *corev1.Container) (image string) {
	shared, own := ptr.Deref(w.pod.Spec.SecurityContext, corev1.PodSecurityContext{}), ptr.Deref(c.SecurityContext, corev1.SecurityContext{})
	var uid, gid int64
	image = rootImage
	if user := cmp.Or(own.RunAsUser, shared.RunAsUser); user != nil {
		// It is the only user but root in the image's /etc/passwd.
		if uid = *user; uid == nobody {
			gid = nobody
		}
	} else if ptr.Deref(cmp.Or(own.RunAsNonRoot, shared.RunAsNonRoot), false) {
		image, uid, gid = nonRootImage, nonRootID, nonRootID
	}
	s.want(true, `[ "$(id -u):$(id -g)" = %d:%d ]`, uid, ptr.Deref(cmp.Or(own.RunAsGroup, shared.RunAsGroup), gid))
	for _, group := range shared.SupplementalGroups {
		s.want(true, "in_group %d", group)
	}
	if shared.FSGroup != nil {
		s.want(true, "in_group %d", *shared.FSGroup)
	}
	if !ptr.Deref(own.AllowPrivilegeEscalation, true) {
		s.want(true, "status_has NoNewPrivs 1")
	}
	capabilities := ptr.Deref(own.Capabilities, corev1.Capabilities{})
	s.want(uid != 0 || slices.Contains(capabilities.Drop, "ALL") && len(capabilities.Add) == 0, "status_has CapEff '0*'")
	for _, name := range []string{openFolder, openFile} {
		s.want(!ptr.Deref(own.ReadOnlyRootFilesystem, false), "writable %s", name)
	}
	return image
}

func (w workload) checkMount(s *script, m corev1.VolumeMount, filled bool) {
	at, v := path.Clean(m.MountPath), w.volume(m.Name)
	holdsObjects := v.EmptyDir == nil && v.PersistentVolumeClaim == nil
	if m.SubPath != "" && (holdsObjects || filled && namesFile(m.SubPath)) {
		s.want(true, "[ -f %q ]", at)
		s.want(true, "made_up %q", at)
	} else {
		s.want(true, "[ -d %q ]", at)
		if m.SubPath != "" && filled {
			s.want(true, "made_up %q", path.Join(at, madeUpText))
		}
		for _, source := range keySources(w.pod, v) {
			for _, item := range source.items {
				s.want(true, "made_up %q", path.Join(at, item.Path))
			}
		}
	}
	s.want(!m.ReadOnly && !holdsObjects, "writable %q", at)
	if !slices.ContainsFunc(w.different, func(notice string) bool { return strings.Contains(notice, "symbolic link") }) {
		s.want(false, "[ -L %q ]", at)
	}
}

// fillSubPaths has the first init container that mounts a whole emptyDir make what others mount of it.
func (w workload) fillSubPaths(c *corev1.Container, filled map[string]bool) (commands string) {
	for _, m := range c.VolumeMounts {
		if w.volume(m.Name).EmptyDir == nil || m.SubPath != "" || m.ReadOnly || filled[m.Name] {
			continue
		}
		filled[m.Name] = true
		for _, subPath := range subPathsOf(w.pod, m.Name) {
			file := path.Join(m.MountPath, subPath)
			if !namesFile(subPath) {
				file = path.Join(file, madeUpText)
			}
			commands += fmt.Sprintf("mkdir -p %q; echo %s >%q\n", path.Dir(file), madeUpText, file)
		}
	}
	return commands
}

// namesFile guesses what the real program makes. An artifact of Argo's is a file with no extension.
func namesFile(subPath string) bool { return path.Ext(subPath) != "" || subPath == "message" }

func (w workload) volume(name string) corev1.Volume {
	return w.pod.Spec.Volumes[slices.IndexFunc(w.pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == name })]
}
