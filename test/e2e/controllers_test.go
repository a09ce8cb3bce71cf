package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/localaws"
)

func jobWithSpec(name, fields string, policy corev1.RestartPolicy, script string) string {
	return fmt.Sprintf(`---
{apiVersion: batch/v1, kind: Job, metadata: {name: %s}, spec: {%s,
  template: {spec: {restartPolicy: %s, containers: [{name: main, image: busybox, command: [sh, -c, %q]}]}}}}
`, name, fields, policy, script)
}

// waitJobEnd gives a Job's end, as "Failed BackoffLimitExceeded: 0 succeeded, 2 failed".
func (e *env) waitJobEnd(name string) (end string) {
	e.t.Helper()
	e.eventually("the end of Job "+name, func() bool {
		job, err := e.client.BatchV1().Jobs(e.namespace).Get(e.t.Context(), name, metav1.GetOptions{})
		must(e.t, err)
		for _, c := range job.Status.Conditions {
			if c.Type == batchv1.JobComplete || c.Type == batchv1.JobFailed {
				end = fmt.Sprintf("%s %s: %d succeeded, %d failed", c.Type, c.Reason, job.Status.Succeeded, job.Status.Failed)
			}
		}
		return end != ""
	})
	return end
}

func (e *env) waitNoLiveTask() {
	e.t.Helper()
	e.eventually("every task to stop", func() bool {
		return !slices.ContainsFunc(e.AWS.Tasks(), func(info localaws.TaskInfo) bool { return info.LastStatus != "STOPPED" })
	})
}

// writeStatusAsOther patches a pod's status as another controller or provider would.
func (e *env) writeStatusAsOther(name, status string) *corev1.Pod {
	e.t.Helper()
	pod, err := e.pods().Patch(e.t.Context(), name, types.StrategicMergePatchType, []byte(`{"status":`+status+`}`), metav1.PatchOptions{}, "status")
	must(e.t, err)
	return pod
}

func TestRolloutEvictionAndDrain(t *testing.T) {
	const selector = "app=nginx"
	e := start(t, options{flags: []string{eventsOnly}})
	e.apply(nginxDeployment(2) + `---
{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: nginx}, spec: {minAvailable: 2, selector: {matchLabels: {app: nginx}}}}`)
	old := e.waitPods(selector, 2, ready)

	e.AWS.FailImagePull("nginx:typo")
	e.kubectl("set", "image", "deployment/nginx", "nginx=nginx:typo")
	e.waitSeen(selector, waitingFor("ImagePullBackOff"))
	for _, pod := range old {
		expect(t, "an old pod during a bad rollout", e.columns(pod.Name), "1/1 Running 0")
	}
	e.kubectl("set", "image", "deployment/nginx", "nginx=nginx:1.28")
	e.kubectl("rollout", "status", "deployment/nginx")
	e.waitPods(selector, 2, exists)
	pods := e.waitPods(selector, 2, ready)
	for _, pod := range pods {
		expect(t, "image", e.task(pod).Container("nginx").Image, "nginx:1.28")
	}

	if err := e.pods().EvictV1(t.Context(), &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: pods[0].Name}}); !apierrors.IsTooManyRequests(err) {
		t.Errorf("an eviction beyond the budget: %v", err)
	}
	e.kubectl("delete", "pdb", "nginx")
	e.kubectl("drain", e.nodeName)
	for _, pod := range pods {
		last := e.waitGone(pod)
		expect(t, "an evicted pod's condition", conditionOf(last.Pod, corev1.DisruptionTarget), "True/EvictionByEvictionAPI")
		expect(t, "an evicted pod has ended", ended(last.Pod), true)
	}
	for _, info := range e.AWS.Tasks() {
		expect(t, "a task after the drain", info.LastStatus, "STOPPED")
	}
	e.kubectl("uncordon", e.nodeName)
	e.waitPods(selector, 2, ready)
	e.expectNoRefusedWrite()
}

func TestJobsCountFailures(t *testing.T) {
	e := start(t, options{flags: []string{eventsOnly}})
	e.apply(jobWithSpec("limit", "backoffLimit: 1", corev1.RestartPolicyNever, "exit 1") +
		jobWithSpec("in-place", "backoffLimit: 1", corev1.RestartPolicyOnFailure, "sleep 1; exit 1") +
		jobWithSpec("fatal", "podFailurePolicy: {rules: [{action: FailJob, onExitCodes: {operator: In, values: [42]}}]}", corev1.RestartPolicyNever, "exit 42") +
		jobWithSpec("retired", "backoffLimit: 0, podFailurePolicy: {rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}]}", corev1.RestartPolicyNever, forever))

	first := e.waitPod("job-name=retired", ready)
	must(t, e.AWS.Retire(e.task(first).ARN))
	e.exitInTask(e.waitPod("job-name=retired", func(p *corev1.Pod) bool { return p.UID != first.UID && ready(p) }), 1, "main", 0)

	for name, want := range map[string]string{
		"limit":    "Failed BackoffLimitExceeded: 0 succeeded, 2 failed",
		"in-place": "Failed BackoffLimitExceeded: 0 succeeded, 1 failed",
		"fatal":    "Failed PodFailurePolicy: 0 succeeded, 1 failed",
		"retired":  "Complete CompletionsReached: 1 succeeded, 0 failed",
	} {
		expect(t, name, e.waitJobEnd(name), want)
	}
	e.waitNoLiveTask()
	e.expectNoRefusedWrite()
}

func TestStatefulSetSuccessorWaitsForTheOldTask(t *testing.T) {
	e := start(t, options{flags: []string{eventsOnly}})
	e.apply(`
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      terminationGracePeriodSeconds: 120
      containers: [{name: main, image: busybox, command: [sh, -c, 'trap "sleep 3600" TERM; sleep 86400 & wait']}]
`)
	old := e.waitPod("db-0", ready)
	e.kubectl("delete", "pod", "db-0", "--force", "--grace-period=0")
	successor := e.waitPod("db-0", func(p *corev1.Pod) bool {
		return p.UID != old.UID && waitingFor("ContainerCreating")(p) && strings.Contains(p.Status.ContainerStatuses[0].State.Waiting.Message, "earlier pod")
	})
	e.eventually("the stop of the old task", func() bool { return e.task(old).DesiredStatus == "STOPPED" })
	e.exit(old, "main", 0)
	e.waitPod("db-0", ready)
	expectInSequence(t, e.task(old), e.task(successor))
}

func TestReadinessGatesAndOverwrittenStatus(t *testing.T) {
	e := start(t, options{flags: []string{eventsOnly}})
	e.apply(podWithSpec("web", "restartPolicy: Never, readinessGates: [{conditionType: example.com/lb}], containers: [{name: main, image: nginx}]"))
	gated := func(p *corev1.Pod) bool { return conditionOf(p, corev1.PodReady) == "False/ReadinessGatesNotReady" }
	const gate = `{"conditions":[{"type":"example.com/lb","status":%q}]}`
	e.waitPod("web", gated)
	e.writeStatusAsOther("web", fmt.Sprintf(gate, "True"))
	right := e.waitPod("web", ready)

	for _, wrong := range []string{
		`{"conditions":[{"type":"Ready","status":"False"}]}`,
		`{"phase":"Pending","reason":"NodeLost","podIP":null,"podIPs":null,"containerStatuses":null}`,
		`{"phase":"Failed","reason":"ProviderFailed","message":"not implemented by Fargate provider"}`,
		`{"phase":"Succeeded","containerStatuses":[{"name":"main","image":"nginx","state":{"terminated":{"exitCode":0}}}]}`,
	} {
		e.writeStatusAsOther("web", wrong)
		e.eventually("the repair of "+wrong, func() bool {
			p := e.pod("web")
			return ready(p) && outcome(p) == "Running" && p.Status.Reason == "" && p.Status.PodIP == right.Status.PodIP && len(p.Status.ContainerStatuses) == 1
		})
		expect(t, "containers after "+wrong, e.pod("web").Status.ContainerStatuses, right.Status.ContainerStatuses)
	}
	e.writeStatusAsOther("web", fmt.Sprintf(gate, "False"))
	e.eventually("the gate to close", func() bool { return gated(e.pod("web")) })
	expect(t, "the task", e.task(right).DesiredStatus, "RUNNING")
	e.expectNoRefusedWrite()
}
