package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/child"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/localaws"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// registerAsOldProvider leaves the Node as virtual-kubelet/aws-fargate made it.
func (e *env) registerAsOldProvider() *corev1.Node {
	e.t.Helper()
	node, err := e.client.CoreV1().Nodes().Create(e.t.Context(), &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: e.nodeName, Labels: map[string]string{
			"type": "virtual-kubelet", "kubernetes.io/role": "agent", "beta.kubernetes.io/os": "linux", corev1.LabelHostname: e.nodeName,
		}},
		Spec: corev1.NodeSpec{Taints: []corev1.Taint{{Key: "virtual-kubelet.io/provider", Value: "aws", Effect: corev1.TaintEffectNoSchedule}}},
		Status: corev1.NodeStatus{
			Capacity: corev1.ResourceList{"cpu": resource.MustParse("20"), "memory": resource.MustParse("40Gi"), "pods": resource.MustParse("20")},
			NodeInfo: corev1.NodeSystemInfo{OperatingSystem: "Linux", Architecture: "amd64"},
			Conditions: []corev1.NodeCondition{
				{Type: corev1.NodeReady, Status: corev1.ConditionTrue, Reason: "Fargate cluster is ready", Message: "ok", LastHeartbeatTime: metav1.Now()},
			},
		},
	}, metav1.CreateOptions{})
	must(e.t, err)
	return node
}

// oldProviderStatus is that provider's account of a running task, under a phase.
func oldProviderStatus(phase, address string) string {
	return fmt.Sprintf(`{%s, "podIP": %q, "hostIP": %[2]q,
		"conditions": [{"type": "PodScheduled", "status": "True"}, {"type": "Initialized", "status": "True"}, {"type": "Ready", "status": "True"}],
		"containerStatuses": [{"name": "main", "image": "nginx", "ready": true, "state": {"running": {"startedAt": "2024-01-01T00:00:00Z"}}}]}`, phase, address)
}

func TestMovingRestartsNoPod(t *testing.T) {
	const (
		running = `"phase": "Running"`
		updated = `"phase": "Pending", "reason": "ProviderFailed", "message": "not implemented by Fargate provider"`
		simple  = `containers: [{name: main, image: nginx}]`
		// The old provider ran such a pod as if it were simple, with the Secret's value written in.
		demanding = `terminationGracePeriodSeconds: 300, volumes: [{name: login, secret: {secretName: login}}],
          initContainers: [{name: init, image: "busybox:1.37", command: ["true"]}, {name: proxy, image: "busybox:1.37", command: [sleep, "3600"], restartPolicy: Always}],
          containers: [{name: main, image: nginx, volumeMounts: [{name: login, mountPath: /login}], readinessProbe: {tcpSocket: {port: 81}},
            env: [{name: PASSWORD, valueFrom: {secretKeyRef: {name: login, key: password}}}]}]`
	)
	e := start(t, options{real: true, standIns: true, noNode: true, flags: []string{eventsOnly}})
	bound := "nodeName: " + e.nodeName + ", "
	oldNode := e.registerAsOldProvider()
	e.kubectl("create", "secret", "generic", "login", "--from-literal=password=swordfish")
	e.apply(fmt.Sprintf(`---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {replicas: 2, selector: {matchLabels: {app: web}},
  template: {metadata: {labels: {app: web}}, spec: {%s}}}}`, bound+demanding))
	for _, name := range []string{"bare", "updated", "unknown"} {
		e.apply(podWithSpec(name, bound+simple))
	}
	web := e.waitPods("app=web", 2, exists)
	phases := map[string]string{web[0].Name: running, web[1].Name: updated, "bare": running, "updated": updated, "unknown": ""}
	tasks := map[string]localaws.TaskInfo{}
	for name := range phases {
		tasks[name] = e.waitTaskByARN(e.launchAsOldProvider(e.pod(name)), "RUNNING")
	}
	// A last heartbeat, or on a slow machine the control plane would mark the pods unready.
	e.kubectl("patch", "node", e.nodeName, "--subresource=status", "-p", `{"status":{"conditions":[{"type":"Ready","status":"True","lastHeartbeatTime":"`+
		metav1.Now().UTC().Format("2006-01-02T15:04:05Z")+`"}]}}`)
	for name, phase := range phases {
		status := oldProviderStatus(phase, tasks[name].IP)
		if phase == "" {
			status = `{"phase": "Unknown"}`
		}
		e.writeStatusAsOther(name, status)
	}

	e.startNode()
	for name, info := range tasks {
		pod := e.waitPod(name, func(pod *corev1.Pod) bool { return ready(pod) && pod.Status.ContainerStatuses[0].ContainerID != "" })
		expect(t, name, fmt.Sprint(pod.Status.Phase, pod.Status.Reason, pod.Status.Message), "Running")
		expect(t, name+": address", pod.Status.PodIP, info.IP)
		expect(t, name+": restarts", pod.Status.ContainerStatuses[0].RestartCount, 0)
		e.waitEvent(pod, "Adopted")
	}
	expect(t, "a pod whose sidecar never ran", e.columns(web[0].Name), "1/2 Running 0")
	e.eventually("the Node to be brought up to date", func() bool { return e.nodeObject().Labels[corev1.LabelArchStable] == "amd64" })
	expect(t, "the Node's UID", e.checkRegistration().UID, oldNode.UID)
	e.restartNode()
	e.waitMetric(1, "reconcile_last_success_timestamp_seconds")
	e.never("app=web", "out of service", func(pod *corev1.Pod) bool { return pod.Status.Phase == corev1.PodRunning && !ready(pod) })
	expect(t, "RunTask calls, all the old provider's", e.AWS.Calls("RunTask"), len(tasks))
	expect(t, "StopTask calls", e.AWS.Calls("StopTask"), 0)

	e.kubectl("delete", "pod", "bare")
	e.waitTaskByARN(tasks["bare"].ARN, "STOPPED")

	// No reconcile is due, so the node can learn of this only from the old task's events.
	must(t, e.AWS.StopTask(tasks[web[0].Name].ARN, "by hand"))
	restarted := e.waitPod(web[0].Name, func(pod *corev1.Pod) bool {
		return slices.ContainsFunc(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool { return s.RestartCount == 1 && s.State.Running != nil })
	})
	expect(t, "the next task's agent", e.waitTask(restarted, "RUNNING").Container(task.AgentContainer).LastStatus, "RUNNING")
	expect(t, "init containers in the next task", len(restarted.Status.InitContainerStatuses), 2)
	expect(t, "tasks in the end", len(e.AWS.Tasks()), len(tasks)+1)
	e.expectNoRefusedWrite()
}

func TestWhatTheOldProviderLostTrackOf(t *testing.T) {
	e := startAfterOldProvider(t)
	twice := e.inheritPod("twice", corev1.RestartPolicyAlways, `{"phase":"Pending"}`)
	forgotten := e.launchAsOldProvider(twice)
	serving := e.waitTaskByARN(e.launchAsOldProvider(twice), "RUNNING")
	e.writeStatusAsOther("twice", oldProviderStatus(`"phase": "Running"`, serving.IP))
	e.inheritPod("unknown", corev1.RestartPolicyNever, `{"phase":"Unknown"}`)

	e.restartNode()
	e.waitTaskByARN(forgotten, "STOPPED")
	expect(t, "the address of a pod with two tasks", e.waitPod("twice", ready).Status.PodIP, serving.IP)
	expect(t, "a run-once pod that may have run", outcome(e.waitPod("unknown", ended)), "Failed ContainerStatusUnknown 137")
	expect(t, "tasks", len(e.AWS.Tasks()), 2)
}

func TestTheOldCommandLineFileAndRoleAnnotation(t *testing.T) {
	e := start(t, options{noNode: true})
	const role = "arn:aws:iam::" + localaws.Account + ":role/app"
	subnets, err := json.Marshal(e.AWS.Subnets()[:2])
	must(t, err)
	file := filepath.Join(t.TempDir(), "fargate.toml")
	must(t, os.WriteFile(file, fmt.Appendf(nil, "Region = %q\nClusterName = %q\nSubnets = %s\nExecutionRoleArn = %q\nCloudWatchLogGroupName = %q\nPods = \"7\"\n",
		localaws.Region, localaws.Cluster, subnets, localaws.ExecutionRoleARN, localaws.LogGroup), 0o600))
	process, err := child.Start(child.Spec{
		Path: binary(t, "fargate-kubelet"),
		Args: []string{
			"run", "--provider", "aws", "--provider-config", file, "--os", "Linux", "--nodename", e.nodeName, "--kubeconfig", e.Plane.Kubeconfig(),
			"--queue-url", e.AWS.QueueURL(), "--allowed-task-roles", role, "--metrics-address=127.0.0.1:0", "--kubelet-address=127.0.0.1:0",
		},
		// EKS gives a pod its own cluster's region, which need not be the ECS cluster's.
		Env:     append(e.AWS.Env(), "AWS_REGION=eu-north-1"),
		LogPath: filepath.Join(t.TempDir(), "node.log"),
	})
	must(t, err)
	t.Cleanup(func() {
		process.Kill()
		_, _ = e.tryKubectl("", "delete", "node", e.nodeName)
	})
	e.runAnnotated("allowed", "iam.amazonaws.com/role: app")
	e.runAnnotated("denied", "iam.amazonaws.com/role: admin")

	info := e.task(e.waitPod("allowed", ready))
	expect(t, "role", aws.ToString(info.Definition.Input.TaskRoleArn), role)
	expect(t, "subnets", len(info.Network.Subnets), 2)
	expect(t, "region", info.Definition.Input.ContainerDefinitions[0].LogConfiguration.Options["awslogs-region"], localaws.Region)
	expect(t, "pod capacity", e.nodeObject().Status.Capacity.Pods().Value(), 7)
	denied := e.waitPod("denied", func(pod *corev1.Pod) bool { return strings.Contains(pod.Status.Message, "--allowed-task-roles") })
	expect(t, "tasks with a role that is not allowed", len(e.tasks(denied)), 0)
}
