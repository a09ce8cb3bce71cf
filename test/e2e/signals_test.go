package e2e

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/registry"
)

func (e *env) logIsExactly(pod *corev1.Pod, container string, want ...string) {
	e.t.Helper()
	e.waitLog(pod, container, want[len(want)-1])
	if got := e.logs(pod, container); !slices.Equal(got, want) {
		e.t.Errorf("container %s of pod %s logged %q, want %q", container, pod.Name, got, want)
	}
}

func TestSignalsFromInsideBelongToTheProgram(t *testing.T) {
	e := start(t, options{real: true})
	e.apply(`
apiVersion: v1
kind: Pod
metadata: {name: dump}
spec:
  restartPolicy: Never
  containers:
    - name: main
      image: busybox:1.36
      command:
        - sh
        - -c
        - |
          trap 'echo dump; touch /tmp/dumped' QUIT
          trap 'echo reload; touch /tmp/reloaded' HUP
          kill -3 1
          until test -f /tmp/dumped -a -f /tmp/reloaded; do sleep 0.1; done
          echo still running; test ! -f /tmp/stop
      lifecycle: {preStop: {exec: {command: [touch, /tmp/stop]}}}
---
apiVersion: v1
kind: Pod
metadata: {name: sidecar}
spec:
  restartPolicy: Never
  volumes: [{name: run, emptyDir: {}}]
  initContainers:
    - name: side
      image: busybox:1.36
      restartPolicy: Always
      command:
        - sh
        - -c
        - |
          trap 'exit 0' TERM
          if mkdir /x/once; then until test -f /x/main; do sleep 0.1; done; kill 1; else touch /x/again; fi
          sleep 600 & wait
      volumeMounts: [{name: run, mountPath: /x}]
  containers:
    - name: main
      image: busybox:1.36
      command: [sh, -c, 'trap "echo cut short; exit 0" TERM; touch /x/main; until test -f /x/again; do sleep 0.1; done; echo work done']
      volumeMounts: [{name: run, mountPath: /x}]
`)
	e.waitLog(e.waitPod("dump", ready), "main", "dump")
	e.kubectl("exec", "dump", "--", "kill", "-HUP", "1")
	e.logIsExactly(e.waitPod("dump", inPhase(corev1.PodSucceeded)), "main", "dump", "reload", "still running")

	pod := e.waitPod("sidecar", inPhase(corev1.PodSucceeded))
	e.logIsExactly(pod, "main", "work done")
	if restarts := pod.Status.InitContainerStatuses[0].RestartCount; restarts != 1 {
		t.Errorf("the sidecar restarted %d times", restarts)
	}
}

// The pods give a command, so the node does not read the image, and only ECS knows its STOPSIGNAL.
func TestAStopRunsPreStopWhateverTheStopSignal(t *testing.T) {
	e := start(t, options{real: true})
	must(t, e.Registry.Add("winch:1", registry.Image{Base: "busybox:1.36", StopSignal: "SIGWINCH"}))
	for _, name := range []string{"deleted", "stopped"} {
		e.apply(`
apiVersion: v1
kind: Pod
metadata: {name: ` + name + `}
spec:
  terminationGracePeriodSeconds: 100
  containers:
    - name: main
      image: winch:1
      command: [sh, -c, 'trap "cat /tmp/hook; echo signalled; exit 0" WINCH; echo up; sleep 600 & wait']
      lifecycle: {preStop: {exec: {command: [sh, -c, 'sleep 0.3; echo preStop >/tmp/hook']}}}
`)
	}
	deleted, stopped := e.waitPod("deleted", ready), e.waitPod("stopped", ready)
	e.waitLog(deleted, "main", "up")
	e.waitLog(stopped, "main", "up")

	e.kubectl("delete", "pod", "deleted", "--wait=false")
	e.waitGone(deleted)
	e.logIsExactly(deleted, "main", "up", "preStop", "signalled")

	e.node.Kill()
	must(t, e.AWS.StopTask(e.task(stopped).ARN, "stopped from outside"))
	e.waitTask(stopped, "STOPPED")
	e.logIsExactly(stopped, "main", "up", "preStop", "signalled")
}

func TestWorkThatAnOutsideStopCutsShortIsDoneAgain(t *testing.T) {
	e := start(t, options{real: true})
	e.run("work", corev1.RestartPolicyOnFailure, `trap "exit 0" TERM; echo up; sleep 600 & wait`)
	pod := e.waitPod("work", ready)
	e.waitLog(pod, "main", "up")
	must(t, e.AWS.StopTask(e.task(pod).ARN, "stopped from outside"))
	pod = e.waitPod("work", func(p *corev1.Pod) bool {
		return p.Status.Phase == corev1.PodSucceeded || ready(p) && p.Status.ContainerStatuses[0].RestartCount == 1
	})
	if pod.Status.Phase != corev1.PodRunning {
		t.Errorf("the pod is %s", pod.Status.Phase)
	}
}

func TestPostStartHoldsTheNextContainerBack(t *testing.T) {
	e := start(t, options{real: true})
	e.apply(`
apiVersion: v1
kind: Pod
metadata: {name: meshed}
spec:
  restartPolicy: Never
  volumes: [{name: run, emptyDir: {}}]
  containers:
    - name: proxy
      image: busybox:1.36
      command: [sh, -c, 'until test -f /x/done; do sleep 0.1; done']
      lifecycle: {postStart: {exec: {command: [sh, -c, 'sleep 1; echo proxy was up >/x/up']}}}
      volumeMounts: [{name: run, mountPath: /x}]
    - name: app
      image: busybox:1.36
      command: [sh, -c, 'cat /x/up; touch /x/done']
      volumeMounts: [{name: run, mountPath: /x}]
`)
	e.logIsExactly(e.waitPod("meshed", inPhase(corev1.PodSucceeded)), "app", "proxy was up")
}
