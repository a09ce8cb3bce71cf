package demo

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/examples"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/localaws"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/podwatch"
)

func spares(ctx context.Context, s *stage) error {
	if s.Registry == nil {
		s.say("Skipped: this scene needs real containers.")
		return nil
	}
	s.say("A Fargate task takes tens of seconds to start. This Job's annotation has the node start two more like its own.")
	first, err := s.runQuickJob(ctx, 1)
	if err != nil {
		return err
	}
	if _, err := s.waitMetric(ctx, "spares", 1, "state=ready"); err != nil {
		return err
	}
	s.say("Both spares are ready. Now the stand-in for ECS lets no new task finish its start.")
	defer s.AWS.HoldPending(func(localaws.TaskInfo) bool { return true })()
	pods, err := s.runQuickJob(ctx, 2)
	if err != nil {
		return err
	}
	second := pods[slices.IndexFunc(pods, func(v podwatch.Version) bool { return v.UID != first[0].UID })]
	if launched := len(s.TasksOf(second.UID)); launched > 0 {
		return fmt.Errorf("pod %s claimed no spare: %d tasks were launched for it", second.Name, launched)
	}
	created := s.watch.History().Where(func(v podwatch.Version) bool { return v.UID == second.UID })[0]
	s.say("The second Job claimed a spare. Its pod succeeded %s after it was created.", second.SeenAt.Sub(created.SeenAt).Round(time.Millisecond))
	return s.kubectl(ctx, "delete", "jobs", "-l", "app=quick")
}

// runQuickJob makes the nth Job from the example, and returns the pods of all once they have succeeded.
func (s *stage) runQuickJob(ctx context.Context, n int) (podwatch.History, error) {
	manifest, err := examples.Files.ReadFile("spares.yaml")
	if err != nil {
		return nil, err
	}
	if _, err := s.show(ctx, "create -f examples/spares.yaml", manifest, "create", "-f", "-"); err != nil {
		return nil, err
	}
	return s.waitPods(ctx, "quick", n, "successful", func(pod *corev1.Pod) bool { return pod.Status.Phase == corev1.PodSucceeded })
}
