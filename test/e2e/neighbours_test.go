package e2e

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/pause"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/acted"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/localaws"
)

var oddSeed = flag.Uint64("odd.seed", 1, "seed of TestOddPodsHinderNoNeighbour")

// runsOrSaysWhy holds for a pod that has started, or whose first container names what it waits for.
func runsOrSaysWhy(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodRunning || slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool {
		return c.State.Waiting != nil && c.State.Waiting.Message != ""
	})
}

func TestOddPodsHinderNoNeighbour(t *testing.T) {
	agents, random := &acted.Runtime{}, rand.New(rand.NewPCG(*oddSeed, 0))
	e := start(t, options{
		aws:   localaws.Config{Runtime: agents, NoRateLimits: true},
		flags: []string{"--launcher-image=" + sandbox.LauncherImage, eventsOnly},
	})
	e.createOddObjects()
	e.create(e.newPod("steady"))
	steady := e.waitPod("steady", ready)

	// Two agents talk nonsense for as long as the test lasts, as fast as the node will listen.
	talking, hush := context.WithCancel(t.Context())
	var talkers sync.WaitGroup
	defer hush()
	for i := range 2 {
		pod := e.newPod(fmt.Sprint("talker", i))
		pod.Labels = map[string]string{"role": "odd"}
		mountVolume(pod, "lines", corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: linesObject}})
		e.create(pod)
		address, random := e.waitPod(pod.Name, ready).Status.PodIP, rand.New(rand.NewPCG(*oddSeed, uint64(1+i)))
		talkers.Go(func() {
			for pause.For(talking, 10*time.Millisecond) == nil {
				agents.Say(address, oddMessage(random))
			}
		})
	}

	// Beside each kind of odd pod, a neighbour's readiness is followed, and another lives its whole life.
	for round, i := range random.Perm(len(oddities)) {
		e.create(e.oddPod(random, oddities[i], true))
		e.create(e.oddPod(random, oddities[i], false))

		isReady := round%2 == 1
		agents.SetReady(steady.Status.PodIP, isReady)
		name := fmt.Sprint("neighbour", round)
		e.create(e.newPod(name))
		e.waitPod("steady", func(pod *corev1.Pod) bool { return ready(pod) == isReady })
		neighbour := e.waitPod(name, ready)
		e.waitEvent(neighbour, "Started")
		must(t, e.AWS.StopTask(e.task(neighbour).ARN, "by hand"))
		expect(t, name+"'s end", outcome(e.waitPod(name, ended)), "Failed Completed 0")
	}

	odd := e.waitPods("role=odd", 2+2*len(oddities), runsOrSaysWhy)
	for _, pod := range odd {
		if pod.Status.Phase == corev1.PodPending {
			expect(t, "tasks billed for "+pod.Name, len(e.tasks(pod)), 0)
		}
		if events := len(e.events(pod)); events > 100 {
			t.Errorf("pod %s has %d Events", pod.Name, events)
		}
	}
	for _, version := range e.history("role=odd") {
		if size, most := version.Status.Size(), 32<<10+200*len(version.Spec.Containers); size > most {
			t.Fatalf("pod %s had a status of %d bytes, want at most %d", version.Name, size, most)
		}
	}
	expect(t, "refused writes", e.metric("pod_writes_total", "result=refused"), 0)
	if e.metric("sync_lag_seconds_count", "source=agent") < float64(len(oddities)) {
		t.Error("the agents' reports are not timed")
	}

	must(t, e.pods().DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	for _, pod := range odd {
		e.waitGone(pod)
	}
	e.waitNoLiveTask()
	hush()
	talkers.Wait()
}
