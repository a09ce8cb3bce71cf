package main

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/fargate-kubelet/fargate-kubelet/internal/podstate"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// lives are wrapped pods that start cold, one of each kind for each run. Jobs end by themselves, and servers are deleted.
type lives struct {
	*rig
	jobs, servers []*corev1.Pod
}

func (r *rig) beginLives() *lives {
	server := job()
	server.Spec.RestartPolicy = corev1.RestartPolicyAlways
	c := &server.Spec.Containers[0]
	c.Command = []string{"sh", "-c", "trap exit TERM; httpd -f -p 8080 & wait"}
	c.ReadinessProbe = &corev1.Probe{ProbeHandler: corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(8080)}}, InitialDelaySeconds: 1}
	return &lives{r, r.create(*runs, job()), r.create(*runs, server)}
}

func (l *lives) end() {
	l.awaitReady(slices.Concat(l.jobs, l.servers))
	for _, job := range l.jobs {
		must(l.call(job).Close())
	}
	l.delete(l.servers, metav1.DeleteOptions{})
}

// report reads the count of writes that the node keeps in each pod's state, as it was when the pod went.
func (l *lives) report() {
	l.awaitTasks(l.jobs, task.StatusStopped)
	l.awaitSteady(l.writes)
	l.delete(l.jobs, metav1.DeleteOptions{})
	for _, kind := range []struct {
		name string
		pods []*corev1.Pod
	}{{"a job", l.jobs}, {"a probed server", l.servers}} {
		l.awaitAll("pods to go", kind.pods, func(s sight) bool { return s.gone })
		f := medianOfRuns(func(run int) figures {
			state, err := podstate.Parse(l.watcher.sight(kind.pods[run]).state, kind.pods[run].UID)
			must(err)
			return figures{"writes": float64(state.Seq)}
		})
		report(fmt.Sprintf("status writes for %s", kind.name), "%.0f %s", f["writes"], target("5", f["writes"] <= 5))
	}
}
