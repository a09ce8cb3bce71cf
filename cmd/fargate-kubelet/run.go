package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"sync/atomic"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/fargate-kubelet/fargate-kubelet/cmd/fargate-kubelet/internal/clientlog"
	"github.com/fargate-kubelet/fargate-kubelet/cmd/fargate-kubelet/internal/startup"
	"github.com/fargate-kubelet/fargate-kubelet/events"
	"github.com/fargate-kubelet/fargate-kubelet/infra"
	"github.com/fargate-kubelet/fargate-kubelet/internal/metrics"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
	"github.com/fargate-kubelet/fargate-kubelet/node"
	"github.com/fargate-kubelet/fargate-kubelet/syncer"
)

func runCommand() *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:   "run --cluster NAME --queue-url URL --subnets ID,...",
		Short: "Run the node",
		Long: "Run the node.\n\nEach flag can also be set by a variable: --queue-url by " + envName("queue-url") +
			".\nCredentials, endpoint and the default region come from the AWS SDK's own settings.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := applyEnvironment(cmd.Flags(), os.Getenv); err != nil {
				return err
			}
			if err := o.complete(); err != nil {
				return err
			}
			if err := run(cmd.Context(), &o); cmd.Context().Err() == nil {
				return err
			}
			return nil
		},
	}
	o.register(cmd.Flags())
	return cmd
}

// process is one replica: what outlives its terms of leadership.
type process struct {
	*options
	*clients
	metrics     *metrics.Set
	log         *slog.Logger
	checks      *startup.Checks
	kubeCluster startup.Cluster
	api         *node.API
	// ready is set on a standby too, or a rollout would wait for it for ever.
	ready atomic.Bool
	// leading is set while a term is fully started.
	leading atomic.Bool
}

func run(ctx context.Context, o *options) error {
	p := &process{options: o, metrics: metrics.New(), log: slog.New(slog.NewJSONHandler(os.Stderr, &slog.HandlerOptions{Level: o.logLevel}))}
	clientlog.Route(os.Stderr, o.logLevel)

	var err error
	if p.clients, err = newClients(ctx, o, p.metrics); err != nil {
		return err
	}
	p.checks = &startup.Checks{ECS: p.ecs, Queue: p.queue, Kube: p.kube, Log: p.log, NodeName: o.nodeName}
	listener, err := net.Listen("tcp", o.metricsAddress)
	if err != nil {
		return fmt.Errorf("cannot serve metrics: %w: give another --metrics-address", err)
	}
	if p.api, err = node.ListenAPI(node.APIConfig{
		Kube: p.kubeConfig, Metrics: p.metrics, Log: p.log, NodeName: o.nodeName,
		Address: o.kubeletAddress, IP: o.advertisedIP(), ClientCAFile: o.clientCAFile,
		CertFile: o.tlsCertFile, KeyFile: o.tlsKeyFile, Signer: o.certificateSigner, Approve: o.approveCertificate,
	}); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	if o.profileAddress != "" {
		profiles, err := net.Listen("tcp", o.profileAddress)
		if err != nil {
			return fmt.Errorf("cannot serve profiles: %w: give another --profile-address", err)
		}
		group.Go(func() error { return infra.ServeProfiles(ctx, profiles) })
	}
	group.Go(func() error { return infra.Serve(ctx, listener, p.metrics, p.readiness) })
	group.Go(func() (err error) {
		if p.kubeCluster, err = p.checks.Run(ctx); err != nil {
			return err
		}
		// The API is served only after the checks, so that a replica with a wrong setting requests no certificate.
		group.Go(func() error { return p.api.Serve(ctx) })
		return p.serve(ctx, listener.Addr().String())
	})
	return group.Wait()
}

// readiness fails for a standby with a fault, so that a rollout of a wrong setting keeps the replicas that work.
func (p *process) readiness() error {
	if !p.ready.Load() {
		return errors.New("starting")
	}
	if p.leading.Load() {
		return nil
	}
	return p.checks.AWSFault()
}

func (p *process) serve(ctx context.Context, metricsAddress string) error {
	p.log.Info("starting", "version", buildVersion(), "node", p.nodeName, "startedBy", p.startedBy(), "metricsAddress", metricsAddress)
	defer p.log.Info("stopped")
	if !p.leaderElect {
		return p.term(ctx)
	}
	host, err := os.Hostname()
	if err != nil {
		return fmt.Errorf("name this replica: %w", err)
	}
	p.ready.Store(true)
	// No two live processes share a host and a port, yet a restarted one has the
	// same name, and so takes its own lease back without waiting for it to expire.
	identity := host + "_" + metricsAddress
	p.checks.YieldWhileRefused(ctx, identity)
	return infra.Lead(ctx, p.kube, p.nodeName, identity, p.log, p.term)
}

func (p *process) startedBy() string { return task.StartedBy(p.nodeName, p.kubeCluster.ID) }

// term runs the node from a clean slate: another replica may have led meanwhile.
func (p *process) term(ctx context.Context) error {
	p.metrics.Leader.Set(1)
	defer p.metrics.Leader.Set(0)
	defer p.leading.Store(false)

	sync := syncer.New(syncer.Config{
		Kube: p.kube, ECS: p.ecs, Metrics: p.metrics, Log: p.log,
		NodeName: p.nodeName, Cluster: p.cluster, StartedBy: p.startedBy(),
		ReconcileInterval: p.reconcileInterval, LaunchRate: p.launchRate, StartTimeout: p.startTimeout,
		RetryWindow: p.retryWindow, ConsistencyWindow: p.consistencyWindow,
	})
	cfg := node.Config{
		Kube: p.kube, ECS: p.ecs, Syncer: sync, Log: p.log, API: p.api,
		Name: p.nodeName, Arch: p.arch, Capacity: p.capacity, KubeletVersion: p.kubeCluster.Version + "-fargate-kubelet",
		StartedBy: p.startedBy(), AWS: p.aws, Cluster: p.cluster, LogReadRate: p.logReadRate, ExecOrphanTimeout: p.execOrphanTimeout,
		Subnets: p.subnets, SecurityGroups: p.securityGroups, AssignPublicIP: p.assignPublicIP,
		ExecutionRoleARN: p.executionRoleARN, LogGroup: p.logGroup, PlatformVersion: p.platformVersion,
		Spot: p.spot, SpotFallback: p.spotFallback, DefinitionRetention: p.definitionRetention,
		AllowedTaskRoles: p.allowedTaskRoles, AllowedSecurityGroups: p.allowedSecurityGroups,
		LauncherImage: p.launcherImage, LauncherPort: int32(p.launcherPort), Namespace: p.namespace,
		RegistryMirrors: p.registryMirrors, TokenRefresh: p.tokenRefresh,
	}
	cfg.APIHost, cfg.APIPort = splitAPIServer(cmp.Or(p.taskAPIServer, p.kubeConfig.Host))
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		return node.Run(ctx, cfg, func() {
			p.leading.Store(true)
			p.ready.Store(true)
			group.Go(func() error {
				return events.Run(ctx, events.Config{Queue: p.queue, Sink: sync, Metrics: p.metrics, Log: p.log})
			})
		})
	})
	return group.Wait()
}
