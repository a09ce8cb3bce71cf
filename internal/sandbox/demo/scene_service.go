package demo

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

func twoTiers(ctx context.Context, s *stage) error {
	if s.Registry == nil {
		s.say("Skipped: this scene needs real containers.")
		return nil
	}
	s.say("A task has no kube-proxy. Its launcher answers the cluster's names, and forwards calls to a Service's ready pods.")
	if err := s.apply(ctx, "two-tiers.yaml"); err != nil {
		return err
	}
	pods, err := s.waitPods(ctx, "visitor", 1, "finished", finished)
	if err != nil {
		return err
	}
	if err := s.kubectl(ctx, "get", "endpointslices", "-l", "kubernetes.io/service-name=web"); err != nil {
		return err
	}
	s.say("The Job fetched http://web:8080, straight from one of those. None of its data passed through the node.")
	logged, err := s.show(ctx, "logs job/visitor", nil, "logs", "job/visitor")
	if err != nil {
		return err
	}
	if err := checkEnd(pods[0], corev1.PodSucceeded, 0); err != nil {
		return err
	}
	if !strings.Contains(logged, "Welcome to nginx!") {
		return fmt.Errorf("pod %s logged %q, not nginx's page", pods[0].Name, logged)
	}
	return s.kubectl(ctx, "delete", "job/visitor", "service/web")
}
