package e2e

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"path"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/pod/taskdef"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/localaws"
)

func numberedLines(from, to int) string {
	var text strings.Builder
	for n := from; n <= to; n++ {
		fmt.Fprintln(&text, "line", n)
	}
	return text.String()
}

func (e *env) expectLogs(want string, args ...string) {
	e.t.Helper()
	expect(e.t, "kubectl logs "+strings.Join(args, " "), e.kubectl(append([]string{"logs"}, args...)...), want)
}

func (e *env) expectLogsRefused(words string, args ...string) {
	e.t.Helper()
	if out, err := e.tryKubectl("", append([]string{"logs"}, args...)...); err == nil || !strings.Contains(out, words) {
		e.t.Errorf("kubectl logs %v: got %q and %v, want an error with %q", args, out, err, words)
	}
}

// followLogs runs kubectl logs -f until its first line. rest waits for its end, and returns what came after.
func (e *env) followLogs(pod, container string) (first string, rest func() string) {
	e.t.Helper()
	ctx, cancel := context.WithTimeout(e.t.Context(), patience)
	e.t.Cleanup(cancel)
	cmd := e.Plane.Kubectl(ctx, "--namespace", e.namespace, "logs", "-f", pod, "-c", container)
	stdout, err := cmd.StdoutPipe()
	must(e.t, err)
	cmd.Stderr = cmd.Stdout
	must(e.t, cmd.Start())
	reader := bufio.NewReader(stdout)
	first, err = reader.ReadString('\n')
	must(e.t, err)
	return first, func() string {
		e.t.Helper()
		text, err := io.ReadAll(reader)
		must(e.t, err)
		must(e.t, cmd.Wait())
		return string(text)
	}
}

func TestLogsOfRealContainers(t *testing.T) {
	for name, flags := range map[string][]string{"wrapped": nil, "plain": {"--launcher-image="}} {
		t.Run(name, func(t *testing.T) {
			e := start(t, options{real: true, flags: flags})
			e.apply(cuedPod("counts", `
  restartPolicy: Never
  initContainers:
  - {name: init, BOX, command: [sh, -c, 'echo prepared >&2']}
  - {name: silent, BOX, command: ["true"]}
  - {name: long, BOX, command: [sh, -c, 'head -c 300000 /dev/zero | tr "\0" x; echo']}
  containers: [{name: main, BOX, command: [sh, -c, 'echo line 1; CUE(9001); for n in $(seq 2 30); do echo "line $n"; sleep 0.05; done']}]`) + cuedPod("crashes", `
  containers: [{name: main, BOX, command: [sh, -c, 'cat /proc/sys/kernel/random/uuid; CUE(9001); exit 1']}]`))
			pod := e.waitPod("counts", inPhase(corev1.PodRunning))
			first, rest := e.followLogs("counts", "main")
			expect(t, "the line so far", first, "line 1\n")

			crashes := e.waitPod("crashes", ready)
			firstRun, restOfRun := e.followLogs("crashes", "main")
			e.expectLogsRefused("previous terminated container", "crashes", "--previous")
			e.AWS.EmptyLogPages(3)
			// The log driver sends a batch every 5 s, so a prompt line says little about the next.
			undo := e.AWS.DelayLogs(8 * time.Second)
			e.cue(pod, 9001)
			e.cue(crashes, 9001)
			expect(t, "the lines followed", rest(), numberedLines(2, 30))
			expect(t, "a follower stays with its run", restOfRun(), "")
			undo()

			e.waitPod("counts", inPhase(corev1.PodSucceeded))
			e.waitPod("crashes", readyAfterRestarts(1))
			// With no channel, a wrapped pod's runs come from CloudWatch Logs too.
			e.restartNode(deadPort)
			e.eventually("the new node to serve logs", func() bool {
				_, err := e.tryKubectl("", "logs", "counts", "-c", "init")
				return err == nil
			})
			e.expectLogs(firstRun, "crashes", "--previous")
			if secondRun, _ := e.followLogs("crashes", "main"); secondRun == firstRun || len(secondRun) != len(firstRun) {
				t.Errorf("the first run logged %q, and the second %q", firstRun, secondRun)
			}
			e.expectLogs("prepared\n", "counts", "-c", "init")
			e.expectLogs("", "counts", "-c", "silent")
			long := e.kubectl("logs", "counts", "-c", "long")
			expect(t, "the bytes and lines of one long line", fmt.Sprint(len(long), strings.Count(long, "\n")), "300001 1")
			e.expectLogs(numberedLines(1, 30), "counts", "-c", "main", "-f", "--since=1h")
			e.expectLogs(numberedLines(29, 30), "counts", "-c", "main", "--tail=2")
			e.expectLogs("line 1\nli", "counts", "-c", "main", "--limit-bytes=9")
			e.expectLogs("", "counts", "-c", "main", "--since-time="+time.Now().Format(time.RFC3339))
			stamped := e.kubectl("logs", "counts", "-c", "main", "--tail=2", "--timestamps")
			if !regexp.MustCompile(`^\S+T\S+\.\d{9}Z line 29\n\S+Z line 30\n$`).MatchString(stamped) {
				t.Errorf("with timestamps: %q", stamped)
			}
		})
	}
}

func TestLogsOfARestartedSidecar(t *testing.T) {
	e := start(t, options{real: true})
	e.apply(cuedPod("p", `
  initContainers: [{name: side, BOX, restartPolicy: Always, command: [sh, -c, 'sleep 1; echo hello; CUE(9001); echo goodbye; sleep 2']}]
  containers: [{name: main, BOX, command: [sh, -c, 'FOREVER']}]`))
	pod := e.waitPod("p", ready)
	_, rest := e.followLogs("p", "side")
	e.cue(pod, 9001)
	expect(t, "the rest of the first run", rest(), "goodbye\n")
	e.waitPod("p", func(pod *corev1.Pod) bool { return pod.Status.InitContainerStatuses[0].RestartCount == 1 })
	e.expectLogs("hello\ngoodbye\n", "p", "-c", "side", "--previous")
	e.eventually("the second run's own line, and no other", func() bool { return e.kubectl("logs", "p", "-c", "side") == "hello\n" })

	e.restartNode(deadPort)
	e.waitLogs("hello\ngoodbye\n", "p", "-c", "side", "--previous")
	e.waitLogs("hello\n", "p", "-c", "side")
	expect(t, "CloudWatch Logs serves a lost channel", e.AWS.Calls("GetLogEvents") > 0, true)
}

func TestFiftyFollowersShareTheAccountsLimit(t *testing.T) {
	e := start(t, options{aws: localaws.Config{LogReadRate: 25}, flags: []string{eventsOnly, "--log-read-rate=20"}})
	release := e.AWS.HoldPending(func(localaws.TaskInfo) bool { return true })
	e.run("p", corev1.RestartPolicyNever, forever)
	e.waitPod("p", waitingFor("ContainerCreating"))
	e.expectLogsRefused("is waiting to start: ContainerCreating", "p")
	release()
	arn := e.task(e.waitPod("p", ready)).ARN
	undo := e.AWS.Outage("GetLogEvents", localaws.AccessDenied)
	e.expectLogsRefused("allow logs:GetLogEvents", "p")
	undo()
	write := func(from, to int) {
		for line := range strings.Lines(numberedLines(from, to)) {
			e.AWS.AppendLog(localaws.LogGroup, taskdef.LogStream(path.Base(arn), "main"), time.Now(), strings.TrimSpace(line))
		}
	}

	write(1, 10)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	var following, finished sync.WaitGroup
	defer finished.Wait()
	for range 50 {
		following.Add(1)
		finished.Go(func() {
			stream, err := e.pods().GetLogs("p", &corev1.PodLogOptions{Follow: true}).Stream(ctx)
			if following.Done(); err != nil {
				t.Error(err)
				return
			}
			defer stream.Close()
			if text, err := io.ReadAll(stream); err != nil || string(text) != numberedLines(1, 20) {
				t.Errorf("a follower got %q and %v", text, err)
			}
		})
	}
	following.Wait()
	e.run("other", corev1.RestartPolicyNever, forever)
	e.waitPod("other", ready)
	e.expectLogs("line 10\n", "p", "--tail=1")
	write(11, 20)
	must(t, e.AWS.ExitContainer(arn, "main", 0))
	finished.Wait()
	expect(t, "throttled reads", e.AWS.Throttles(localaws.Logs), 0)
}
