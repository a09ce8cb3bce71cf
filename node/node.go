// Package node is the virtual-kubelet node: the Node object and its lease, the
// provider, and the making of tasks from pods.
package node

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/fargate-kubelet/fargate-kubelet/infra"
	"github.com/fargate-kubelet/fargate-kubelet/syncer"
)

// Config describes one node.
type Config struct {
	Kube   kubernetes.Interface
	AWS    aws.Config
	ECS    *infra.ECS
	Syncer *syncer.Syncer
	Log    *slog.Logger
	// API, if set, is served and published as the Node's address.
	API *API
	// LogReadRate is the most GetLogEvents requests a second.
	LogReadRate float64
	// ExecOrphanTimeout is how long a command may run for a client that may have died unseen. Zero is no bound.
	ExecOrphanTimeout time.Duration
	// Cluster is the ECS cluster's name or ARN.
	Cluster string

	Name string
	// Arch is amd64 or arm64.
	Arch     string
	Capacity corev1.ResourceList
	// KubeletVersion is shown in the Node's status.
	KubeletVersion string

	// StartedBy marks this node's tasks.
	StartedBy        string
	Subnets          []string
	SecurityGroups   []string
	AssignPublicIP   bool
	ExecutionRoleARN string
	LogGroup         string
	PlatformVersion  string
	// Spot and SpotFallback are for pods whose annotations do not say otherwise.
	Spot, SpotFallback bool
	// DefinitionRetention is how long an unused task definition is kept. Zero keeps all.
	DefinitionRetention time.Duration
	// The allowed values are ARNs or IDs, each optionally after NAMESPACE=.
	AllowedTaskRoles, AllowedSecurityGroups []string
	// APIHost and APIPort are where tasks reach the API server.
	APIHost, APIPort string

	// LauncherImage, if set, has pods wrapped. The fields below it matter only then.
	LauncherImage string
	LauncherPort  int32
	// Namespace holds the Secret with the node's key.
	Namespace string
	// RegistryMirrors maps a registry's host, or *, to the URL at which the node reads its images.
	RegistryMirrors map[string]string
	// TokenRefresh is the longest that a service account token stays in a pod.
	TokenRefresh time.Duration
}

// Run serves the node and its syncer until ctx ends. It calls started once the
// syncer knows every pod, which is when events may be offered to it.
func Run(ctx context.Context, cfg Config, started func()) error {
	group, ctx := errgroup.WithContext(ctx)
	tasks, err := newTasks(ctx, cfg)
	if err != nil {
		return err
	}
	pods, err := newPodFeed(cfg.Kube, cfg.Name, cfg.Syncer)
	if err != nil {
		return fmt.Errorf("watch pods: %w", err)
	}

	group.Go(func() error { return tasks.supply.Run(ctx) })
	group.Go(func() error {
		tasks.CleanUp(ctx, cfg.DefinitionRetention, cfg.Syncer.DefinitionsInUse)
		return nil
	})
	group.Go(func() error { return newRegistration(cfg).run(ctx) })
	group.Go(func() error { return runPodController(ctx, cfg, pods) })
	group.Go(func() error {
		if pods.start(ctx) {
			if tasks.pullSecrets != nil {
				group.Go(func() error { return tasks.pullSecrets.Run(ctx) })
			}
			if cfg.API != nil {
				cfg.API.server.Lead(ctx, routes(ctx, cfg, tasks))
			}
			started()
			cfg.Syncer.Run(ctx, tasks)
		}
		return nil
	})
	return group.Wait()
}
