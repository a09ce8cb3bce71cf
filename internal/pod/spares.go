package pod

import (
	"fmt"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// SparesAnnotation asks the node to keep this many started tasks for pods like this one.
const SparesAnnotation = "fargate-kubelet.io/spares"

// MaxSpares bounds one pool.
const MaxSpares = 100

// readSpares returns the size of the pod's pool. The notice says why that is less than was asked for.
func readSpares(p *corev1.Pod, m *Model, opts Options, toWrap string) (count int, notice string, err error) {
	const field = "metadata.annotations[" + SparesAnnotation + "]"
	text := strings.TrimSpace(p.Annotations[SparesAnnotation])
	if text == "" {
		return 0, "", nil
	}
	if count, err = strconv.Atoi(text); err != nil || count < 0 || count > MaxSpares {
		return 0, "", fmt.Errorf("%s is %.64q: use a whole number from 0 to %d", field, text, MaxSpares)
	}
	vCPUs := float64(m.Size.CPU) / unitsPerCPU
	switch {
	case count == 0:
	case !m.Wrapped:
		return 0, fmt.Sprintf("%s: only a pod with the launcher can use a spare, so none is kept; %s.", field, toWrap), nil
	case opts.MaxSpareVCPUs == 0:
		return 0, field + ": the node keeps no spares; set its --max-spare-vcpus.", nil
	case float64(count)*vCPUs > opts.MaxSpareVCPUs:
		room := int(opts.MaxSpareVCPUs / vCPUs)
		return room, fmt.Sprintf("%s: the node's --max-spare-vcpus of %g has room for %d of these %d spares, at %g vCPU each; raise it, or ask for fewer.",
			field, opts.MaxSpareVCPUs, room, count, vCPUs), nil
	}
	return count, "", nil
}
