package taskdef

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

const (
	capacityTypeAnnotation = "fargate-kubelet.io/capacity-type"
	spotFallbackAnnotation = "fargate-kubelet.io/spot-fallback"
)

// Capacity says how a task is paid for.
type Capacity struct {
	Spot bool
	// Fallback allows on-demand when Spot is unavailable.
	Fallback bool
}

// ParseCapacityType reads on-demand or spot, however they are spelled.
func ParseCapacityType(text string) (spot bool, err error) {
	switch strings.NewReplacer("-", "", "_", "", " ", "").Replace(strings.ToLower(strings.TrimSpace(text))) {
	case "spot":
		return true, nil
	case "ondemand":
		return false, nil
	}
	return false, errors.New("use on-demand or spot")
}

// For applies a pod's annotations to the node's default.
func (c Capacity) For(pod *corev1.Pod) (Capacity, *task.Problem) {
	var faults []string
	var err error
	fault := func(key, fix string) {
		faults = append(faults, fmt.Sprintf("metadata.annotations[%s] is %.64q: %s", key, pod.Annotations[key], fix))
	}
	if text := strings.TrimSpace(pod.Annotations[capacityTypeAnnotation]); text != "" {
		if c.Spot, err = ParseCapacityType(text); err != nil {
			fault(capacityTypeAnnotation, err.Error())
		}
	}
	if text := strings.TrimSpace(pod.Annotations[spotFallbackAnnotation]); text != "" {
		if c.Fallback, err = strconv.ParseBool(strings.ToLower(text)); err != nil {
			fault(spotFallbackAnnotation, "use true or false")
		}
	}
	if len(faults) > 0 {
		return Capacity{}, &task.Problem{Reason: task.ReasonUnsupported, Message: strings.Join(faults, "; ")}
	}
	return c, nil
}

// UsesSpot reports whether an attempt asks for Spot.
func (c Capacity) UsesSpot(spotUnavailable bool) bool {
	return c.Spot && (!c.Fallback || !spotUnavailable)
}
