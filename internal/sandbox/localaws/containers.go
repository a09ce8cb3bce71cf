package localaws

import (
	"errors"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ecs/types"
)

const (
	defaultStopTimeout = 30
	oomReason          = "OutOfMemoryError: Container killed due to memory usage"
)

// supervise starts and stops a task's containers, and returns when its desired status is STOPPED and none runs.
// The last exit is left for DEPROVISIONING to publish, as on Fargate.
func (c *Cloud) supervise(t *task, host TaskHost, fault StartFault) {
	for {
		changed := t.collectExits()
		var deadline time.Time
		if t.DesiredStatus == running {
			changed = c.startReady(t, host, fault) || changed
		}
		if t.DesiredStatus == running {
			deadline = c.checkDependencies(t)
			changed = changed || t.DesiredStatus == stopped
		}
		if t.DesiredStatus == running && t.LastStatus == pending && !t.anyContainer(pending) {
			c.passThrough(t, activating)
			t.LastStatus, t.StartedAt, changed = running, time.Now(), true
		}
		if t.DesiredStatus == stopped {
			if t.LastStatus == running && !time.Now().Before(t.terminateAt) {
				c.passThrough(t, deactivating, stopping)
			}
			if !t.anyContainer(running) {
				return
			}
			deadline = c.signalContainers(t)
		}
		if changed {
			c.commit(t)
		}
		if t.LastStatus != pending {
			t.settle()
		}
		c.await(t, deadline, nil)
	}
}

func (c *Cloud) passThrough(t *task, statuses ...string) {
	if !c.config.AllStates {
		return
	}
	for _, status := range statuses {
		t.LastStatus = status
		c.commit(t)
	}
}

func (t *task) anyContainer(status string) bool {
	return slices.ContainsFunc(t.Containers, func(s ContainerState) bool { return s.LastStatus == status })
}

func (t *task) collectExits() (changed bool) {
	for i, container := range t.containers {
		state := &t.Containers[i]
		if container.exit == nil || state.LastStatus != running {
			continue
		}
		exit := valueOr(container.forced, *container.exit)
		state.LastStatus, state.ExitCode, state.StoppedAt, changed = stopped, &exit.Code, container.exitedAt, true
		if exit.OOM {
			state.Reason = oomReason
		}
		if isEssential(container.spec.Definition) {
			t.decideStop(types.TaskStopCodeEssentialContainerExited, "Essential container in task exited")
			if t.ExecutionStoppedAt.IsZero() {
				t.ExecutionStoppedAt = state.StoppedAt
			}
		}
	}
	return changed
}

// startReady starts every container whose dependencies are met, including those that this meets.
func (c *Cloud) startReady(t *task, host TaskHost, fault StartFault) (changed bool) {
	for i := 0; i < len(t.containers) && t.DesiredStatus == running; i++ {
		unmet := func(d types.ContainerDependency) bool { return !t.meets(d) }
		if t.Containers[i].LastStatus == pending && !slices.ContainsFunc(t.containers[i].spec.Definition.DependsOn, unmet) {
			c.startContainer(t, i, host, fault)
			changed, i = true, -1
		}
	}
	return changed
}

func (c *Cloud) startContainer(t *task, i int, host TaskHost, fault StartFault) {
	container, state := t.containers[i], &t.Containers[i]
	if container.injected {
		host = scriptedHost{}
	}
	var process Process
	var err error
	if fault.Failure == CannotStartContainer && fault.container(t) == i {
		err = errors.New(fault.reason(t))
	} else if c.unlocked(func() { process, err = host.Start(c.ctx, container.spec) }); err != nil {
		err = errors.New("CannotStartContainerError: " + err.Error())
	}
	if err != nil {
		state.LastStatus, state.Reason = stopped, err.Error()
		if isEssential(container.spec.Definition) {
			t.failToStart(state.Reason)
		}
		return
	}
	container.process, state.LastStatus, state.StartedAt = process, running, time.Now()
	if pulled, ok := process.(pulledProcess); ok {
		container.imageDigest = pulled.ImageDigest()
	}
	// Health checks are not run: a container that has one is healthy from its start.
	if container.spec.Definition.HealthCheck != nil {
		container.health = types.HealthStatusHealthy
	}
	c.running.Go(func() {
		exit := process.Wait()
		c.mu.Lock()
		defer c.mu.Unlock()
		container.exitedAt = time.Now()
		if notice := c.config.Timings.StopNotice; notice > 0 && t.isToldLate(i) {
			notify(t.wake) // a container that this one needed may now be signalled
			c.unlocked(func() { sleep(c.ctx, notice) })
		}
		container.exit = &exit
		notify(t.wake)
	})
}

// isToldLate reports whether Timings.StopNotice applies to a container's exit. It holds up no other container's start,
// and passes only once where ECS, having learnt of an essential container's exit, ends the rest.
func (t *task) isToldLate(i int) bool {
	for j, container := range t.containers {
		if t.DesiredStatus == running && t.Containers[j].LastStatus == pending && container.dependsOn(t.Containers[i].Name) {
			return false
		}
	}
	return t.ExecutionStoppedAt.IsZero()
}

func (c *container) dependsOn(name string) bool {
	return slices.ContainsFunc(c.spec.Definition.DependsOn, func(d types.ContainerDependency) bool { return *d.ContainerName == name })
}

func (t *task) meets(dependency types.ContainerDependency) bool {
	i := t.index(*dependency.ContainerName)
	switch target := t.Containers[i]; dependency.Condition {
	case types.ContainerConditionComplete:
		return target.ExitCode != nil
	case types.ContainerConditionSuccess:
		return target.ExitCode != nil && *target.ExitCode == 0
	case types.ContainerConditionHealthy:
		return target.LastStatus == running && t.containers[i].health == types.HealthStatusHealthy
	default:
		return !target.StartedAt.IsZero()
	}
}

// checkDependencies stops a task with a dependency that cannot be met, and returns when the next one times out.
func (c *Cloud) checkDependencies(t *task) (deadline time.Time) {
	for i, container := range t.containers {
		for _, dependency := range container.spec.Definition.DependsOn {
			if t.Containers[i].LastStatus != pending || t.meets(dependency) {
				continue
			}
			j := t.index(*dependency.ContainerName)
			target, timeout := t.Containers[j], t.containers[j].spec.Definition.StartTimeout
			switch {
			case target.LastStatus == stopped && !c.readings.FailedDependencyHangs:
				t.failToStart("Task failed to start")
			case target.LastStatus == running && timeout != nil:
				expires := target.StartedAt.Add(c.config.scaled(*timeout))
				if deadline = earliest(deadline, expires); !time.Now().Before(expires) {
					t.failToStart("Task failed to start")
				}
			}
		}
	}
	return deadline
}

// signalContainers signals at once all containers that no running one depends on, and returns when to look again.
func (c *Cloud) signalContainers(t *task) (deadline time.Time) {
	now := time.Now()
	if now.Before(t.terminateAt) && !t.closing {
		return t.terminateAt
	}
	for _, i := range t.order {
		container := t.containers[i]
		if t.Containers[i].LastStatus != running {
			continue
		}
		if container.killAt.IsZero() && !t.isNeeded(t.Containers[i].Name) {
			container.killAt = now.Add(c.config.scaled(valueOr(container.spec.Definition.StopTimeout, defaultStopTimeout)))
			container.process.Terminate()
		}
		if t.closing || !container.killAt.IsZero() && !now.Before(container.killAt) {
			container.process.Kill()
		} else {
			deadline = earliest(deadline, container.killAt)
		}
	}
	return deadline
}

// isNeeded reports whether a running container depends on the named one.
func (t *task) isNeeded(name string) bool {
	for i, container := range t.containers {
		if t.Containers[i].LastStatus == running && container.exitedAt.IsZero() && container.dependsOn(name) {
			return true
		}
	}
	return false
}

// earliest takes the zero time for never.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
