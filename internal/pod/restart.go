package pod

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/crashloop"
)

const restartAnnotation = "fargate-kubelet.io/restart"

const (
	restartTogether = "a task's containers restart together"
	usePodPolicy    = "use the pod's restartPolicy"
)

var restartRules = []rule[Container]{
	works[Container]("restartPolicy", "a container restarts inside its task").whenWrapped(),
	needsLauncher("restartPolicy", "ECS cannot restart a sidecar as Kubernetes does", "make it an ordinary container",
		func(c Container) bool { return c.Role == Sidecar }),
	needsLauncher("restartPolicy", restartTogether, usePodPolicy, func(c Container) bool { return c.OwnRestartPolicy }),
	needsLauncher("restartPolicyRules", restartTogether, usePodPolicy, func(c Container) bool { return len(c.RestartPolicyRules) > 0 }),
	different("restartPolicy", "a pod with a container that never restarts has one task, and fails if that task is lost",
		func(c Container) bool { return c.OwnRestartPolicy && c.RunsOnce() }).whenWrapped(),
	impossible("restartPolicyRules", "the only action is Restart", "remove the rules with other actions", func(c Container) bool {
		return slices.ContainsFunc(c.RestartPolicyRules, func(r corev1.ContainerRestartRule) bool {
			return r.Action != corev1.ContainerRestartRuleActionRestart
		})
	}),
}

// readRestart returns a container's own policy, or else the pod's.
func readRestart(policy corev1.RestartPolicy, c *corev1.Container, role Role) crashloop.Policy {
	if c.RestartPolicy != nil {
		policy = corev1.RestartPolicy(*c.RestartPolicy)
	}
	restart := crashloop.Policy{OnFailure: policy != corev1.RestartPolicyNever}
	restart.OnSuccess = restart.OnFailure && policy != corev1.RestartPolicyOnFailure && role != Init
	for _, rule := range c.RestartPolicyRules {
		if codes := rule.ExitCodes; codes != nil && rule.Action == corev1.ContainerRestartRuleActionRestart {
			restart.Rules = append(restart.Rules, readRule(codes, role))
		}
	}
	return restart
}

func readRule(codes *corev1.ContainerRestartRuleOnExitCodes, role Role) crashloop.Rule {
	rule := crashloop.Rule{Codes: codes.Values, NotIn: codes.Operator == corev1.ContainerRestartRuleOnExitCodesOpNotIn}
	if role == Init {
		// An init container that exits with 0 has passed, whatever its rules say.
		rule.Codes = slices.DeleteFunc(slices.Clone(rule.Codes), func(code int32) bool { return code == 0 })
		if rule.NotIn {
			rule.Codes = append(rule.Codes, 0)
		}
	}
	return rule
}

// readRestartAnnotation reports whether the pod's containers restart inside their task, as they do unless the annotation says otherwise.
func readRestartAnnotation(pod *corev1.Pod, containers []Container) (inPlace bool, err error) {
	switch text := strings.TrimSpace(pod.Annotations[restartAnnotation]); plainWord(text) {
	case "", "inplace":
		return true, nil
	case "newtask":
		if own := slices.IndexFunc(containers, Container.restartsAlone); own >= 0 {
			return true, fmt.Errorf("metadata.annotations[%s] is new-task, in which %s, but container %q has its own restartPolicy or restartPolicyRules: "+
				"remove the annotation, or %s", restartAnnotation, restartTogether, containers[own].Name, usePodPolicy)
		}
		return false, nil
	default:
		return true, fmt.Errorf("metadata.annotations[%s] is %.64q: use in-place or new-task", restartAnnotation, text)
	}
}

func (c Container) restartsAlone() bool {
	return c.OwnRestartPolicy || (c.Role != Sidecar && len(c.RestartPolicyRules) > 0)
}

// RunsOnce reports whether the container's policy is Never. Only its own rules can restart it.
func (c Container) RunsOnce() bool { return !c.Restart.OnFailure }

// RunsOnce reports whether the pod must not get another task once it may have started,
// because that could repeat a container which runs once.
func (m *Model) RunsOnce() bool {
	return m.RestartPolicy == corev1.RestartPolicyNever || slices.ContainsFunc(m.Containers, Container.RunsOnce)
}

// RunsToCompletion reports whether an app container can end for good, so that its exit must not end the task.
func (m *Model) RunsToCompletion() bool {
	return slices.ContainsFunc(m.Containers, func(c Container) bool { return c.Role == App && !c.Restart.Always() })
}
