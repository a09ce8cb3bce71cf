package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ecs"
	ecstypes "github.com/aws/aws-sdk-go-v2/service/ecs/types"
	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/localaws"
)

const (
	oldProviderThrottled = `{"phase":"Failed","reason":"ProviderFailed","message":"ThrottlingException: Rate exceeded"}`
	oldProviderUpdated   = `{"phase":"Failed","reason":"ProviderFailed","message":"not implemented by Fargate provider"}`
	oldProviderRunning   = `{"phase":"Running","containerStatuses":[{"name":"main","image":"nginx","ready":true,"state":{"running":{}}}]}`
)

// inheritPod makes a pod that is bound to the node, with another provider's status.
func (e *env) inheritPod(name string, policy corev1.RestartPolicy, status string) *corev1.Pod {
	e.t.Helper()
	e.apply(podWithSpec(name, fmt.Sprintf("nodeName: %s, restartPolicy: %s, containers: [{name: main, image: nginx}]", e.nodeName, policy)))
	return e.writeStatusAsOther(name, status)
}

// launchAsOldProvider starts a pod's task as virtual-kubelet's own Fargate provider did.
func (e *env) launchAsOldProvider(pod *corev1.Pod) (arn string) {
	e.t.Helper()
	client := ecs.NewFromConfig(e.AWS.SDKConfig())
	registered, err := client.RegisterTaskDefinition(e.t.Context(), &ecs.RegisterTaskDefinitionInput{
		Family: aws.String(fmt.Sprintf("vk-podspec_%s_%s_%s", localaws.Cluster, pod.Namespace, pod.Name)),
		Cpu:    aws.String("256"), Memory: aws.String("512"), NetworkMode: "awsvpc",
		ContainerDefinitions: []ecstypes.ContainerDefinition{{Name: aws.String("main"), Image: aws.String("nginx")}},
	})
	must(e.t, err)
	out, err := client.RunTask(e.t.Context(), &ecs.RunTaskInput{
		Cluster: aws.String(localaws.Cluster), LaunchType: "FARGATE", StartedBy: aws.String(string(pod.UID)),
		TaskDefinition:       registered.TaskDefinition.TaskDefinitionArn,
		NetworkConfiguration: &ecstypes.NetworkConfiguration{AwsvpcConfiguration: &ecstypes.AwsVpcConfiguration{Subnets: e.AWS.Subnets()}},
	})
	must(e.t, err)
	arn = *out.Tasks[0].TaskArn
	e.waitTaskByARN(arn, "RUNNING")
	return arn
}

func (e *env) waitTaskByARN(arn, lastStatus string) (info localaws.TaskInfo) {
	e.t.Helper()
	e.eventually(arn+" to be "+lastStatus, func() bool {
		info, _ = e.AWS.Task(arn)
		return info.LastStatus == lastStatus
	})
	return info
}

// startAfterOldProvider leaves a Node with no process behind it, so that its pods are not collected.
func startAfterOldProvider(t *testing.T) *env {
	t.Helper()
	e := start(t, options{flags: []string{restartAtOnce, "--reconcile-interval=1s"}})
	e.node.Kill()
	// The EventBridge rule does not match the old provider's tasks.
	e.AWS.DropEvents(func(event localaws.Event) bool { return !strings.HasPrefix(event.StartedBy, "fargate-kubelet/") })
	return e
}

func TestPodsThatAnotherProviderLeft(t *testing.T) {
	e := startAfterOldProvider(t)
	const always, never = corev1.RestartPolicyAlways, corev1.RestartPolicyNever
	revived := []*corev1.Pod{
		e.inheritPod("throttled", never, oldProviderThrottled),
		e.inheritPod("no-reason", never, `{"phase":"Failed"}`),
		e.inheritPod("pending", never, `{"phase":"Pending","reason":"ProviderFailed","message":"Rate exceeded"}`),
		e.inheritPod("ran-and-restarts", always, oldProviderUpdated),
		e.inheritPod("left-running", always, oldProviderRunning),
	}
	final := []*corev1.Pod{
		e.inheritPod("ran-once", never, oldProviderUpdated),
		e.inheritPod("exited", never, `{"phase":"Failed","containerStatuses":[{"name":"main","image":"nginx","state":{"terminated":{"exitCode":1}}}]}`),
		e.inheritPod("succeeded", never, `{"phase":"Succeeded"}`),
		e.inheritPod("evicted", always, `{"phase":"Failed","reason":"Evicted"}`),
		e.inheritPod("late", always, `{"phase":"Failed","reason":"DeadlineExceeded"}`),
		e.inheritPod("opted-out", always, oldProviderThrottled),
	}
	e.kubectl("annotate", "pod", "opted-out", "fargate-kubelet.io/retry-failed=false")
	vanished := e.inheritPod("vanished", never, oldProviderRunning)
	e.apply(strings.Replace(jobWithSpec("owned", "backoffLimit: 0", never, "true"), "restartPolicy:", "nodeName: "+e.nodeName+", restartPolicy:", 1))
	owned := e.waitPod("job-name=owned", exists)
	final = append(final, e.writeStatusAsOther(owned.Name, oldProviderThrottled))

	// Under a window that has passed, only what was not Failed is launched.
	time.Sleep(time.Until(revived[1].CreationTimestamp.Add(2 * time.Second)))
	e.restartNode("--retry-window=1s")
	e.waitPod("pending", ready)
	e.waitPod("left-running", ready)
	e.waitEvent(owned, "NotRetried")
	e.waitReconcile()
	for _, pod := range revived[:2] {
		expect(t, pod.Name+" outside the window", e.pod(pod.Name).Status, pod.Status)
	}

	e.restartNode()
	for _, pod := range revived {
		now := e.waitPod(pod.Name, ready)
		expect(t, pod.Name, outcome(now)+now.Status.Reason+now.Status.Message, "Running")
		e.task(pod)
	}
	e.waitReconcile()
	for _, pod := range final {
		expect(t, pod.Name, e.pod(pod.Name).Status, pod.Status)
	}
	expect(t, "a run-once pod whose task is gone", outcome(e.pod(vanished.Name)), "Failed ContainerStatusUnknown 137")
	expect(t, "tasks", len(e.AWS.Tasks()), len(revived))

	e.kubectl("annotate", "pod", "opted-out", "fargate-kubelet.io/retry-failed-")
	e.waitPod("opted-out", ready)
	e.kubectl("delete", "pod", "ran-once", "evicted")
	e.expectNoRefusedWrite()
}

func TestTheOldProvidersTasksAreAdopted(t *testing.T) {
	e := startAfterOldProvider(t)
	failed := e.launchAsOldProvider(e.inheritPod("failed", corev1.RestartPolicyNever, oldProviderUpdated))
	running := e.launchAsOldProvider(e.inheritPod("running", corev1.RestartPolicyAlways, oldProviderRunning))
	deleted := e.launchAsOldProvider(e.inheritPod("deleted", corev1.RestartPolicyNever, `{"phase":"Pending"}`))
	// Its launch seemed to fail, but the task ran to its end.
	finished := e.launchAsOldProvider(e.inheritPod("finished", corev1.RestartPolicyNever, oldProviderThrottled))
	must(t, e.AWS.ExitContainer(finished, "main", 0))
	e.waitTaskByARN(finished, "STOPPED")
	foreign := e.pod("failed")
	foreign.Name, foreign.UID = "elsewhere", "11111111-2222-3333-4444-555555555555"
	elsewhere := e.launchAsOldProvider(foreign)

	e.restartNode()
	for name, arn := range map[string]string{"failed": failed, "running": running, "deleted": deleted} {
		pod := e.waitPod(name, ready)
		expect(t, name+": address", pod.Status.PodIP, e.waitTaskByARN(arn, "RUNNING").IP)
		expect(t, name, e.columns(name), "1/1 Running 0")
	}
	e.waitPod("finished", inPhase(corev1.PodSucceeded))
	e.restartNode()
	e.waitReconcile()
	expect(t, "tasks", len(e.AWS.Tasks()), 5)

	must(t, e.AWS.ExitContainer(failed, "main", 0))
	must(t, e.AWS.ExitContainer(running, "main", 1))
	e.kubectl("delete", "pod", "deleted")
	e.waitTaskByARN(deleted, "STOPPED")
	expect(t, "an adopted pod's end", outcome(e.waitPod("failed", ended)), "Succeeded Completed 0")
	e.waitPod("running", readyAfterRestarts(1))
	expect(t, "tasks after one restart", len(e.AWS.Tasks()), 6)
	expect(t, "another node's task", e.waitTaskByARN(elsewhere, "RUNNING").DesiredStatus, "RUNNING")
	e.expectNoRefusedWrite()
}
