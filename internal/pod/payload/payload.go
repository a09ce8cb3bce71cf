// Package payload turns a pod into what the launcher needs to run it: the task's
// volumes and mounts, each container's process, and the files of each volume.
// It follows the kubelet's rules and does no I/O: the caller supplies the objects.
package payload

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/pod/podenv"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// The kubelet's limits on termination messages, in bytes.
const (
	maxContainerMessage = 4 << 10
	maxPodMessages      = 12 << 10
)

// Sources is what a pod draws on.
type Sources struct {
	// Its ConfigMaps and Secrets hold those of References that exist, and its Addresses have the primary one first.
	podenv.Sources
	// Images has, by image name, the configuration for each container without a command.
	Images map[string]task.Image
	Tokens map[Token]string
	// Finished names app containers that the task does not have.
	Finished []string
}

// image is nil for a container with a command, even if another container had the same image read.
func (s Sources) image(c *corev1.Container) *task.Image {
	if image, ok := s.Images[c.Image]; ok && len(c.Command) == 0 {
		return &image
	}
	return nil
}

// Pod resolves all that the launcher needs but the volumes' contents. Errors are fit
// for the pod's status, in the kubelet's words where it has them, and never hold a value.
func Pod(pod *corev1.Pod, s Sources) (*channel.Pod, error) {
	if len(s.Addresses) == 0 {
		return nil, errors.New("the task has no address yet")
	}
	plan := &channel.Pod{
		RunOnce:      pod.Spec.RestartPolicy == corev1.RestartPolicyNever || pod.Spec.RestartPolicy == corev1.RestartPolicyOnFailure,
		GraceSeconds: ptr.Deref(pod.Spec.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds),
		Address:      s.Addresses[0],
	}
	for _, alias := range pod.Spec.HostAliases {
		if len(alias.Hostnames) > 0 {
			plan.Hosts = append(plan.Hosts, alias.IP+"\t"+strings.Join(alias.Hostnames, "\t"))
		}
	}
	all, layout := containers(pod), LayoutOf(pod)
	for i, c := range all {
		if slices.Contains(s.Finished, c.Name) {
			continue
		}
		resolved, err := container(pod, layout, c, s)
		if err != nil {
			return nil, err
		}
		switch {
		case i >= len(pod.Spec.InitContainers):
			resolved.Role = channel.RoleApp
		case ptr.Deref(c.RestartPolicy, "") == corev1.ContainerRestartPolicyAlways:
			resolved.Role = channel.RoleSidecar
		default:
			resolved.Role = channel.RoleInit
		}
		resolved.MessageLimit = min(maxContainerMessage, maxPodMessages/len(all))
		plan.Containers = append(plan.Containers, resolved)
	}
	return plan, nil
}

// containers are in start order.
func containers(pod *corev1.Pod) []*corev1.Container {
	var all []*corev1.Container
	for _, list := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range list {
			all = append(all, &list[i])
		}
	}
	return all
}

func container(pod *corev1.Pod, layout Layout, c *corev1.Container, s Sources) (channel.Container, error) {
	out := channel.Container{
		Name:            c.Name,
		Env:             map[string]string{},
		MessagePath:     c.TerminationMessagePath,
		MessageFromLogs: c.TerminationMessagePolicy == corev1.TerminationMessageFallbackToLogsOnError,
	}
	process, err := podenv.Resolve(pod, c, s.Sources)
	if err != nil {
		return out, err
	}
	var unfit []string
	for name, value := range process.Env {
		out.Env[name] = value.Text
		if strings.ContainsRune(value.Text, 0) {
			unfit = append(unfit, name)
		}
	}
	if len(unfit) > 0 {
		return out, fmt.Errorf("env %.256q holds a NUL byte, which no process can be given; mount binary data as a file", slices.Min(unfit))
	}
	image := s.image(c)
	if out.Argv, err = argv(c, process, image); err != nil {
		return out, err
	}
	if out.Symlinks, err = layout.links(c, process); err != nil {
		return out, err
	}
	if err := setUser(&out, pod, c, image); err != nil {
		return out, err
	}
	if image != nil {
		out.StopSignal = image.StopSignal
	}
	return out, setLifecycle(&out, c)
}

func argv(c *corev1.Container, process podenv.Process, image *task.Image) ([]string, error) {
	var words []string
	if len(c.Command) == 0 {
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
