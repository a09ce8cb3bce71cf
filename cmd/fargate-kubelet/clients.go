package main

import (
	"context"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/fargate-kubelet/fargate-kubelet/infra"
	"github.com/fargate-kubelet/fargate-kubelet/internal/metrics"
)

type clients struct {
	aws        aws.Config
	ecs        *infra.ECS
	queue      *infra.Queue
	kube       kubernetes.Interface
	kubeConfig *rest.Config
}

func newClients(ctx context.Context, o *options, m *metrics.Set) (*clients, error) {
	awsConfig, err := infra.LoadAWS(ctx, m, config.WithRegion(o.region))
	if err != nil {
		return nil, err
	}
	kubeConfig, kube, err := newKubeClient(o.kubeconfig)
	if err != nil {
		return nil, err
	}
	return &clients{awsConfig, infra.NewECS(awsConfig, o.cluster), infra.NewQueue(awsConfig, o.queueURL), kube, kubeConfig}, nil
}

func newKubeClient(kubeconfig string) (*rest.Config, kubernetes.Interface, error) {
	kubeConfig, err := infra.KubeConfig(kubeconfig)
	if err != nil {
		return nil, nil, err
	}
	kube, err := kubernetes.NewForConfig(kubeConfig)
	if err != nil {
		return nil, nil, fmt.Errorf("cannot use the kubeconfig: %w", err)
	}
	return kubeConfig, kube, nil
}
