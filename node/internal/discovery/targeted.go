package discovery

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

type label struct{ key, value string }

// selectors files each of a namespace's Services under one label of its selector, so that a pod need not be tried against all.
type selectors map[label][]*corev1.Service

func selectorsOf(services []*corev1.Service) selectors {
	filed := selectors{}
	for _, s := range services {
		if len(s.Spec.Selector) == 0 || s.Spec.Type == corev1.ServiceTypeExternalName {
			continue
		}
		var rarest label
		for key, value := range s.Spec.Selector {
			if l := (label{key, value}); rarest.key == "" || len(filed[l]) < len(filed[rarest]) {
				rarest = l
			}
		}
		filed[rarest] = append(filed[rarest], s)
	}
	return filed
}

// targetedPorts returns, in order, the pod's ports to which a Service sends. It is never nil.
func (filed selectors) targetedPorts(pod *corev1.Pod) []channel.Port {
	found := map[channel.Port]bool{}
	for key, value := range pod.Labels {
		for _, s := range filed[label{key, value}] {
			if !labels.ValidatedSetSelector(s.Spec.Selector).Matches(labels.Set(pod.Labels)) {
				continue
			}
			for _, p := range s.Spec.Ports {
				if port, ok := portOf(targetOf(p, pod), p.Protocol); ok {
					found[port] = true
				}
			}
		}
	}
	ports := slices.AppendSeq([]channel.Port{}, maps.Keys(found))
	slices.SortFunc(ports, func(a, b channel.Port) int {
		if a.Number == b.Number && a.UDP != b.UDP {
			if a.UDP {
				return 1
			}
			return -1
		}
		return cmp.Compare(a.Number, b.Number)
	})
	return ports
}

// targetOf returns zero for a name that the pod does not have. As in Kubernetes, app containers come before sidecars.
func targetOf(p corev1.ServicePort, pod *corev1.Pod) int32 {
	if p.TargetPort.Type == intstr.Int {
		return cmp.Or(p.TargetPort.IntVal, p.Port)
	}
	for i, c := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
		if i >= len(pod.Spec.Containers) && (c.RestartPolicy == nil || *c.RestartPolicy != corev1.ContainerRestartPolicyAlways) {
			continue
		}
		for _, declared := range c.Ports {
			if declared.Name == p.TargetPort.StrVal && declared.Protocol == p.Protocol {
				return declared.ContainerPort
			}
		}
	}
	return 0
}
