package reach

import (
	"cmp"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

// outcome is what a look-up gives for a Service that has a port which the pod owns, so that the agent cannot forward it. Later ones are worse.
type outcome int

const (
	forwarded outcome = iota
	direct
	directIfSame
	borrowed
	unreachable
)

const getsEndpoints = "the name gives the endpoints' own addresses, so the pod must look it up again when they change, and has no session affinity"

var consequences = [...]string{
	direct:       getsEndpoints,
	directIfSame: "the look-up fails unless the named targetPort has the same number; if it has, " + getsEndpoints,
	borrowed:     "only its image exposes that port, so the launcher takes it for the Service, unless the pod listens on it by then and the look-up fails; make port and targetPort equal",
	unreachable:  "the look-up fails, since the targetPort differs; make port and targetPort equal, or move the pod to another port",
}

// clashes has one sentence for each outcome.
func (s *Survey) clashes(services []*corev1.Service, lead string) (notices []string) {
	var names [len(consequences)][]string
	for _, service := range services {
		if result, ports := s.clash(service); result != forwarded {
			names[result] = append(names[result], fmt.Sprintf("%s (%s)", s.nameOf(service), ports))
		}
	}
	for result := unreachable; result > forwarded; result-- {
		if len(names[result]) > 0 {
			notices = append(notices, fmt.Sprintf("%s Service %s on a port that the pod has itself: %s.", lead, list(names[result]), consequences[result]))
		}
	}
	return notices
}

// clash returns the worst outcome of the Service's ports, and names the port.
func (s *Survey) clash(service *corev1.Service) (worst outcome, ports string) {
	if !hasClusterIP(service) {
		return forwarded, ""
	}
	var remapped []string
	mayBorrow := true
	for _, p := range service.Spec.Ports {
		if isSCTP(p) {
			continue
		}
		result := unreachable
		switch s.target(service, p) {
		case p.Port:
			result = direct
		case 0:
			result = directIfSame
		}
		port := portOf(p.Port, p.Protocol)
		mayBorrow = mayBorrow && s.owned[port] == s.onlyExposed[port]
		switch owned := s.owned[port]; {
		case owned && result > worst:
			worst, ports = result, fmt.Sprint("port ", p.Port)
		case !owned && result == unreachable:
			remapped = append(remapped, fmt.Sprint(p.Port))
		}
	}
	if worst == unreachable && mayBorrow {
		return borrowed, ports
	}
	if worst != unreachable && len(remapped) > 0 {
		ports += ", which puts its port " + list(remapped) + " out of reach"
	}
	return worst, ports
}

// target returns the number of a port's targetPort, or 0 for a name that only the Service's own pods can tell.
func (s *Survey) target(service *corev1.Service, p corev1.ServicePort) int32 {
	switch {
	case p.TargetPort.StrVal == "":
		return cmp.Or(p.TargetPort.IntVal, p.Port)
	case Selects(service, s.sources.Pod):
		return NamedPort(s.sources.Pod, p.TargetPort.StrVal)
	}
	return 0
}

// NamedPort returns the number of the pod's port of that name, or 0.
func NamedPort(pod *corev1.Pod, name string) int32 {
	for _, containers := range [][]corev1.Container{pod.Spec.Containers, pod.Spec.InitContainers} {
		for i := range containers {
			for _, port := range containers[i].Ports {
				if port.Name == name {
					return port.ContainerPort
				}
			}
		}
	}
	return 0
}

// targetedBy returns the pod's ports to which the Service sends, but for the named ones, which the pod declares.
func (s *Survey) targetedBy(service *corev1.Service) (ports []channel.Port) {
	if !Selects(service, s.sources.Pod) {
		return nil
	}
	for _, p := range service.Spec.Ports {
		if p.TargetPort.StrVal == "" && !isSCTP(p) {
			ports = append(ports, portOf(s.target(service, p), p.Protocol))
		}
	}
	return ports
}

// Selects reports whether the pod is one of the Service's.
func Selects(service *corev1.Service, pod *corev1.Pod) bool {
	if service.Namespace != pod.Namespace || len(service.Spec.Selector) == 0 {
		return false
	}
	for key, wanted := range service.Spec.Selector {
		if value, found := pod.Labels[key]; !found || value != wanted {
			return false
		}
	}
	return true
}

func portOf(number int32, protocol corev1.Protocol) channel.Port {
	return channel.Port{Number: uint16(number), UDP: protocol == corev1.ProtocolUDP}
}

func hasClusterIP(service *corev1.Service) bool {
	return service.Spec.ClusterIP != corev1.ClusterIPNone && service.Spec.Type != corev1.ServiceTypeExternalName
}

func isSCTP(p corev1.ServicePort) bool { return p.Protocol == corev1.ProtocolSCTP }
