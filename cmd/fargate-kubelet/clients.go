package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilversion "k8s.io/apimachinery/pkg/util/version"
	kubeversion "k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/fargate-kubelet/fargate-kubelet/infra"
	"github.com/fargate-kubelet/fargate-kubelet/internal/metrics"
	"github.com/fargate-kubelet/fargate-kubelet/internal/pause"
)

const (
	startCheckTimeout = 8 * time.Second
	startRetryGap     = 2 * time.Second
	awsRecheckGap     = 5 * time.Second
)

type clients struct {
	aws        aws.Config
	ecs        *infra.ECS
	queue      *infra.Queue
	kube       kubernetes.Interface
	kubeHost   string
	kubeConfig *rest.Config
}

func newClients(ctx context.Context, o *options, m *metrics.Set) (*clients, error) {
	awsConfig, err := infra.LoadAWS(ctx, m, config.WithRegion(o.region))
	if err != nil {
		return nil, err
	}
	kubeConfig, err := infra.KubeConfig(o.kubeconfig)
	if err != nil {
		return nil, err
	}
	kube, err := kubernetes.NewForConfig(kubeConfig)
	if err != nil {
		return nil, fmt.Errorf("cannot use the kubeconfig: %w", err)
	}
	return &clients{awsConfig, infra.NewECS(awsConfig, o.cluster), infra.NewQueue(awsConfig, o.queueURL), kube, kubeConfig.Host, kubeConfig}, nil
}

// askAWS tells a wrong setting, credential or permission from an outage.
func (c *clients) askAWS(ctx context.Context) (fault, outage error) {
	ctx, cancel := context.WithTimeout(ctx, startCheckTimeout)
	defer cancel()
	queueChecked := make(chan error, 1)
	go func() { queueChecked <- c.queue.Check(ctx) }()
	_, clusterErr := c.ecs.Check(ctx)
	for _, err := range []error{clusterErr, <-queueChecked} {
		if infra.Permanent(err) {
			return err, nil
		}
		outage = cmp.Or(outage, err)
	}
	return nil, outage
}

// nodeExists is false too if the node may not ask.
func (c *clients) nodeExists(ctx context.Context, log *slog.Logger, name string) bool {
	_, err := awaitKube(ctx, log, func(ctx context.Context) (*corev1.Node, error) {
		return c.kube.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	})
	return err == nil
}

// kubeCluster identifies a Kubernetes cluster.
type kubeCluster struct {
	// id is the UID of kube-system, which lasts as long as the cluster.
	id string
	// version is the API server's. The Node repeats it, so that it never holds up an upgrade.
	version string
}

// awaitKube repeats a read for as long as the API server is away.
func awaitKube[T any](ctx context.Context, log *slog.Logger, read func(context.Context) (T, error)) (T, error) {
	for {
		try, cancel := context.WithTimeout(ctx, startCheckTimeout)
		result, err := read(try)
		cancel()
		if err == nil || infra.Permanent(err) || ctx.Err() != nil {
			return result, err
		}
		log.Warn("the API server does not answer; trying again", "error", err)
		if err := pause.For(ctx, startRetryGap); err != nil {
			return result, err
		}
	}
}

func (c *clients) readKubeCluster(ctx context.Context) (kubeCluster, error) {
	namespace, err := c.kube.CoreV1().Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
	if err != nil {
		return kubeCluster{}, fmt.Errorf("cannot read namespace kube-system, whose UID names the cluster: %w: check --kubeconfig and its RBAC", err)
	}
	body, err := c.kube.Discovery().RESTClient().Get().AbsPath("/version").SetHeader("Accept", "application/json").DoRaw(ctx)
	if err != nil {
		return kubeCluster{}, fmt.Errorf("cannot read the API server's version: %w", err)
	}
	var info kubeversion.Info
	if err := json.Unmarshal(body, &info); err != nil {
		return kubeCluster{}, fmt.Errorf("cannot read the API server's version: %w", err)
	}
	if parsed, err := utilversion.ParseGeneric(info.GitVersion); err == nil {
		info.GitVersion = "v" + parsed.String()
	}
	return kubeCluster{string(namespace.UID), info.GitVersion}, nil
}
