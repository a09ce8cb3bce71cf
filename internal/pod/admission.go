package pod

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// The kubelet's reasons for failing a pod that is meant for another OS.
const (
	reasonOSLabel    = "PodOSSelectorNodeLabelDoesNotMatch"
	reasonOSField    = "PodOSNotSupported"
	reasonOSSelector = "NodeAffinity"
)

// IsRejection reports whether a pod's reason is that of a Verdict's Rejection.
func IsRejection(reason string) bool {
	return reason == reasonOSLabel || reason == reasonOSField || reason == reasonOSSelector
}

// admit returns a kubelet's rejection of a pod for another OS, or nil. The fault names the field and the fix.
func admit(p *corev1.Pod) (rejection *task.Problem, fault string) {
	reject := func(path, reason, message string) (*task.Problem, string) {
		return &task.Problem{Reason: reason, Message: message}, fmt.Sprintf("%s: %s (%s); %s.", path, impossibleText, onlyLinux, useAnotherNode)
	}
	switch {
	case namesOtherOS(p.Labels):
		return reject("metadata.labels", reasonOSLabel, "Failed to admit pod as the `kubernetes.io/os` label doesn't match node label")
	case p.Spec.OS != nil && p.Spec.OS.Name != corev1.Linux:
		return reject("spec.os", reasonOSField, "Failed to admit pod as the OS field doesn't match node OS")
	case namesOtherOS(p.Spec.NodeSelector):
		return reject("spec.nodeSelector", reasonOSSelector, "Predicate NodeAffinity failed: node(s) didn't match Pod's node affinity/selector")
	}
	return nil, ""
}

func namesOtherOS(labels map[string]string) bool {
	name, set := labels[corev1.LabelOSStable]
	return set && name != string(corev1.Linux)
}
