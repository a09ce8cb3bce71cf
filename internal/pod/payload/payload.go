// Package payload turns a pod's Model into what the launcher is sent: each container's process,
// and the files of each volume. It follows the kubelet's rules and does no I/O: the caller passes the objects.
package payload

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
	"github.com/fargate-kubelet/fargate-kubelet/internal/pod/podenv"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// Sources is what a pod draws on.
type Sources struct {
	podenv.Sources
	// Images has, by image name, the configuration for each container without a command.
	Images map[string]task.Image
	Tokens map[podmodel.Token]string
	// Finished names app containers that the task does not have.
	Finished []string
}

var roles = map[podmodel.Role]channel.Role{podmodel.Init: channel.RoleInit, podmodel.Sidecar: channel.RoleSidecar, podmodel.App: channel.RoleApp}

// Pod resolves all that the launcher needs but the volumes' contents. Errors are fit
// for the pod's status, in the kubelet's words where it has them, and never hold a value.
func Pod(m *podmodel.Model, s Sources) (*channel.Pod, error) {
	if len(s.Addresses) == 0 {
		return nil, errors.New("the task has no address yet")
	}
	containers := m.Unfinished(s.Finished)
	out := &channel.Pod{
		Description:      podmodel.Describe(s.Pod),
		RunsToCompletion: m.RunsToCompletion(),
		GraceSeconds:     m.GraceSeconds,
		Address:          s.Addresses[0],
		Network:          network(m, s),
		Redact:           true,
		Secrets:          environmentSecrets(containers, s.Secrets),
	}
	for _, alias := range m.HostAliases {
		if len(alias.Hostnames) > 0 {
			out.Hosts = append(out.Hosts, alias.IP+"\t"+strings.Join(alias.Hostnames, "\t"))
		}
	}
	for _, c := range containers {
		resolved, err := container(m, c, s)
		if err != nil {
			return nil, err
		}
		out.Containers = append(out.Containers, resolved)
	}
	if size := out.WireSize(); size > channel.MaxToAgent {
		return nil, fmt.Errorf("the containers' environments and arguments come to %d MiB once encoded, and a task can be sent %d MiB; move large values into files",
			size>>20, channel.MaxToAgent>>20)
	}
	return out, nil
}

// environmentSecrets returns the values for the launcher to redact. It leaves out a Secret's other keys, which the task is not to be given.
func environmentSecrets(containers []podmodel.Container, secrets map[string]*corev1.Secret) (values [][]byte) {
	used := map[podmodel.EnvReference]bool{}
	for _, c := range containers {
		for _, ref := range c.EnvReferences() {
			used[ref] = true
		}
	}
	for name, secret := range secrets {
		for key, value := range secret.Data {
			if used[podmodel.EnvReference{Secret: true, Name: name}] || used[podmodel.EnvReference{Secret: true, Name: name, Key: key}] {
				values = append(values, value)
			}
		}
	}
	return values
}

func container(m *podmodel.Model, c podmodel.Container, s Sources) (channel.Container, error) {
	out := channel.Container{
		Name:            c.Name,
		Role:            roles[c.Role],
		Renewable:       len(c.EnvReferences()) > 0 || slices.ContainsFunc(c.Env, readsEditableField),
		Stdin:           c.Stdin,
		StdinOnce:       c.StdinOnce,
		TTY:             c.TTY,
		MessagePath:     c.TerminationMessagePath,
		MessageLimit:    min(channel.MaxTerminationMessage, channel.MaxTerminationMessages/len(m.Containers)),
		MessageFromLogs: c.TerminationMessagePolicy == corev1.TerminationMessageFallbackToLogsOnError,
	}
	if m.RestartsInPlace {
		out.Restart, out.MayReplaceTask = &c.Restart, mayReplaceTask(m, c)
	}
	process, err := podenv.Resolve(m, c, s.Sources)
	if err != nil {
		return out, err
	}
	if out.Env, err = environment(process); err != nil {
		return out, err
	}
	image := c.ImageIn(s.Images)
	if out.Argv, err = argv(c, process, image); err != nil {
		return out, err
	}
	if err := setFilesystem(&out, m, c, process); err != nil {
		return out, err
	}
	if err := setUser(&out, m, c, s); err != nil {
		return out, err
	}
	if image != nil {
		out.StopSignal = image.StopSignal
	}
	return out, setLifecycle(&out, c.Container)
}

// mayReplaceTask reports whether the container can have spoilt its root, and a new task would lose none of the pod's work.
func mayReplaceTask(m *podmodel.Model, c podmodel.Container) bool {
	return c.Role == podmodel.App && !c.ReadOnlyRoot() && m.RestartPolicy == corev1.RestartPolicyAlways && !m.RunsToCompletion() && !m.RunsOnce()
}

func readsEditableField(env corev1.EnvVar) bool {
	// Only one label or annotation can be named, and it is in brackets.
	return env.ValueFrom != nil && env.ValueFrom.FieldRef != nil && strings.HasSuffix(env.ValueFrom.FieldRef.FieldPath, "]")
}

func environment(process podenv.Process) (map[string]string, error) {
	env := make(map[string]string, len(process.Env))
	var unfit []string
	for name, value := range process.Env {
		env[name] = value.Text
		if strings.ContainsRune(value.Text, 0) {
			unfit = append(unfit, name)
		}
	}
	if len(unfit) > 0 {
		return nil, fmt.Errorf("env %.256q holds a NUL byte, which no process can be given; mount binary data as a file", slices.Min(unfit))
	}
	return env, nil
}

func argv(c podmodel.Container, process podenv.Process, image *task.Image) ([]string, error) {
	var words []string
	if c.NeedsImage() {
		if image == nil {
			return nil, fmt.Errorf("container %q has no command, and the configuration of image %q has not been read", c.Name, c.Image)
		}
		// Docker clears an inherited entrypoint by setting it to one empty word.
		if !slices.Equal(image.Entrypoint, []string{""}) {
			words = append(words, image.Entrypoint...)
		}
		if len(c.Args) == 0 {
			words = append(words, image.Cmd...)
		}
	}
	for _, value := range slices.Concat(process.Command, process.Args) {
		words = append(words, value.Text)
	}
	if len(words) == 0 {
		return nil, fmt.Errorf("no command specified: container %q has no command or args, and image %q has no ENTRYPOINT or CMD", c.Name, c.Image)
	}
	return words, nil
}

func setUser(out *channel.Container, m *podmodel.Model, c podmodel.Container, s Sources) error {
	id := c.Identity(s.Images)
	if id.DropsRoot() {
		out.User = id.String()
	}
	out.Groups, out.StrictGroups = m.Security.Groups, m.Security.StrictGroups
	out.NoNewPrivileges = !ptr.Deref(c.Security.AllowPrivilegeEscalation, true)
	out.NonRoot = ptr.Deref(c.Security.RunAsNonRoot, false)
	return c.CheckNonRoot(s.Pod, id)
}
