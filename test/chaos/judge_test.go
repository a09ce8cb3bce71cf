//go:build chaos

package chaos

import (
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/podwatch"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// findings holds the first fault found in each pod, task or workload.
type findings map[string]string

func (f findings) add(subject, fault string) {
	if fault != "" && f[subject] == "" {
		f[subject] = fault
	}
}

type judgement struct {
	wrong, doubled, leaked, shared findings
	// transient means that some of the findings may yet pass by themselves.
	transient      bool
	pods, versions int
}

func judge(history podwatch.History, tasks taskRecords, forced map[types.UID]bool) *judgement {
	v := &judgement{wrong: findings{}, doubled: findings{}, leaked: findings{}, shared: findings{}, versions: len(history)}
	passing := func(into findings, subject, fault string) {
		into.add(subject, fault)
		v.transient = v.transient || fault != ""
	}
	byUID := map[types.UID]taskRecords{}
	for _, t := range tasks {
		for _, uid := range t.owners {
			byUID[uid] = append(byUID[uid], t)
		}
		if len(t.owners) > 1 {
			v.shared.add(path.Base(t.ARN), fmt.Sprintf("served the pods %s", t.owners))
		} else if len(t.owners) == 0 && t.LastStatus != "STOPPED" {
			// At rest no pod launches, so every pool must end.
			passing(v.leaked, path.Base(t.ARN), "is a spare that is still "+t.LastStatus)
		}
		if len(t.starts) > 1+len(t.crashes) {
			v.doubled.add(path.Base(t.ARN), fmt.Sprintf("started its program %d times, with %d crashes", len(t.starts), len(t.crashes)))
		}
	}

	latest := map[types.UID]podwatch.Version{}
	for _, now := range history {
		v.wrong.add(subject(now.Pod), byUID[now.UID].contradicts(now, forced[now.UID]))
		if before, seen := latest[now.UID]; seen {
			v.wrong.add(subject(now.Pod), wentBack(before.Pod, now.Pod))
		}
		latest[now.UID] = now
	}
	v.pods = len(latest)

	byName := map[string]taskRecords{}
	for uid, own := range byUID {
		pod, known := latest[uid]
		for _, t := range own {
			if t.LastStatus != "STOPPED" && (!known || pod.Gone || terminal(pod.Pod)) {
				passing(v.leaked, path.Base(t.ARN), fmt.Sprintf("is %s, and its pod %s is gone or has ended", t.LastStatus, uid))
			}
		}
		if !known {
			continue
		}
		byName[pod.Name] = append(byName[pod.Name], own...)
		if ran := len(own.mayHaveRun()); ran > 1 && pod.Spec.RestartPolicy == corev1.RestartPolicyNever {
			v.doubled.add(pod.Name, fmt.Sprintf("a run-once container started %d times", ran))
		}
	}
	for name, own := range byName {
		v.doubled.add(name, own.overlap())
	}

	arrived := map[string]int{}
	for _, pod := range latest {
		if !pod.Gone {
			passing(v.wrong, subject(pod.Pod), byUID[pod.UID].unsettled(pod.Pod))
		}
		kind, _, _ := strings.Cut(pod.Name, "-")
		if kind == "once" || (kind == "job" && pod.Status.Phase == corev1.PodSucceeded) || (!pod.Gone && podwatch.Ready(pod.Pod)) {
			arrived[kind]++
		}
	}
	for kind, want := range map[string]int{"web": deployments * deploymentSize, "store": statefulSets * statefulSetSize, "job": jobs * jobSize, "once": barePods} {
		if arrived[kind] < want {
			passing(v.wrong, kind, fmt.Sprintf("%d pods of %d got where they should", arrived[kind], want))
		}
	}
	return v
}

func subject(pod *corev1.Pod) string { return pod.Name + " " + string(pod.UID) }

func terminal(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

func statusOf(pod *corev1.Pod) (status corev1.ContainerStatus) {
	if len(pod.Status.ContainerStatuses) > 0 {
		status = pod.Status.ContainerStatuses[0]
	}
	return status
}

// contradicts says what is untrue in one version of a pod. A status may be late, but never early or made up.
func (own taskRecords) contradicts(v podwatch.Version, forced bool) string {
	status, ran, deleted := statusOf(v.Pod), own.mayHaveRun(), v.DeletionTimestamp != nil
	inPlace := restartsInTask(status.ContainerID)
	if (status.State.Running != nil || inPlace > 0) && own.withContainer(status.ContainerID).mayHaveStarted(v.SeenAt) <= inPlace {
		return "was running before its container started"
	}
	if podwatch.Ready(v.Pod) && status.State.Running == nil {
		return "was Ready with no running container"
	}
	if ip := v.Status.PodIP; ip != "" && !slices.ContainsFunc(own, func(t taskRecord) bool { return t.IP == ip }) {
		return "had the address " + ip + ", which none of its tasks had"
	}
	runs := 0
	for _, t := range ran {
		runs += t.mayHaveStarted(v.SeenAt)
	}
	if int(status.RestartCount) > max(runs-1, 0) {
		return fmt.Sprintf("counted %d restarts in %d runs", status.RestartCount, runs)
	}
	for _, end := range []*corev1.ContainerStateTerminated{status.State.Terminated, status.LastTerminationState.Terminated} {
		if end == nil || (deleted && len(ran) == 0 && end.Reason == "ContainerStatusUnknown") {
			continue
		}
		t := own.withContainer(end.ContainerID)
		// Only the agent tells of a crash. ECS too gives how the task's last run ended.
		run := restartsInTask(end.ContainerID)
		_, _, fromAgent := task.RunTimes(end.ContainerID)
		switch c := t.program; {
		case run < len(t.crashes) && t.crashes[run] == int(end.ExitCode):
		case run < len(t.crashes) && fromAgent:
			return fmt.Sprintf("showed the exit %s %d of %s, and the true code is %d", end.Reason, end.ExitCode, end.ContainerID, t.crashes[run])
		case c.ExitCode == nil || c.StoppedAt.After(v.SeenAt):
			return fmt.Sprintf("showed the exit %s %d of container %q, which had not exited", end.Reason, end.ExitCode, end.ContainerID)
		case *c.ExitCode != int(end.ExitCode):
			return fmt.Sprintf("showed the exit %s %d, and the true code is %d", end.Reason, end.ExitCode, *c.ExitCode)
		case end.ExitCode == 0 && len(t.starts) == 0:
			return "showed the exit code 0 of a program that never started"
		}
	}
	if (terminal(v.Pod) || v.Gone) && !forced && slices.ContainsFunc(own, func(t taskRecord) bool { return t.worksAt(v.SeenAt) }) {
		return "had ended or gone while a task of its own was live"
	}
	end := status.State.Terminated
	switch policy := v.Spec.RestartPolicy; {
	case v.Status.Phase == corev1.PodSucceeded && (end == nil || end.ExitCode != 0):
		return "Succeeded without exit code 0"
	case !terminal(v.Pod) || deleted:
	case policy == corev1.RestartPolicyAlways, policy == corev1.RestartPolicyOnFailure && v.Status.Phase == corev1.PodFailed:
		return fmt.Sprintf("was %s under restartPolicy %s", v.Status.Phase, policy)
	case end == nil:
		return "Failed without having run"
	case v.Status.Phase == corev1.PodFailed && end.ExitCode == 0 && ran[0].StopCode == "EssentialContainerExited":
		return "Failed, though it finished its work"
	}
	return ""
}

func sameTask(a, b corev1.ContainerStatus) bool {
	first, started := task.ParseContainerID(a.ContainerID)
	second, _ := task.ParseContainerID(b.ContainerID)
	return started && first.Task == second.Task
}

func wentBack(before, now *corev1.Pod) string {
	was, is := statusOf(before), statusOf(now)
	switch {
	case before.Status.Phase != now.Status.Phase && (terminal(before) || now.Status.Phase == corev1.PodPending):
		return fmt.Sprintf("went from %s to %s", before.Status.Phase, now.Status.Phase)
	case is.RestartCount < was.RestartCount:
		return "lowered its restart count"
	case sameTask(was, is) && int(is.RestartCount-was.RestartCount) != restartsInTask(is.ContainerID)-restartsInTask(was.ContainerID):
		return fmt.Sprintf("went from %d restarts to %d, and from %s to %s", was.RestartCount, is.RestartCount, was.ContainerID, is.ContainerID)
	case is.State.Running != nil && was.State.Running == nil && is.ContainerID == was.ContainerID:
		return "showed an ended container as running again"
	}
	return ""
}

// unsettled says how a pod that still exists differs from its state of rest.
func (own taskRecords) unsettled(pod *corev1.Pod) string {
	status, ran := statusOf(pod), own.mayHaveRun()
	switch {
	case pod.DeletionTimestamp != nil:
		return "is still terminating"
	case len(ran) == 0:
		return fmt.Sprintf("has never run: %s", status.State.Waiting)
	}
	last, inPlace := ran[len(ran)-1], restartsInTask(status.ContainerID)
	switch {
	case pod.Spec.RestartPolicy != corev1.RestartPolicyAlways && !terminal(pod):
		return fmt.Sprintf("is still %s, and its task is %s", pod.Status.Phase, last.LastStatus)
	case pod.Spec.RestartPolicy == corev1.RestartPolicyAlways && (!podwatch.Ready(pod) || last.DesiredStatus != "RUNNING" || pod.Status.PodIP != last.IP):
		return fmt.Sprintf("has Ready %t at %q, and its task is %s at %q", podwatch.Ready(pod), pod.Status.PodIP, last.LastStatus, last.IP)
	case !strings.Contains(status.ContainerID, path.Base(last.ARN)) || int(status.RestartCount) < len(own.ran())-1+inPlace:
		return fmt.Sprintf("shows %s after %d restarts, and run %d was in %s", status.ContainerID, status.RestartCount, len(ran), path.Base(last.ARN))
	// A task that is stopped from outside while no node listens takes its count with it.
	case last.StopCode != "UserInitiated" && inPlace < len(last.starts)-1:
		return fmt.Sprintf("shows %s, and its task started the program %d times", status.ContainerID, len(last.starts))
	}
	return ""
}
