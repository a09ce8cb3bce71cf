//go:build linux

package e2e

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/remotecommand"
)

const attachPods = `
apiVersion: v1
kind: Pod
metadata: {name: shells}
spec:
  terminationGracePeriodSeconds: 1
  securityContext: {runAsUser: 1234}
  containers:
  - {name: build, image: "busybox:1.36", command: [sh], stdin: true}
  - {name: console, image: "busybox:1.36", command: [sh], stdin: true, stdinOnce: true, tty: true}
  - {name: clock, image: "busybox:1.36", command: [sh, -c, "cat /dev/stdin && while sleep 0.2; do echo tick >/proc/1/fd/1; done"]}
  - {name: filter, image: "busybox:1.36", command: [sh, -c, "echo got $(cat); exit 1"], stdin: true, stdinOnce: true}
`

func TestAttach(t *testing.T) {
	e := start(t, options{real: true})
	e.apply(attachPods)
	e.waitPod("shells", ready)
	e.eventually("the node to serve streams", func() bool {
		_, err := e.tryKubectl("", "exec", "shells", "-c", "build", "--", "true")
		return err == nil
	})
	for run, protocol := range []string{"WebSocket", "SPDY"} {
		webSockets := protocol == "WebSocket"
		e.runStreamer(protocol+"/commands for a shell", webSockets, streamer.checkShellCommands)
		e.runStreamer(protocol+"/no stdin", webSockets, streamer.checkWatch)
		e.runStreamer(protocol+"/reattach", webSockets, streamer.checkReattach)
		e.runStreamer(protocol+"/restart", webSockets, func(s streamer) { s.checkFreshStdin(int32(run)) })
		e.runStreamer(protocol+"/run -i", webSockets, streamer.checkRunWithInput)
		e.runStreamer(protocol+"/run -it", webSockets, streamer.checkRunInTerminal)
	}
	for _, c := range e.pod("shells").Status.ContainerStatuses {
		if c.Name != "filter" && c.RestartCount > 0 {
			t.Errorf("container %s did not outlive its clients: %+v", c.Name, c.LastTerminationState)
		}
	}
}

// checkShellCommands does as GitLab Runner does: one attach for each command, with only stdin.
func (s streamer) checkShellCommands() {
	address := s.client.CoreV1().RESTClient().Post().Namespace(s.namespace).Resource("pods").Name("shells").SubResource("attach").
		VersionedParams(&corev1.PodAttachOptions{Container: "build", Stdin: true}, scheme.ParameterCodec).URL()
	executor, err := remotecommand.NewSPDYExecutor(s.Plane.RESTConfig(), http.MethodPost, address)
	if s.webSockets {
		executor, err = remotecommand.NewWebSocketExecutor(s.Plane.RESTConfig(), http.MethodGet, address.String())
	}
	must(s.t, err)
	ctx, cancel := context.WithTimeout(s.t.Context(), patience)
	defer cancel()
	var want []string
	for step := range 40 {
		line := fmt.Sprint("step ", s.webSockets, " ", step)
		must(s.t, executor.StreamWithContext(ctx, remotecommand.StreamOptions{Stdin: strings.NewReader("echo " + line + " >/dev/stdout\n")}))
		want = append(want, line)
	}
	if _, stderr, code := s.call(fmt.Append(nil, "echo done ", s.webSockets, " as $(id -u) >/dev/stderr\n"), "attach", "-i", "shells", "-c", "build"); code != 0 {
		s.t.Errorf("kubectl attach gave code %d and %q", code, stderr)
	}
	pod := s.pod("shells")
	s.waitLog(pod, "build", want[len(want)-1])
	s.waitLog(pod, "build", fmt.Sprint("done ", s.webSockets, " as 1234"))
	got := slices.DeleteFunc(s.logs(pod, "build"), func(line string) bool { return !strings.HasPrefix(line, fmt.Sprint("step ", s.webSockets)) })
	if !slices.Equal(got, want) {
		s.t.Errorf("the log has %q", got)
	}
}

func (s streamer) checkWatch() {
	cmd := s.command("attach", "-i", "shells", "-c", "clock")
	output, err := cmd.StdoutPipe()
	must(s.t, err)
	s.background(cmd)
	// Its stdin has ended, which must not detach it.
	for lines, i := bufio.NewReader(output), 0; i < 3; i++ {
		readUntil(s.t, lines, "tick")
	}
}

func (s streamer) checkReattach() {
	args := []string{"attach", "-it", "shells", "-c", "console"}
	term, kill := s.startInTerminal(s.command(args...))
	term.press(fmt.Sprint("kept=", s.webSockets, "; echo set $((6*7)) >/dev/stdout\n"))
	readUntil(s.t, term.screen, "set 42")
	kill()
	term, _ = s.startInTerminal(s.command(args...))
	term.press("echo kept $kept\n")
	readUntil(s.t, term.screen, fmt.Sprint("kept ", s.webSockets))
}

func (s streamer) checkFreshStdin(run int32) {
	s.waitPod("shells", func(pod *corev1.Pod) bool {
		return slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool {
			return c.Name == "filter" && c.RestartCount == run && c.State.Running != nil
		})
	})
	if stdout, stderr, code := s.call(fmt.Append(nil, run), "attach", "-i", "shells", "-c", "filter"); stdout != fmt.Sprintln("got", run) || code != 0 {
		s.t.Errorf("got %q, %q and code %d", stdout, stderr, code)
	}
}

// runArgs are those of a kubectl run whose pod goes to the test's node.
func (s streamer) runArgs(name, flags string, command ...string) []string {
	pod := map[string]any{"apiVersion": "v1", "kind": "Pod", "spec": map[string]any{}}
	must(s.t, steer(pod, s.nodeName))
	overrides, err := json.Marshal(pod)
	must(s.t, err)
	return append([]string{
		"run", fmt.Sprint(name, "-", s.webSockets), flags, "--rm", "--quiet", "--restart=Never", "--image=busybox:1.36", "--overrides=" + string(overrides), "--",
	}, command...)
}

func (s streamer) checkRunWithInput() {
	data := randomBytes(3 << 20)
	stdout, stderr, code := s.call(data, s.runArgs("pipe", "-i", "sh", "-c", "cat; echo done >&2; exit 42")...)
	if stdout != string(data) || !strings.HasPrefix(stderr, "done\n") || code != 42 {
		s.t.Errorf("got %d of %d bytes, with %q and code %d", len(stdout), len(data), stderr, code)
	}
}

func (s streamer) checkRunInTerminal() {
	cmd := s.command(s.runArgs("shell", "-it", "sh")...)
	term, _ := s.startInTerminal(cmd)
	term.press(waitSize("31 101") + `echo "first $TERM"` + "\n")
	readUntil(s.t, term.screen, "first xterm")
	pod := s.pod(fmt.Sprint("shell-", s.webSockets))
	term.resize(40, 120)
	// Ctrl-C ends the job, and not the shell.
	term.press(waitSize("40 120") + `sh -c 'echo "second $TERM"; exec sleep 1000'` + "\n")
	readUntil(s.t, term.screen, "second xterm")
	term.press("\x03")
	readUntil(s.t, term.screen, "^C")
	term.press("exit 7\n")
	if _ = cmd.Wait(); cmd.ProcessState.ExitCode() != 7 {
		s.t.Errorf("kubectl run ended with %v", cmd.ProcessState)
	}
	s.waitGone(pod)
	if line := s.waitLog(pod, pod.Name, "second xterm"); line != "second xterm" {
		s.t.Errorf("the log has %q", line)
	}
}
