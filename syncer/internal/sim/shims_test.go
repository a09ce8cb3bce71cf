package sim

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// This file models a task whose shims ECS starts all at once, and whose programs the agent starts in order.

const (
	restartAnnotation = "fargate-kubelet.io/restart"
	// An app with this image runs until it is stopped.
	endlessImage = "helper:1"
)

// newAgent gives a task the first release's launcher or the present one, under either's definition.
func (e *ecs) newAgent(request intent.LaunchRequest) *agent {
	a := &agent{report: &channel.Report{}, unreachable: e.chance(e.faults.failedStart / 2), exits: map[string][]int32{}}
	spec := &request.Pod.Spec
	needsRevision := hasOwnPolicy(spec) || spec.Containers[len(spec.Containers)-1].Name == "helper"
	if needsRevision || e.chance(0.6) {
		a.report.Revision = channel.RevisionInPlace
	}
	if a.report.Revision > 0 || e.chance(0.3) || (len(spec.Containers) > 1 && request.Model.RunsToCompletion()) {
		a.specs, a.runsToCompletion = request.Model.Unfinished(request.Finished), request.Model.RunsToCompletion()
	}
	return a
}

func hasOwnPolicy(spec *corev1.PodSpec) bool {
	return slices.ContainsFunc(slices.Concat(spec.InitContainers, spec.Containers), func(c corev1.Container) bool {
		return c.RestartPolicy != nil && c.Name != sidecar
	})
}

func (t *taskRecord) startsAtOnce() bool { return t.agent != nil && t.agent.specs != nil }

// program returns the agent's view of container i, which is empty before its program's first run.
func (t *taskRecord) program(i int) channel.ContainerReport {
	if c := t.agent.report.Container(t.Containers[i].Name); c != nil {
		return *c
	}
	return channel.ContainerReport{}
}

func (e *ecs) startShims(t *taskRecord) {
	unpullable := -1
	if t.agent.report.Revision > 0 && e.chance(e.faults.failedStart/2) {
		unpullable = e.rand.IntN(len(t.Containers))
	}
	e.change(t, func() {
		t.PullStoppedAt = e.now
		for i, c := range t.Containers {
			if i == unpullable {
				continue
			}
			t.Containers[i].LastStatus = task.StatusRunning
			if t.agent.report.Revision > 0 {
				e.report(t, func(r *channel.Report) { r.Present = append(slices.Clip(r.Present), c.Name) })
			}
		}
	})
	t.agent.waiting = func() {
		// An author who forges the state can release the pod early.
		if unpullable >= 0 && !e.kube.record(t.uid).forged {
			e.broke("early release: %s has an image that cannot be pulled", t.ARN)
		}
		if e.pendingHidesRunning && t.LastStatus == statusPending {
			e.note("released while pending", "%s", task.ID(t.ARN))
		}
		e.startPrograms(t)
	}
	e.unlessStopping(t, 20*time.Second, func() {
		e.change(t, func() {
			if unpullable < 0 {
				t.LastStatus, t.StartedAt = task.StatusRunning, e.now
			} else {
				t.Containers[unpullable].LastStatus, t.Containers[unpullable].Reason = task.StatusStopped, "CannotPullContainerError: gone"
			}
		})
	})
	if t.agent.report.HasPod {
		t.agent.waiting()
	}
}

// startPrograms starts those whose turn has come.
func (e *ecs) startPrograms(t *taskRecord) {
	for i, c := range t.agent.specs {
		if t.program(i).Name == "" && t.Containers[i].LastStatus == task.StatusRunning && !t.agent.draining {
			e.checkStart(t, c.Name)
			t.ran = append(t.ran, c.Name)
			e.runProgram(t, i)
		}
		if p := t.program(i); (c.Role == podmodel.Init && p.Exit == nil) || (c.Role == podmodel.Sidecar && p.Name == "") {
			return
		}
	}
}

// unlessEnded goes on with container i later, if nothing has ended it by then.
func (e *ecs) unlessEnded(t *taskRecord, i int, within time.Duration, do func()) {
	e.unlessStopping(t, within, func() {
		if t.program(i).Exit == nil {
			do()
		}
	})
}

func (e *ecs) runProgram(t *taskRecord, i int) {
	c := t.agent.specs[i]
	e.agentSeesStart(t, c.Name)
	if c.Image == endlessImage || (c.Restart.Always() && (e.calm || e.chance(0.2))) {
		return
	}
	e.maybeInterruptWork(t)
	e.unlessEnded(t, i, 20*time.Second, func() {
		code := int32(0)
		if e.chance(e.faults.programFailure) {
			code = pick[int32](e.world, 1, 42, 137)
		}
		// After quick failures a shim may leave the restart to a new task.
		givesUp := t.policy == corev1.RestartPolicyAlways && c.Role == podmodel.App && !t.agent.runsToCompletion && t.program(i).Restarts >= 3
		if !c.Restart.Restarts(code, false) || (!t.agent.inPlace && c.Role != podmodel.Sidecar) || givesUp || t.agent.draining {
			e.endProgram(t, i, code)
			return
		}
		e.agentSeesBackOff(t, c.Name, code)
		e.unlessEnded(t, i, 10*time.Second, func() {
			if !t.agent.draining {
				e.runProgram(t, i)
			}
		})
	})
}

// endProgram ends container i for good, and with it the task if that has nothing left to do.
func (e *ecs) endProgram(t *taskRecord, i int, code int32) {
	a, role := t.agent, t.agent.specs[i].Role
	e.change(t, func() { e.setExit(t, i, code) })
	if code == 0 {
		t.completed = append(t.completed, t.Containers[i].Name)
	}
	appsEnded := !slices.ContainsFunc(t.Containers[t.inits:], func(c task.Container) bool { return c.ExitCode == nil })
	switch {
	case role == podmodel.Init && code == 0:
		e.startPrograms(t)
	case role == podmodel.App && !a.runsToCompletion:
		e.stop(t, essentialExited, "Essential container in task exited")
	case role == podmodel.Init || appsEnded:
		e.change(t, func() { e.stopShims(t) })
		e.awaitRecord(t, e.now.Add(time.Minute))
	}
}

// awaitRecord ends the task once the node has recorded its restarts, or at the limit.
func (e *ecs) awaitRecord(t *taskRecord, limit time.Time) {
	a := t.agent
	restarted := slices.ContainsFunc(a.report.Containers, func(c channel.ContainerReport) bool { return c.Restarts > 0 })
	if a.report.Revision > 0 && restarted && a.recorded < a.report.Seq && e.now.Before(limit) {
		e.unlessStopping(t, 20*time.Second, func() { e.awaitRecord(t, limit) })
		return
	}
	e.stop(t, essentialExited, "Essential container in task exited")
}

// stopShims ends the containers that still run, as part of a change to the task.
func (e *ecs) stopShims(t *taskRecord) {
	for i, c := range t.Containers {
		if c.LastStatus == task.StatusRunning {
			e.setExit(t, i, e.codeOnStop(t, i))
		}
	}
}

// stopContainers carries out the node's order to stop some containers for good.
func (e *ecs) stopContainers(t *taskRecord, link *intent.Link) {
	for _, name := range link.StopContainers {
		i := slices.IndexFunc(t.Containers, func(c task.Container) bool { return c.Name == name })
		if spec, _ := link.Model.Container(name); t.agent.report.Revision == 0 || spec.Image == t.Containers[i].Image || spec.Restart.OnFailure {
			e.broke("wrong stop: container %s of %s", name, t.ARN)
			return
		}
		e.unlessEnded(t, i, 5*time.Second, func() {
			e.note("container stopped", "%s in %s", name, task.ID(t.ARN))
			e.endProgram(t, i, e.codeOnStop(t, i))
		})
	}
}
