package sim

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
	"github.com/fargate-kubelet/fargate-kubelet/internal/podstate"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// poolScript is a world without faults, in which a pod has run and its pool's one spare is ready.
type poolScript struct {
	script
	spare *taskRecord
}

func newPoolScript(t *testing.T, seed uint64) poolScript {
	w := newWorld(seed, true, tracer(t))
	w.calm = true
	w.spares = &spareWorld{limits: intent.SpareLimits{CPU: 2 * spareCPU, MaxAge: time.Hour, Unused: 30 * time.Minute}}
	w.startProcess()
	s := poolScript{script: script{world: w}}
	s.create("first")
	w.runFor(4 * time.Minute)
	i := slices.IndexFunc(w.ecs.tasks, (*taskRecord).unclaimed)
	if i < 0 {
		t.Fatalf("seed %d: the pool has no spare. %s", seed, w.violation)
	}
	s.spare = w.ecs.tasks[i]
	return s
}

// create makes a run-once pod that asks for one spare.
func (s poolScript) create(name string) *podRecord {
	pod := s.newPod(name, corev1.RestartPolicyNever)
	pod.Annotations[sparesAnnotation] = "1"
	return s.kube.create(pod)
}

func (s poolScript) failOver() {
	s.node.kill()
	s.startProcess()
}

// untilHeld stops the spare's programs from ending, and waits for a pod to run in it.
func (s poolScript) untilHeld(r *podRecord) {
	for i := range s.spare.agent.specs {
		s.spare.agent.specs[i].Image = endlessImage
	}
	s.until("the pod runs in the spare", func() bool { return r.Status.Phase == corev1.PodRunning && r.Status.PodIP == s.spare.IPv4 })
	s.runFor(2 * maxStale)
}

func (s poolScript) finishSpare() {
	s.ecs.endProgram(s.spare, 0, 0)
	s.until("the spare has stopped", s.spare.Stopped)
}

// finish lets the world come to rest, and expects each pod that is left to have done its work once.
func (s poolScript) finish(t *testing.T, what string) {
	t.Helper()
	s.settle()
	s.end()
	for _, r := range s.kube.live() {
		ran := slices.DeleteFunc(s.ecs.tasksOf(r.UID), func(t *taskRecord) bool { return len(t.ran) == 0 })
		if s.violation != "" || r.Status.Phase != corev1.PodSucceeded || len(ran) != 1 {
			t.Fatalf("%s: pod %s is %s, and ran in %d tasks. %s", what, r.UID, r.Status.Phase, len(ran), s.violation)
		}
	}
}

func TestAClaimTakesTwoWritesAndNoRunTask(t *testing.T) {
	s := newPoolScript(t, 1)
	calls := s.seen["RunTask"]
	r := s.create("pod")
	s.until("the pod is released", func() bool { return r.state.Released })
	if r.state.Seq != 2 || r.state.Task != s.spare.ARN || r.state.Seal == "" || s.seen["RunTask"] != calls {
		t.Errorf("after %d RunTask calls the state is %s", s.seen["RunTask"]-calls, r.state.Encode())
	}
	s.finish(t, "no fault")
}

// The node is killed before its first step after the pod's creation, then before its second, and so on until the pod runs.
func TestAKillAtEveryStepOfAClaim(t *testing.T) {
	for name, restart := range map[string]func(poolScript, *podRecord){
		"and nothing else": func(poolScript, *podRecord) {},
		"and a rival pod":  func(s poolScript, _ *podRecord) { s.create("rival") },
		"and a cache from before the pod, with a rival in it": func(s poolScript, r *podRecord) {
			s.kube.cacheAsOf, s.kube.watchFrom = r.CreationTimestamp.Add(-time.Second), s.now.Add(3*time.Minute)
			rival := s.create("rival")
			s.after(30*time.Second, func() { s.node.driver.PodChanged(rival.Pod) })
		},
		"and a successor of its name": func(s poolScript, r *podRecord) {
			r.forced = true
			s.kube.remove(r)
			s.create(r.Name)
		},
	} {
		t.Run(name, func(t *testing.T) {
			unbound, unsealed, sealed := 0, 0, 0
			for step, runs := 0, false; !runs; step++ {
				s := newPoolScript(t, 1)
				r, left := s.create("pod"), step
				s.node.beforeStep = func() {
					if left--; left < 0 {
						s.node.kill()
					}
				}
				s.until("the node is killed", func() bool { return s.node == nil })
				// What the node had sent lands.
				switch s.runFor(time.Second); {
				case s.spare.uid == "":
					unbound++
				case r.state.Seal == "":
					unsealed++
				default:
					sealed++
				}
				runs = r.Status.Phase != corev1.PodPending
				restart(s, r)
				s.startProcess()
				s.finish(t, fmt.Sprint("killed at step ", step))
			}
			if t.Logf("killed %d times before the binding, %d before the seal and %d after", unbound, unsealed, sealed); min(unbound, unsealed, sealed) == 0 {
				t.Error("some part of the claim was never cut short")
			}
		})
	}
}

func TestRacesOfClaims(t *testing.T) {
	for name, play := range map[string]func(s poolScript){
		"a deposed leader binds the spare just as the new one claims it": func(s poolScript) {
			old := s.node
			s.node.kill()
			winner := s.create("winner")
			launching := podstate.State{UID: winner.UID, Seq: 1}.BeginLaunch(s.now)
			s.kube.update(winner, func(pod *corev1.Pod) { pod.Annotations[podstate.Annotation] = launching.Encode() })
			winner.lacksObject = true
			s.startProcess()
			s.runFor(2 * time.Minute)
			s.create("loser")
			s.node.beforeStep = func() {
				if s.spare.spare.askedBy != nil {
					s.spare.spare.watchedBy = old
					old.bind(s.spare, task.Owner{UID: winner.UID, Attempt: 1, NameKey: task.NameKey(winner.Namespace, winner.Name)})
				}
			}
			s.runFor(time.Minute)
			winner.lacksObject = false
		},
		"Spot takes the spare as it is claimed": func(s poolScript) {
			s.create("pod")
			s.until("the spare is claimed", func() bool { return s.spare.spare.askedBy != nil })
			s.ecs.change(s.spare, func() { s.spare.ExecutionStoppedAt = s.now })
			s.ecs.reclaim(s.spare)
		},
		"the pod ends with no node, and its status is wiped": func(s poolScript) {
			r := s.create("pod")
			s.untilHeld(r)
			s.node.kill()
			s.tamper(r, true)
			s.finishSpare()
			s.startProcess()
		},
		"both records of a running pod are lost": func(s poolScript) {
			s.pod = s.create("pod")
			s.untilHeld(s.pod)
			s.killNodeAndLoseState()
			s.startProcess()
			s.runFor(3 * time.Minute)
			s.finishSpare()
		},
		"a new leader can reach no agent, and its cache lacks the seal": func(s poolScript) {
			r := s.create("pod")
			s.untilHeld(r)
			s.kube.cacheAsOf, s.kube.watchFrom = r.CreationTimestamp.Add(-time.Second), s.now.Add(4*time.Minute)
			s.calm, s.spare.agent.unreachable = false, true
			s.failOver()
			s.runFor(5 * time.Minute)
			s.finishSpare()
		},
		"a pod is created with another's seal, which a new leader sees first": func(s poolScript) {
			r := s.create("pod")
			s.untilHeld(r)
			s.node.kill()
			thief, stolen := s.create("thief"), r.state
			stolen.UID, thief.forged = thief.UID, true
			s.kube.update(thief, func(pod *corev1.Pod) { pod.Annotations[podstate.Annotation] = stolen.Encode() })
			s.kube.cacheAsOf, s.kube.watchFrom = r.CreationTimestamp.Add(-time.Second), s.now.Add(3*time.Minute)
			s.startProcess()
			s.node.driver.PodChanged(thief.Pod)
			s.runFor(5 * time.Minute)
			s.finishSpare()
		},
	} {
		t.Run(name, func(t *testing.T) {
			lost := 0
			for seed := range uint64(10) {
				s := newPoolScript(t, seed)
				play(s)
				s.finish(t, name)
				lost += s.seen["claim lost to another"]
			}
			if strings.HasPrefix(name, "a deposed leader") && lost == 0 {
				t.Error("no claim was lost")
			}
		})
	}
}
