package decide_test

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/podstate"
)

type stages = []podstate.Stage

var unfinished = stages{podstate.New, podstate.Launching, podstate.LaunchFailed, podstate.Launched, podstate.Released, podstate.TaskEnded}

// transitions is the state machine of an attempt, as docs/architecture.md draws it.
var transitions = []struct {
	from  stages
	apply func(podstate.State) podstate.State
	to    podstate.Stage
}{
	{stages{podstate.New, podstate.LaunchFailed, podstate.TaskEnded}, func(s podstate.State) podstate.State { return s.BeginLaunch(at(0)) }, podstate.Launching},
	{stages{podstate.Launching}, podstate.State.FailLaunch, podstate.LaunchFailed},
	{stages{podstate.Launching}, func(s podstate.State) podstate.State { return s.RecordTask("t", at(0)) }, podstate.Launched},
	// Any stage but Final may adopt a task. These tests do so only from New, and a wider row would permit anything.
	{stages{podstate.New}, func(s podstate.State) podstate.State { return s.AdoptTask("t", 0, false, at(0)) }, podstate.Launched},
	{stages{podstate.Launched}, podstate.State.Release, podstate.Released},
	{stages{podstate.Launched, podstate.Released}, podstate.State.EndTask, podstate.TaskEnded},
	{
		stages{podstate.New, podstate.LaunchFailed, podstate.Launched, podstate.Released, podstate.TaskEnded},
		func(s podstate.State) podstate.State { return s.Finish(corev1.PodFailed) }, podstate.Final,
	},
}

// permitted reports whether the table leads from one state to another. One decision can make
// several transitions, so it looks for any path that begins as many attempts as the decision did.
func permitted(from, to podstate.State) bool {
	return leads(from.Stage(), to.Stage(), to.Attempt-from.Attempt)
}

func leads(from, to podstate.Stage, attempts int) bool {
	if attempts < 0 || attempts > 1 || (from == to && attempts == 0) {
		return attempts == 0
	}
	for _, row := range transitions {
		left := attempts
		if row.to == podstate.Launching {
			left--
		}
		if slices.Contains(row.from, from) && leads(row.to, to, left) {
			return true
		}
	}
	return false
}

func TestEachTransitionLeadsWhereTheTableSays(t *testing.T) {
	// The first pass finds an example of each stage, and the second tries every row on them.
	examples := map[podstate.Stage]podstate.State{podstate.New: {}}
	for pass := range 2 {
		for _, row := range transitions {
			for _, from := range row.from {
				s, found := examples[from]
				if !found && pass == 0 {
					continue
				}
				next := row.apply(s)
				if !found || s.Stage() != from || next.Stage() != row.to || !next.Consistent() {
					t.Errorf("from %s the transition to %s gave %+v", from, row.to, next)
				}
				examples[row.to] = next
			}
		}
	}
	for _, from := range unfinished {
		equal(t, "adopting a plain task", examples[from].AdoptTask("t", 7, false, at(0)).Stage(), podstate.Launched)
		equal(t, "adopting a wrapped task", examples[from].AdoptTask("t", 7, true, at(0)).Stage(), podstate.Released)
	}
}

func TestTheTableForbidsGoingBack(t *testing.T) {
	for _, c := range []struct {
		from, to podstate.Stage
		attempts int
	}{
		{podstate.Released, podstate.Launched, 0},
		{podstate.TaskEnded, podstate.Released, 0},
		{podstate.LaunchFailed, podstate.Launching, 0},
		{podstate.Launching, podstate.New, 0},
		{podstate.New, podstate.Launching, 2},
		{podstate.Final, podstate.Launching, 1},
	} {
		if leads(c.from, c.to, c.attempts) {
			t.Errorf("the table permits %+v", c)
		}
	}
}
