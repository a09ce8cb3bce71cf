package e2e

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/localaws"
)

// restartAtOnce spares a killed node's successor the wait for the leader lease.
const restartAtOnce = "--leader-elect=false"

var nextTryPattern = regexp.MustCompile(`next try at ([^)]+)\)`)

// statedNextTry is the time that the pod's status gives, or zero.
func statedNextTry(pod *corev1.Pod) (at time.Time) {
	if match := nextTryPattern.FindStringSubmatch(pod.Status.Message); match != nil {
		at, _ = time.Parse(time.RFC3339, match[1])
	}
	return at
}

func triesAgainAfter(after time.Time) condition {
	return func(pod *corev1.Pod) bool { return statedNextTry(pod).After(after) }
}

// podWithSpec is a pod's manifest, from the fields of its spec in YAML's flow style.
func podWithSpec(name, fields string) string {
	return fmt.Sprintf("---\n{apiVersion: v1, kind: Pod, metadata: {name: %s}, spec: {%s}}\n", name, fields)
}

// startsOf counts the tasks in which a container of the pod really started.
func (e *env) startsOf(pod *corev1.Pod, container string) (n int) {
	for _, info := range e.tasks(pod) {
		if !info.Container(container).StartedAt.IsZero() {
			n++
		}
	}
	return n
}

// expectNoRefusedWrite fails the test if the API server has refused a status.
func (e *env) expectNoRefusedWrite() {
	e.t.Helper()
	expect(e.t, "refused writes", e.metric("pod_writes_total", "result=error"), 0)
}

func launchOfPod(pod *corev1.Pod) func(localaws.Request) bool {
	return func(r localaws.Request) bool {
		return r.Operation == "RunTask" && strings.Contains(r.Body, string(pod.UID))
	}
}

func TestEveryFailureToProvisionIsRetried(t *testing.T) {
	e := start(t, options{noNode: true})
	cases := []struct {
		name          string
		call          localaws.Failure
		start         localaws.StartFailure
		reason, words string
	}{
		{name: "throttled", call: localaws.Throttle, reason: "LaunchThrottled", words: "Rate exceeded"},
		{name: "ec2-throttled", call: localaws.RequestLimitExceeded, reason: "LaunchThrottled", words: "Request"},
		{name: "server-error", call: localaws.ServerError, reason: "AWSUnavailable", words: "ServerException"},
		{name: "no-capacity", call: localaws.NoCapacity, reason: "FargateCapacityUnavailable", words: "Capacity is unavailable at this time"},
		{name: "quota", call: localaws.VCPUQuotaReached, reason: "FargateQuotaExceeded", words: "limit on the number of vCPUs"},
		{name: "denied", call: localaws.AccessDenied, reason: "LaunchDenied", words: "not authorized to perform: ecs:RunTask"},
		{name: "no-address", start: localaws.SubnetExhausted, reason: "SubnetExhausted", words: "InsufficientFreeAddressesInSubnet"},
		{name: "eni-timeout", start: localaws.ENITimeout, reason: "LaunchFailed", words: "network interface"},
		{name: "no-registry-auth", start: localaws.ResourceInitialization, reason: "ErrImagePull", words: "ResourceInitializationError"},
		{name: "no-image", start: localaws.ImagePull, reason: "ErrImagePull", words: "CannotPullContainerError"},
	}
	var manifests string
	for _, c := range cases {
		manifests += podWithSpec(c.name, "restartPolicy: Never, containers: [{name: main, image: busybox, command: ['true']}]")
	}
	e.apply(manifests)
	undo := map[string]func(){}
	for _, c := range cases {
		pod := e.pod(c.name)
		ofPod := func(info localaws.TaskInfo) bool { return strings.Contains(info.Group, string(pod.UID)) }
		if c.call != "" {
			undo[c.name] = e.AWS.FailCalls(localaws.CallFault{Target: "RunTask", Failure: c.call, Match: launchOfPod(pod)})
		} else {
			undo[c.name] = e.AWS.FailStarts(localaws.StartFault{Failure: c.start, Match: ofPod})
		}
	}
	e.startNode()

	for _, c := range cases {
		v := e.waitSeen(c.name, triesAgainAfter(time.Time{}))
		if c.name == "no-image" {
			e.waitSeen(c.name, waitingFor("ImagePullBackOff"))
		}
		undo[c.name]()
		if v.Status.Phase != corev1.PodPending || v.Status.Reason != c.reason || !waitingFor(c.reason)(v.Pod) || !strings.Contains(v.Status.Message, c.words) {
			t.Errorf("%s is %s with %s: %q; want Pending with %s and %q", c.name, v.Status.Phase, v.Status.Reason, v.Status.Message, c.reason, c.words)
		}
		// A slow machine sees the status later, which only shortens this.
		if wait := statedNextTry(v.Pod).Sub(v.SeenAt); wait > 10*time.Second {
			t.Errorf("%s: the first retry is %s away", c.name, wait)
		}
	}
	for _, c := range cases {
		pod := e.waitPod(c.name, ended)
		expect(t, c.name, outcome(pod), "Succeeded Completed 0")
		expect(t, c.name+": starts", e.startsOf(pod, "main"), 1)
		expect(t, c.name+": restarts", pod.Status.ContainerStatuses[0].RestartCount, 0)
		expect(t, c.name+": the old cause", pod.Status.Reason+pod.Status.Message, "")
		e.never(c.name, "Failed", inPhase(corev1.PodFailed))
	}
	if tasks := e.tasks(e.pod("no-address")); tasks[0].Subnet == tasks[1].Subnet {
		t.Errorf("the full subnet %s was tried twice in a row", tasks[0].Subnet)
	}
	e.expectNoRefusedWrite()
}

// No task starts while the short timeout is set, so a slow machine cannot miss it.
func TestATaskThatHangsIsReplaced(t *testing.T) {
	e := start(t, options{noNode: true, flags: []string{restartAtOnce}})
	release := e.AWS.HoldPending(nil)
	e.startNode("--start-timeout=1s")
	e.run("hangs", corev1.RestartPolicyNever, "true")
	v := e.waitSeen("hangs", triesAgainAfter(time.Time{}))
	if v.Status.Reason != "TaskStartTimeout" || !waitingFor("TaskStartTimeout")(v.Pod) || !strings.Contains(v.Status.Message, "started no container") {
		t.Errorf("the pod waits with %s: %q", v.Status.Reason, v.Status.Message)
	}
	expect(t, "why the hung task stopped", e.waitTaskByARN(e.tasks(v.Pod)[0].ARN, "STOPPED").StoppedReason, "fargate-kubelet: StartTimeout")
	e.expectNoRefusedWrite()

	e.restartNode("--start-timeout=1h")
	release()
	pod := e.waitPod("hangs", ended)
	expect(t, "end", outcome(pod), "Succeeded Completed 0")
	expect(t, "starts", e.startsOf(pod, "main"), 1)
	expect(t, "restarts", pod.Status.ContainerStatuses[0].RestartCount, 0)
	expect(t, "the old cause", pod.Status.Reason+pod.Status.Message, "")
	e.never("hangs", "Failed", inPhase(corev1.PodFailed))
}

func TestBackOffSurvivesARestartAndEndsWhenAnObjectAppears(t *testing.T) {
	e := start(t, options{flags: []string{restartAtOnce}})
	undo := e.AWS.RefuseLaunches(localaws.NoCapacity, localaws.UntilCleared)
	e.apply(podWithSpec("refused", "containers: [{name: main, image: nginx}]") +
		podWithSpec("unconfigured", "containers: [{name: main, image: nginx, envFrom: [{configMapRef: {name: settings}}]}]"))
	thirdWait := func(name string) (pod *corev1.Pod, due time.Time) {
		for range 3 {
			pod = e.waitSeen(name, triesAgainAfter(due)).Pod
			due = statedNextTry(pod)
		}
		return pod, due
	}
	refused, due := thirdWait("refused")
	e.node.Kill()
	undo()
	e.restartNode()

	unconfigured := e.waitPod("unconfigured", triesAgainAfter(time.Now().Add(8*time.Second)))
	if !waitingFor("CreateContainerConfigError")(unconfigured) || !strings.Contains(unconfigured.Status.Message, "settings") {
		t.Errorf("the status does not name the ConfigMap: %s: %s", unconfigured.Status.Reason, unconfigured.Status.Message)
	}
	expect(t, "tasks without the ConfigMap", len(e.tasks(unconfigured)), 0)
	e.kubectl("create", "configmap", "settings", "--from-literal=MODE=fast")
	appearedAt := time.Now()
	launched := e.task(e.waitPod("unconfigured", ready))
	expect(t, "MODE", environment(launched, "main")["MODE"], "fast")
	if planned := statedNextTry(unconfigured); planned.Sub(appearedAt) > 5*time.Second && !launched.CreatedAt.Before(planned) {
		t.Errorf("the ConfigMap appeared at %s, but the pod waited for its next try at %s", appearedAt, planned)
	}

	e.waitPod("refused", ready)
	if at := e.task(refused).CreatedAt; at.Before(due) {
		t.Errorf("the restarted node launched at %s, before the stated %s", at, due)
	}
}

func TestStartFailsBriefly(t *testing.T) {
	const pods, selector = 20, "job-name=brief"
	e := start(t, options{aws: localaws.Config{TimeScale: 0.05}})
	undo := e.AWS.RefuseLaunches(localaws.Throttle, localaws.UntilCleared)
	e.apply(jobWithSpec("brief", "completions: 20, parallelism: 20, backoffLimit: 0", corev1.RestartPolicyNever, "sleep 5; echo done"))
	for _, pod := range e.waitPods(selector, pods, waitingFor("LaunchThrottled")) {
		if event := e.waitEvent(pod, "FailedCreatePodSandBox"); event.Type != corev1.EventTypeWarning || !strings.Contains(event.Message, "Rate exceeded") {
			t.Errorf("pod %s has the %s Event %q", pod.Name, event.Type, event.Message)
		}
	}

	// Left to their own back-off, the pods would now make some seven calls a second.
	const slowest, calls = 2, 12
	e.eventually("launches to slow down", func() bool { return e.metric("launch_rate_limit") == slowest })
	from, before := time.Now(), e.AWS.Calls("RunTask")
	e.eventually("more tries", func() bool { return e.AWS.Calls("RunTask") >= before+calls })
	made := e.AWS.Calls("RunTask") - before
	if took := time.Since(from); float64(made) > slowest*took.Seconds()+calls/2 {
		t.Errorf("%d calls in %s, at a limit of %d a second", made, took, slowest)
	}

	e.AWS.LoseReplies("RunTask", 1)
	undo()
	for _, pod := range e.waitPods(selector, pods, inPhase(corev1.PodSucceeded)) {
		expect(t, "starts of "+pod.Name, e.startsOf(pod, "main"), 1)
	}
	expect(t, "the Job", e.waitJobEnd("brief"), "Complete CompletionsReached: 20 succeeded, 0 failed")
	expect(t, "tasks", len(e.AWS.Tasks()), pods)
	expect(t, "pods", len(e.history(selector).Current()), pods)
	e.eventually("the rate to recover", func() bool { return e.metric("launch_rate_limit") == 20 })
}

func TestWhatCanNeverRunNamesItsField(t *testing.T) {
	e := start(t, options{})
	const plain = "containers: [{name: main, image: nginx}]"
	fields := map[string]string{"large": "resources", "privileged": "securityContext.privileged", "network": "spec.hostNetwork", "path": "hostPath", "app=daemon": "DaemonSet"}
	e.apply(podWithSpec("large", "containers: [{name: main, image: nginx, resources: {requests: {cpu: 500}}}]") +
		podWithSpec("privileged", "containers: [{name: main, image: nginx, securityContext: {privileged: true}}]") +
		podWithSpec("network", "hostNetwork: true, "+plain) +
		podWithSpec("path", "volumes: [{name: v, hostPath: {path: /var}}], containers: [{name: main, image: nginx, volumeMounts: [{name: v, mountPath: /v}]}]") + `---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: daemon}
spec:
  selector: {matchLabels: {app: daemon}}
  template: {metadata: {labels: {app: daemon}}, spec: {` + plain + `}}
`)
	for selector, field := range fields {
		pod := e.waitPod(selector, waitingFor("UnsupportedPodSpec"))
		if pod.Status.Phase != corev1.PodPending || !strings.Contains(pod.Status.Message, field) || !statedNextTry(pod).IsZero() {
			t.Errorf("%s is %s with %q, want Pending, %s named and no next try", selector, pod.Status.Phase, pod.Status.Message, field)
		}
		e.waitEvent(pod, "UnsupportedPodSpec")
	}
	expect(t, "kubectl", e.columns("large"), "0/1 UnsupportedPodSpec 0")
	e.kubectl("delete", "pod", "large")
	if i := slices.IndexFunc(e.AWS.Requests(), func(r localaws.Request) bool {
		return r.Operation == "RunTask" || strings.HasSuffix(r.Operation, "TaskDefinition")
	}); i >= 0 {
		t.Errorf("the node called %s", e.AWS.Requests()[i].Operation)
	}
}
