package decide

import (
	"slices"

	"github.com/fargate-kubelet/fargate-kubelet/internal/podstate"
)

// Decide judges one pod.
func Decide(in Input) Decision {
	in.State.UID = in.Pod.UID
	stage := in.State.Stage()
	switch {
	case stage == podstate.Final:
		return keepFinal(in)
	case in.State.Seq == 0 && in.ClusterReadAt.IsZero():
		return awaitClusterRead(in)
	case Terminal(in.Pod.Status.Phase) && !mayRevive(in):
		return leaveAlone(in)
	case slices.ContainsFunc(in.Tasks, func(t *Task) bool { return unconfirmed(t, in.State) && !t.Over() }):
		return awaitRead(in.State, ReadOwnTasks)
	}

	t := chooseTask(in)
	switch {
	case t == nil:
		return withoutTask(in)
	case stage == podstate.Launching && in.Launch.InFlight && in.Now.After(in.State.Since.Add(tokenMemory)):
		// ECS may have forgotten the token, and this task with it. The reply will name the one that counts.
		return Decision{State: in.State, Effects: Effects{Partial: true}}
	}
	return withTask(in, t, previousContainers(in, t))
}

// withoutTask decides for a pod whose attempt has no task that this process knows of.
func withoutTask(in Input) Decision {
	cs := previousContainers(in, nil)
	var answer Effects
	in.State, answer = takeLaunchResult(in)
	fx := merge(answer, wakeAt(tokenExpiry(in), in.Now))

	if mayHaveRunUnrecorded(in, cs) {
		if in.ConfirmedAt.IsZero() {
			return awaitRead(in.State, ReadCluster).after(fx)
		}
		// A container that another writer left running keeps that status, to be ended with the lost task.
		return withTask(in, lostTask(in), cs.forget(func(c container) bool { return c.foreign() && c.terminated() })).after(fx)
	}

	switch in.State.Stage() {
	case podstate.Launched, podstate.Released:
		// The state names a task that this process has not seen yet.
		return awaitRead(in.State, ReadOwnTasks).after(fx)
	default:
		// No task confirms what another writer said of a container, so its exit code of 0 shows no success.
		return betweenTasks(in, cs.forget(container.foreign)).after(fx, stopAllBut(in.Tasks, nil, StopDuplicate))
	}
}

// withTask decides for a pod whose status follows the chosen task.
func withTask(in Input, chosen *Task, cs containers) Decision {
	state, adoption := recordTask(in, chosen)
	if !chosen.Lost && chosen.Version < state.TaskVersion {
		// The status shows a newer version of the task than this process has seen.
		return awaitRead(state, ReadOwnTasks).after(adoption)
	}
	state.TaskVersion = max(state.TaskVersion, chosen.Version)
	t, stored := follow(in, state, chosen, cs), in.State
	in.State = state

	cs, changes := observeAll(in, t, cs)
	fx := merge(adoption, stopAllBut(in.Tasks, chosen, StopDuplicate), changes, pullEvents(in, t, cs))

	switch {
	case workIsOver(in, t, cs):
		return finish(in, t, finishedSummary(in, t, cs)).after(fx)
	case ending(in, t) && noneCanRun(t, cs):
		return cutShort(in, t, cs).after(fx)
	case t.Over():
		var backOff Effects
		in.State, backOff = scheduleReplacement(in, t, cs)
		return betweenTasks(in, cs.awaitNextTask()).after(fx, backOff)
	}
	return postpone(in, stored, t, withLiveTask(in, t, cs).after(fx))
}

// awaitRead leaves the status as it is until ECS has been read, since a guess could be wrong.
func awaitRead(state podstate.State, read Read) Decision {
	return Decision{State: state, Effects: Effects{Read: read}}
}
