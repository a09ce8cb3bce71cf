package events

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ecs"
	"github.com/aws/aws-sdk-go-v2/service/ecs/types"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/fargate-kubelet/fargate-kubelet/infra"
	"github.com/fargate-kubelet/fargate-kubelet/internal/metrics"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/localaws"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

func startCloud(t testing.TB, config localaws.Config) (*localaws.Cloud, *rig) {
	t.Helper()
	cloud, err := localaws.Start(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(cloud.Close)
	return cloud, newRig(t, cloud.Endpoint(), cloud.QueueURL())
}

func TestConsumer(t *testing.T) {
	for name, scenario := range scenarios {
		t.Run(name, func(t *testing.T) {
			_, r := startCloud(t, localaws.Config{MaxReceives: 100})
			scenario(t, r)
		})
	}
}

func TestBadMessagesEndInTheDeadLetterQueue(t *testing.T) {
	cloud, r := startCloud(t, localaws.Config{MaxReceives: 2})
	cloud.PutMessage("{")
	cloud.PutMessage(string(make([]byte, maxBodyBytes+1)))
	r.start(t.Context(), withVisibility(time.Second))
	r.await("two dead letters", func() bool { return len(cloud.Messages(cloud.DeadLetterQueueURL())) == 2 })
}

func TestPartlyFailedDeletesLeaveNothing(t *testing.T) {
	cloud, r := startCloud(t, localaws.Config{})
	cloud.FailDeletes(4)
	r.sendEvents(30)
	r.start(t.Context(), patient)
	r.awaitEmpty()
	if r.offers() != 30 || r.entries(deleteCall) != 34 {
		t.Errorf("%d offers and %d delete entries, want 30 and 34", r.offers(), r.entries(deleteCall))
	}
}

func TestEventAndDescribeGiveTheSameSnapshot(t *testing.T) {
	cloud, r := startCloud(t, localaws.Config{})
	cloud.InjectContainer("guard")
	client := infra.NewECS(localConfig(t, cloud.Endpoint()), localaws.Cluster)
	definition, err := client.RegisterDefinition(t.Context(), &ecs.RegisterTaskDefinitionInput{
		Family: new("web"), Cpu: new("256"), Memory: new("512"), NetworkMode: types.NetworkModeAwsvpc,
		RequiresCompatibilities: []types.Compatibility{types.CompatibilityFargate},
		ContainerDefinitions:    []types.ContainerDefinition{{Name: new("app"), Image: new("nginx")}},
	})
	if err != nil {
		t.Fatal(err)
	}
	release := cloud.HoldPending(nil)
	launch := client.Run(t.Context(), &ecs.RunTaskInput{
		TaskDefinition: &definition, StartedBy: new("me"), Group: new("g"),
		CapacityProviderStrategy: []types.CapacityProviderStrategyItem{{CapacityProvider: new("FARGATE_SPOT"), Weight: 1}},
		NetworkConfiguration:     &types.NetworkConfiguration{AwsvpcConfiguration: &types.AwsVpcConfiguration{Subnets: cloud.Subnets()}},
	})
	if launch.Snapshot == nil {
		t.Fatalf("launch = %+v", launch)
	}

	compare := func(read task.Snapshot) {
		t.Helper()
		var event task.Snapshot
		r.await("the event of that version", func() bool {
			for _, e := range cloud.Events() {
				if e.Version == read.Version {
					if event, err = decode(e.Body); err != nil {
						t.Fatal(err)
					}
					return true
				}
			}
			return false
		})
		byName := cmpopts.SortSlices(func(a, b task.Container) bool { return a.Name < b.Name })
		if diff := cmp.Diff(read, event, byName, cmpopts.IgnoreFields(task.Snapshot{}, "UpdatedAt")); diff != "" || event.UpdatedAt.IsZero() {
			t.Errorf("%s, updated %v (-read +event):\n%s", read.LastStatus, event.UpdatedAt, diff)
		}
	}
	describeAt := func(status string) (read task.Snapshot) {
		t.Helper()
		r.await(status, func() bool {
			found, _, _ := client.Describe(t.Context(), []string{launch.ARN})
			if len(found) == 1 {
				read = found[0]
			}
			return read.LastStatus == status
		})
		return read
	}
	compare(*launch.Snapshot)
	compare(describeAt("PENDING"))
	release()
	compare(describeAt(task.StatusRunning))
	if err := cloud.OOMContainer(launch.ARN, "app"); err != nil {
		t.Fatal(err)
	}
	stopped := describeAt(task.StatusStopped)
	compare(stopped)
	if code := stopped.Container("app").ExitCode; code == nil || *code != 137 || stopped.IPv4 == "" || stopped.Subnet == "" || !stopped.Spot {
		t.Errorf("both lack something: %+v", stopped)
	}
}

type applyAtOnce struct{}

func (applyAtOnce) Offer(_ task.Snapshot, done func(metrics.EventOutcome)) {
	done(metrics.EventApplied)
}
func (applyAtOnce) QueueReachable(bool) {}

// BenchmarkDrain receives, decodes and deletes a backlog, with 20 ms added to each call.
func BenchmarkDrain(b *testing.B) {
	const backlog = 10_000
	cloud, r := startCloud(b, localaws.Config{Latency: 20 * time.Millisecond})
	cfg := Config{
		Queue: infra.NewQueue(localConfig(b, cloud.Endpoint()), cloud.QueueURL()),
		Sink:  applyAtOnce{}, Metrics: metrics.New(), Log: slog.Default(),
	}
	for b.Loop() {
		for range backlog {
			cloud.PutMessage(fullEvent)
		}
		ctx, cancel := context.WithCancel(b.Context())
		ended := make(chan error)
		go func() { ended <- Run(ctx, cfg) }()
		r.await("an empty queue", func() bool { return r.remaining() == 0 })
		cancel()
		if err := <-ended; err != nil {
			b.Fatal(err)
		}
	}
	b.ReportMetric(float64(b.N*backlog)/b.Elapsed().Seconds(), "events/s")
}
