package payload

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/pod/podenv"
)

func setLifecycle(out *channel.Container, c *corev1.Container) (err error) {
	failed := func(field string) error { return fmt.Errorf("container %q: %s: %w", c.Name, field, err) }
	if out.Startup, err = probe(c, c.StartupProbe); err != nil {
		return failed("startupProbe")
	}
	if out.Readiness, err = probe(c, c.ReadinessProbe); err != nil {
		return failed("readinessProbe")
	}
	if out.Liveness, err = probe(c, c.LivenessProbe); err != nil {
		return failed("livenessProbe")
	}
	if c.Lifecycle == nil {
		return nil
	}
	if out.PostStart, err = hook(c, c.Lifecycle.PostStart); err != nil {
		return failed("lifecycle.postStart")
	}
	if out.PreStop, err = hook(c, c.Lifecycle.PreStop); err != nil {
		return failed("lifecycle.preStop")
	}
	if signal := c.Lifecycle.StopSignal; signal != nil {
		out.StopSignal = string(*signal)
	}
	return nil
}

func probe(c *corev1.Container, p *corev1.Probe) (*channel.Probe, error) {
	if p == nil {
		return nil, nil
	}
	out := &channel.Probe{
		DelaySeconds:   p.InitialDelaySeconds,
		PeriodSeconds:  cmp.Or(p.PeriodSeconds, 10),
		TimeoutSeconds: cmp.Or(p.TimeoutSeconds, 1),
		Successes:      cmp.Or(p.SuccessThreshold, 1),
		Failures:       cmp.Or(p.FailureThreshold, 3),
		GraceSeconds:   p.TerminationGracePeriodSeconds,
	}
	var err error
	switch {
	case p.Exec != nil:
		out.Exec, err = probeCommand(c, p.Exec.Command)
	case p.GRPC != nil:
		out.GRPC = &channel.GRPCAction{Endpoint: channel.Endpoint{Port: p.GRPC.Port}, Service: ptr.Deref(p.GRPC.Service, "")}
	default:
		out.Action, err = networkAction(c, p.HTTPGet, p.TCPSocket)
	}
	return out, err
}

// probeCommand expands as the kubelet does for probes: each variable stands for its
// value as written, so one that has a valueFrom is empty.
func probeCommand(c *corev1.Container, command []string) ([]string, error) {
	literal := map[string]string{}
	for _, env := range c.Env {
		literal[env.Name] = env.Value
	}
	var words []string
	var all podenv.Expander
	for _, word := range command {
		expanded, err := all.Expand(word, func(name string) (string, bool) {
			value, ok := literal[name]
			return value, ok
		})
		if err != nil {
			return nil, err
		}
		words = append(words, expanded)
	}
	return words, nil
}

// hook leaves a command as written: the kubelet expands nothing there.
func hook(c *corev1.Container, h *corev1.LifecycleHandler) (*channel.Action, error) {
	switch {
	case h == nil:
		return nil, nil
	case h.Exec != nil:
		return &channel.Action{Exec: h.Exec.Command}, nil
	case h.Sleep != nil:
		return &channel.Action{SleepSeconds: ptr.To(h.Sleep.Seconds)}, nil
	}
	action, err := networkAction(c, h.HTTPGet, h.TCPSocket)
	return &action, err
}

func networkAction(c *corev1.Container, get *corev1.HTTPGetAction, socket *corev1.TCPSocketAction) (channel.Action, error) {
	switch {
	case get != nil:
		port, err := portNumber(c, get.Port)
		action := &channel.HTTPAction{
			Endpoint: channel.Endpoint{Host: get.Host, Port: port},
			TLS:      get.Scheme == corev1.URISchemeHTTPS,
			Path:     cmp.Or(get.Path, "/"),
		}
		for _, header := range get.HTTPHeaders {
			action.Headers = append(action.Headers, [2]string{header.Name, header.Value})
		}
		return channel.Action{HTTP: action}, err
	case socket != nil:
		port, err := portNumber(c, socket.Port)
		return channel.Action{TCP: &channel.Endpoint{Host: socket.Host, Port: port}}, err
	}
	return channel.Action{}, errors.New("it has no action that this node knows")
}

func portNumber(c *corev1.Container, port intstr.IntOrString) (int32, error) {
	name := port.String()
	if i := slices.IndexFunc(c.Ports, func(p corev1.ContainerPort) bool { return p.Name == name }); i >= 0 {
		return c.Ports[i].ContainerPort, nil
	}
	number, err := strconv.ParseInt(name, 10, 32)
	switch {
	case err != nil:
		return 0, fmt.Errorf("port %q not found among the container's ports; name one of them, or give a number", name)
	case number < 1 || number > math.MaxUint16:
		return 0, fmt.Errorf("invalid port number: %d", number)
	}
	return int32(number), nil
}
