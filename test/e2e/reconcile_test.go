package e2e

import (
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/ecs"
	ecstypes "github.com/aws/aws-sdk-go-v2/service/ecs/types"
	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/localaws"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

func TestReconcileRepairsWhatEventsMissed(t *testing.T) {
	e := start(t, options{flags: []string{"--reconcile-interval=1s"}})
	e.AWS.DropEvents(nil)
	e.run("periodic", corev1.RestartPolicyNever, forever)
	e.run("at-start", corev1.RestartPolicyNever, forever)
	periodic, atStart := e.waitPod("periodic", ready), e.waitPod("at-start", ready)

	e.exit(periodic, "main", 3)
	expect(t, "periodic", outcome(e.waitPod("periodic", ended)), "Failed Error 3")
	e.waitMetric(1, "reconcile_drift_total")
	e.waitMetric(1, "sync_lag_seconds_count", "source=reconcile")

	// The library looks for orphans only at start.
	own := e.task(atStart)
	launch := func(startedBy string) string {
		out, err := ecs.NewFromConfig(e.AWS.SDKConfig()).RunTask(t.Context(), &ecs.RunTaskInput{
			Cluster: new(localaws.Cluster), TaskDefinition: &own.Definition.ARN, LaunchType: ecstypes.LaunchTypeFargate,
			NetworkConfiguration: &ecstypes.NetworkConfiguration{AwsvpcConfiguration: &own.Network},
			StartedBy:            &startedBy,
			Group:                new(task.Owner{UID: "00000000-0000-4000-8000-000000000000", Attempt: 1, NameKey: task.NameKey("gone", "gone")}.Group()),
		})
		must(t, err)
		return *out.Tasks[0].TaskArn
	}
	foreign, orphan := launch(own.StartedBy+"0"), launch(own.StartedBy)
	wanted := func(arn string) string {
		info, _ := e.AWS.Task(arn)
		return info.DesiredStatus
	}
	e.eventually("the orphan to be stopped", func() bool { return wanted(orphan) == "STOPPED" })

	must(t, e.node.Stop())
	e.exit(atStart, "main", 0)
	e.waitTask(atStart, "STOPPED")
	e.restartNode(eventsOnly)
	expect(t, "at start", outcome(e.waitPod("at-start", ended)), "Succeeded Completed 0")
	expect(t, "another cluster's task", wanted(foreign), "RUNNING")
	expect(t, "tasks", len(e.AWS.Tasks()), 4)
}

func TestManyPodsAreLaunchedAtAWSsPaceAndReadInBatches(t *testing.T) {
	const replicas = 105
	e := start(t, options{noNode: true, flags: []string{eventsOnly, "--log-level=info"}})
	api := e.startAPIProxy()
	e.startNode(api.flag)
	e.apply(nginxDeployment(replicas))
	e.waitPods("app=nginx", replicas, ready)
	e.waitDrained()
	expect(t, "tasks", len(e.AWS.Tasks()), replicas)
	expect(t, "definitions", len(e.AWS.Definitions()), 1)
	expect(t, "throttled calls", e.AWS.Throttles(localaws.ECS), 0)

	const podWrites = `^(PATCH|PUT|DELETE) .*/pods/`
	must(t, e.node.Stop())
	writes, reads := len(api.requests(podWrites)), e.AWS.Calls("DescribeTasks")
	e.restartNode("--reconcile-interval=1s")
	e.waitMetric(3, "reconcile_duration_seconds_count")
	expect(t, "pod writes at rest", api.requests(podWrites)[writes:], []string{})
	expect(t, "drift", e.metric("reconcile_drift_total"), 0)
	sizes := map[int]bool{}
	for _, input := range awsRequests[struct{ Tasks []string }](t, e.AWS, "DescribeTasks")[reads:] {
		sizes[len(input.Tasks)] = true
	}
	expect(t, "batch sizes", sizes, map[int]bool{100: true, replicas - 100: true})
}
