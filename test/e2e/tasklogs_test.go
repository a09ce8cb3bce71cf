package e2e

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/localaws"
)

func TestLogsComeFromTheTask(t *testing.T) {
	e := start(t, options{real: true})
	e.AWS.Outage("GetLogEvents", localaws.AccessDenied)
	e.apply(cuedPod("p", `
  initContainers: [{name: init, BOX, command: [sh, -c, 'echo prepared >&2']}]
  containers:
  - name: main
    BOX
    command: [sh, -c, 'echo line 1; CUE(9001); echo; head -c 300000 /dev/zero | tr "\0" x; echo; printf unfinished; exit 1']
    securityContext: {runAsUser: 1000, readOnlyRootFilesystem: true}`) + cuedPod("job", `
  restartPolicy: Never
  containers: [{name: main, BOX, command: [sh, -c, 'echo line 1; CUE(9001); seq 2 2000 | sed "s/^/line /"']}]`))
	pod, job := e.waitPod("p", ready), e.waitPod("job", ready)
	e.expectLogs("prepared\n", "p", "-c", "init")
	first, rest := e.followLogs("p", "main")
	expect(t, "the line so far", first, "line 1\n")
	e.cue(pod, 9001)
	lastWords := "\n" + strings.Repeat("x", 300000) + "\nunfinished"
	expect(t, "the follower has the run's last words", rest() == lastWords, true)
	e.waitPod("p", readyAfterRestarts(1))
	e.waitLogs("line 1\n", "p", "-c", "main")
	expect(t, "the previous log is whole", e.kubectl("logs", "p", "-c", "main", "--previous") == first+lastWords, true)
	e.expectLogs("unfinished", "p", "-c", "main", "--previous", "--tail=1")

	_, rest = e.followLogs("job", "main")
	e.cue(job, 9001)
	expect(t, "the lines followed to the task's end", rest(), numberedLines(2, 2000))
	expect(t, "reads of CloudWatch Logs", e.AWS.Calls("GetLogEvents"), 0)
}

func TestTheLogIsWholeAsSoonAsAPodHasSucceeded(t *testing.T) {
	e := start(t, options{real: true})
	// The log driver sends a batch every 5 s.
	e.AWS.DelayLogs(5 * time.Second)
	e.apply(cuedPod("job", `
  restartPolicy: Never
  containers: [{name: main, BOX, command: [sh, -c, 'seq 1 2000 | sed "s/^/line /"']}]`))
	e.waitPod("job", inPhase(corev1.PodSucceeded))
	e.expectLogs(numberedLines(1, 2000), "job")
}
