package sim

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// These are the rules for the runs that only the agent sees.

// taskPolicy is the policy by which a pod gets another task, given its containers' own.
func taskPolicy(spec *corev1.PodSpec) corev1.RestartPolicy {
	policy := spec.RestartPolicy
	for _, list := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i := range list {
			if c := &list[i]; c.RestartPolicy != nil && c.Name != sidecar && policy != corev1.RestartPolicyNever {
				policy = corev1.RestartPolicy(*c.RestartPolicy)
			}
		}
	}
	return policy
}

// everyAppCompleted reports whether each app has exited with 0, in whichever task, without that task being stopped.
func everyAppCompleted(spec *corev1.PodSpec, tasks []*taskRecord) bool {
	return !slices.ContainsFunc(spec.Containers, func(c corev1.Container) bool {
		endless := spec.RestartPolicy == corev1.RestartPolicyAlways && c.RestartPolicy == nil
		return endless || !slices.ContainsFunc(tasks, func(t *taskRecord) bool { return slices.Contains(t.completed, c.Name) })
	})
}

// shownCompleted reports whether the pod's status says that an app did its work in a task, so that no later task may repeat it.
func (w *world) shownCompleted(t *taskRecord, app string) bool {
	r := w.kube.record(t.uid)
	return t.startsAtOnce() && t.agent.runsToCompletion && !r.tampered && slices.ContainsFunc(r.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool {
		in, name, _ := w.parseID(c.ContainerID)
		return in == t && name == app && c.State.Terminated != nil && c.State.Terminated.ExitCode == 0
	})
}

// endedBetweenRuns reports whether an exit is one that ECS never sees, since the program was to run again.
// It is the container's last state if the pod ends before the next run.
func (w *world) endedBetweenRuns(exit *corev1.ContainerStateTerminated) bool {
	t, name, run := w.parseID(exit.ContainerID)
	return t != nil && t.agent != nil && int(run) < len(t.agent.exits[name]) && t.agent.exits[name][run] == exit.ExitCode
}

// contradictsAgent compares a status with what only the agent can have reported.
func (w *world) contradictsAgent(c corev1.ContainerStatus) string {
	t, name, restarts := w.parseID(c.ContainerID)
	if t == nil || t.agent == nil {
		return ""
	}
	truth, exit, last := t.agent.report.Container(name), c.State.Terminated, c.LastTerminationState.Terminated
	switch {
	case c.State.Running != nil && !slices.Contains(t.ran, name):
		return "runs before the agent has started it"
	case behindFailedInit(t, name):
		return "has run although an init container before it failed"
	case restarts > 0 && (truth == nil || restarts > truth.Restarts):
		return "has restarted more often than the agent restarted it"
	case last != nil && c.State.Running != nil && restarts > 0 && !w.endedBetweenRuns(last):
		return "has a last state that is not its previous run's"
	case restarts > 0:
		w.note(strings.TrimRight(name, "0123456789")+" restart shown", "%s", c.ContainerID)
	}
	if exit != nil && strings.HasPrefix(exit.Message, terminationMessage) {
		if truth == nil || truth.Exit == nil || truth.Exit.Message != exit.Message {
			return "has another's termination message"
		}
		w.note("termination message shown", "%s", c.ContainerID)
	}
	return ""
}

func behindFailedInit(t *taskRecord, name string) bool {
	for _, c := range t.Containers[:t.inits] {
		if c.Name == name {
			break
		}
		if c.Name != sidecar && c.ExitCode != nil && *c.ExitCode != 0 {
			return true
		}
	}
	return false
}

// miscounted reports whether a restart count has moved by other than the runs between two statuses.
func (w *world) miscounted(was, c corev1.ContainerStatus) bool {
	from, _, runBefore := w.parseID(was.ContainerID)
	to, _, runs := w.parseID(c.ContainerID)
	switch {
	case to == nil || to.agent == nil:
		return false
	case from == to:
		runs -= runBefore
	case was.ContainerID != "":
		runs++
		if runBefore > 0 {
			w.note("restarts added across tasks", "%s", c.ContainerID)
		}
	}
	if runs > 1 {
		w.note("several restarts at once", "%s", c.ContainerID)
	}
	return c.RestartCount != was.RestartCount+runs
}

// restartsLag reports whether a pod's status has yet to show a container's latest run in a task.
func (w *world) restartsLag(r *podRecord, t *taskRecord) bool {
	return t.agent != nil && slices.ContainsFunc(slices.Concat(r.Status.InitContainerStatuses, r.Status.ContainerStatuses), func(c corev1.ContainerStatus) bool {
		in, _, restarts := w.parseID(c.ContainerID)
		truth := t.agent.report.Container(c.Name)
		switch {
		case in == t:
			return truth != nil && restarts != truth.Restarts
		case c.State.Terminated != nil && (c.Name != sidecar || terminal(r.Status.Phase)):
			// It ended for good in an earlier task, never ran, or was unheard of when its pod ended.
			return false
		}
		return slices.Contains(t.ran, c.Name)
	})
}

// checkRecorded holds the node to its word that a report's restarts are in the status, after which the agent may go.
func (w *world) checkRecorded(t *taskRecord, seq int64) {
	r, report := w.kube.record(t.uid), t.agent.report
	if seq != report.Seq || r.gone || r.tampered || !r.briefRefusedAt.IsZero() {
		return
	}
	if slices.ContainsFunc(report.Containers, func(c channel.ContainerReport) bool { return c.Restarts > 0 }) {
		if w.note("restarts recorded", "%s", task.ID(t.ARN)); w.restartsLag(r, t) {
			w.broke("early acknowledgement: the restarts in %s are not in pod %s", t.ARN, r.UID)
		}
	}
}
