package decide_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
	"github.com/fargate-kubelet/fargate-kubelet/internal/podstate"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
	"github.com/fargate-kubelet/fargate-kubelet/syncer/internal/decide"
)

// possible lists what may happen next, in any order that ECS could report.
func (w *world) possible(d decide.Decision, wrapped bool) []change {
	if d.Launch != nil && wrapped {
		return on(appearsWrapped, appearsWrapped, appearsWrapped, answered(refused, task.ReasonThrottled))
	}
	if d.Launch != nil {
		return on(appears, appears, appears, answered(refused, task.ReasonThrottled))
	}
	if len(w.Tasks) == 0 || w.Tasks[len(w.Tasks)-1].Over() {
		return on(clusterRead)
	}
	t := w.Tasks[len(w.Tasks)-1]
	changes := on(stopped, lost, reread)
	if !t.Stopping() {
		changes = append(changes, spotWarning, outsideStop, failedPull)
		for _, s := range d.Stops {
			changes = append(changes, stopOrdered(s.Cause), stopOrdered(s.Cause))
		}
	}
	if wrapped {
		changes = append(changes, slices.Repeat(on(agentSays()), 8)...)
	}
	for _, c := range t.Containers {
		if c.LastStatus == pending {
			changes = append(changes, slices.Repeat(on(runs(c.Name)), 12)...)
		} else if c.ExitCode == nil {
			changes = append(changes, slices.Repeat(on(exits(c.Name, 0), exits(c.Name, 0), exits(c.Name, 1)), 2)...)
		}
		if c.Name == "init" && (c.ExitCode == nil || *c.ExitCode != 0) {
			break
		}
	}
	return changes
}

// Each sync also checks its transition against the table in stages_test.go.
func TestRandomLivesOnlyMoveForward(t *testing.T) {
	visited := map[podstate.Stage]bool{podstate.New: true}
	for seed := range uint64(144) {
		policy := []corev1.RestartPolicy{always, onFailure, never}[seed%3]
		names := []string{"app", "init app", "a b", "side init app"}[seed%4]
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			w := newWorld(t, policy, strings.Fields(names)...)
			d, now := w.sync(0), 0
			for range 16 {
				before := w.Pod.DeepCopy()
				changes := w.possible(d, seed >= 96)
				if random.IntN(12) == 0 {
					changes = on(deleted, newImage, deadline(int64(now)))
				}
				now += 1 + random.IntN(30)
				d = w.sync(now, changes[random.IntN(len(changes))])
				visited[d.State.Stage()] = true
				if fault := backwards(before, &w.Pod.Status, d); fault != "" {
					t.Fatalf("%s at %d s: %s", fault, now, w.summary(d))
				}
			}
		})
	}
	equal(t, "stages visited", len(visited), len(unfinished)+1)
}

func backwards(before *corev1.Pod, after *corev1.PodStatus, d decide.Decision) string {
	switch {
	case decide.Terminal(before.Status.Phase) && after.Phase != before.Status.Phase:
		return "left a terminal phase"
	case before.Status.Phase == corev1.PodRunning && after.Phase == corev1.PodPending:
		return "went back to Pending"
	case decide.Acceptable(before, podmodel.Read(before), after) != after:
		return "revived a terminated container"
	case decide.Terminal(after.Phase) && d.Launch != nil:
		return "launched an ended pod"
	}
	was := slices.Concat(before.Status.InitContainerStatuses, before.Status.ContainerStatuses)
	for i, c := range slices.Concat(after.InitContainerStatuses, after.ContainerStatuses) {
		switch {
		case c.RestartCount < was[i].RestartCount:
			return "restartCount fell"
		case before.Spec.RestartPolicy == never && c.ContainerID != "" && d.Launch != nil:
			return "launched a run-once pod twice"
		}
	}
	return ""
}
