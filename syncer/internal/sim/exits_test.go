package sim

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
	"github.com/fargate-kubelet/fargate-kubelet/syncer/internal/decide"
)

// This file has an ECS that tells of exits later than the agent does, and the rules for the time between.

func (t *taskRecord) exitIsConclusive() bool {
	return t.agent.report.Revision > 0 && (!t.Stopping() || t.agent.deletedFirst)
}

// fallSilent holds back ECS's word of an exit, and of all that follows it.
func (e *ecs) fallSilent(t *taskRecord) {
	if t.agent != nil && e.stopNotice > 0 && !e.now.Before(t.silentUntil) {
		t.silentUntil = e.now.Add(e.stopNotice - e.upTo(e.stopNotice/2))
	}
}

// maybeInterruptWork has Spot take a task about when its work ends, which a random operation seldom does.
func (e *ecs) maybeInterruptWork(t *taskRecord) {
	if t.agent.runsToCompletion && e.chance(e.faults.failedStart) {
		e.unlessStopping(t, 20*time.Second, func() { e.stop(t, "SpotInterruption", "Your Spot Task was interrupted.") })
	}
}

// maybeFinishUnsignalled has a task's only program end its work between Spot's warning and its signal.
func (e *ecs) maybeFinishUnsignalled(t *taskRecord) {
	if t.StopCode != "SpotInterruption" || !t.startsAtOnce() || len(t.agent.specs) != 1 || t.agent.report.Revision == 0 || t.agent.draining {
		return
	}
	if c := t.agent.specs[0]; c.Role == podmodel.App && !c.Restart.Restarts(0, false) && t.program(0).Ready && e.chance(0.5) {
		e.note("finished before the signal", "%s", task.ID(t.ARN))
		e.change(t, func() { e.setExit(t, 0, 0) })
		e.agentSees(t, c.Name, func(c *channel.ContainerReport) { c.Exit = new(*c.Exit); c.Exit.Conclusive = true })
		t.completed = append(t.completed, c.Name)
	}
}

// checkEarlyEnd lets only a launcher that can say why it stopped end a pod ahead of ECS.
func (w *world) checkEarlyEnd(r *podRecord, next *corev1.PodStatus) {
	if terminal(r.Status.Phase) || !terminal(next.Phase) || len(next.ContainerStatuses) == 0 {
		return
	}
	for _, c := range next.ContainerStatuses {
		t, name, _ := w.parseID(c.ContainerID)
		if t == nil || t.agent == nil || t.ecsHasTold(name, w.now) {
			continue
		}
		w.note(string(next.Phase)+" before ECS's word", "%s", r.UID)
		if t.agent.report.Revision == 0 {
			w.broke("wrong status: pod %s is %s on the word of the first release's launcher", r.UID, next.Phase)
		}
	}
}

// ecsHasTold reports whether an event, a read or a reply to StopTask can have shown a container's end.
func (t *taskRecord) ecsHasTold(container string, now time.Time) bool {
	return t.repliedToStop || slices.ContainsFunc(t.history, func(s task.Snapshot) bool {
		seen := s.Container(container)
		return !s.UpdatedAt.After(now) && seen != nil && seen.LastStatus == task.StatusStopped
	})
}

// checkStopIsNeeded spares a StopTask to a task whose programs ended a moment ago, by the agent's word alone.
func (w *world) checkStopIsNeeded(t *taskRecord, cause decide.StopCause) {
	if cause != decide.StopPodEnded || t.agent == nil || w.kube.record(t.uid).tampered {
		return
	}
	if slices.ContainsFunc(t.agent.report.Containers, func(c channel.ContainerReport) bool {
		return c.Name == "main" && c.Exit != nil && c.Exit.Conclusive && !c.StartedAt.IsZero() &&
			w.now.Sub(c.Exit.FinishedAt) < 50*time.Second && !t.ecsHasTold(c.Name, w.now)
	}) {
		w.broke("needless stop: %s is ending by itself", t.ARN)
	}
}

// withSlowECS plays a script on pods of the present launcher, from the start of their program.
func withSlowECS(t *testing.T, policy corev1.RestartPolicy, play func(script)) {
	played := 0
	for seed := range uint64(40) {
		w := newWorld(seed, true, tracer(t))
		w.calm, w.ecs.stopNotice = true, 40*time.Second
		w.startProcess()
		s := script{w, w.kube.create(w.newPod("pod", policy))}
		s.until("its program has started", func() bool { return len(w.ecs.tasks) > 0 && len(s.task().ran) > 0 })
		if s.task().agent.report.Revision > 0 {
			played++
			play(s)
		}
		if w.end(); w.violation != "" {
			t.Errorf("seed %d: %s", seed, w.violation)
		}
	}
	if played == 0 {
		t.Error("no seed had the present launcher")
	}
}

func (s script) settleInFiveWrites() {
	if s.settle(); s.seen["write"] > 5 || s.seen["stop PodEnded"] > 0 {
		s.broke("%d writes and %d needless stops", s.seen["write"], s.seen["stop PodEnded"])
	}
}

func TestAJobsPodEndsWithinASecondAndFiveWrites(t *testing.T) {
	withSlowECS(t, corev1.RestartPolicyNever, func(s script) {
		s.until("its program has ended", func() bool { return s.task().program(0).Exit != nil })
		if s.runFor(time.Second); s.pod.Status.Phase != corev1.PodSucceeded {
			s.broke("a second after its program ended, the pod is %s", s.pod.Status.Phase)
		}
		s.settleInFiveWrites()
	})
}

func TestADeletedPodGoesWithinFiveWrites(t *testing.T) {
	withSlowECS(t, corev1.RestartPolicyAlways, func(s script) {
		s.runFor(time.Second)
		s.kube.deleteGracefully(s.pod)
		s.settleInFiveWrites()
	})
}

func TestOnlyWorkThatEndedBeforeSpotsSignalSucceeds(t *testing.T) {
	phases := map[corev1.PodPhase]int{}
	withSlowECS(t, corev1.RestartPolicyNever, func(s script) {
		s.ecs.stop(s.task(), "SpotInterruption", "Your Spot Task was interrupted.")
		// The rules object to any success but that of completed work.
		s.settle()
		phases[s.pod.Status.Phase]++
	})
	if phases[corev1.PodSucceeded] == 0 || phases[corev1.PodFailed] == 0 {
		t.Errorf("the pods ended as %v, want some of each phase", phases)
	}
}
