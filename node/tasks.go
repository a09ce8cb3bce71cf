package node

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/types"

	"github.com/fargate-kubelet/fargate-kubelet/infra"
	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/pod/taskdef"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
	"github.com/fargate-kubelet/fargate-kubelet/node/internal/agents"
	"github.com/fargate-kubelet/fargate-kubelet/node/internal/launch"
	"github.com/fargate-kubelet/fargate-kubelet/node/internal/sources"
	"github.com/fargate-kubelet/fargate-kubelet/node/internal/sources/images"
)

// tasks is all that makes pods into tasks and looks after them. It is the syncer's Launcher.
type tasks struct {
	*launch.Launcher
	supply *sources.Supply
	// These are nil on a node without a launcher image.
	links       *agents.Links
	pullSecrets *images.PullSecrets
}

func newTasks(ctx context.Context, cfg Config) (*tasks, error) {
	t := &tasks{}
	supplies := sources.Config{
		Kube: cfg.Kube, Announce: cfg.Syncer.Announce, TokenRefresh: cfg.TokenRefresh,
		Changed: func(uid types.UID) {
			if cfg.Syncer.RetryNow(uid); t.links != nil {
				t.links.Refresh(uid)
			}
		},
		Options: taskdef.Options{
			StartedBy: cfg.StartedBy, Region: cfg.AWS.Region, Arch: cfg.Arch,
			ExecutionRoleARN: cfg.ExecutionRoleARN, LogGroup: cfg.LogGroup,
			APIHost: cfg.APIHost, APIPort: cfg.APIPort,
			AllowedTaskRoles: cfg.AllowedTaskRoles, AllowedSecurityGroups: cfg.AllowedSecurityGroups,
		},
	}
	if cfg.LauncherImage != "" {
		if err := images.CheckMirrors(cfg.RegistryMirrors); err != nil {
			return nil, fmt.Errorf("--registry-mirror: %w", err)
		}
		key, err := loadKey(ctx, cfg)
		if err != nil {
			return nil, err
		}
		t.pullSecrets = t.newPullSecrets(cfg, key)
		supplies.Key, supplies.PullSecrets = key, t.pullSecrets
		supplies.Images = images.NewResolver(images.ResolverConfig{Arch: cfg.Arch, Mirrors: cfg.RegistryMirrors, ECR: infra.NewECR(cfg.AWS)})
		supplies.Options.Launcher = &taskdef.Launcher{Image: cfg.LauncherImage, NodeKey: key.Public(), Port: cfg.LauncherPort}
	}
	t.supply = sources.New(supplies)
	if supplies.Key != nil {
		t.links = agents.New(ctx, agents.Config{
			Key: supplies.Key, Port: cfg.LauncherPort, Supply: t.supply, Log: cfg.Log,
			Report: cfg.Syncer.Report, Announce: cfg.Syncer.Announce,
		})
	}
	t.Launcher = launch.New(launch.Config{
		ECS: cfg.ECS, Supply: t.supply, Log: cfg.Log, NodeName: cfg.Name, StartedBy: cfg.StartedBy,
		Subnets: cfg.Subnets, SecurityGroups: cfg.SecurityGroups, AssignPublicIP: cfg.AssignPublicIP,
		PlatformVersion: cfg.PlatformVersion, Capacity: taskdef.Capacity{Spot: cfg.Spot, Fallback: cfg.SpotFallback},
	})
	return t, nil
}

func (t *tasks) newPullSecrets(cfg Config, key *channel.NodeKey) *images.PullSecrets {
	return images.NewPullSecrets(images.PullSecretsConfig{
		Secrets: infra.NewSecrets(cfg.AWS), NodeName: cfg.Name, ClusterID: task.ID(cfg.StartedBy),
		Retention: cfg.DefinitionRetention, Log: cfg.Log,
		Digest: func(data []byte) []byte { return key.Digest("pull secret", data) },
		InUse: func(ctx context.Context) (map[string]bool, bool) {
			return t.supply.PullSecretsInUse(ctx, cfg.Syncer.Pods())
		},
	})
}

// Follow keeps the channel to a wrapped task, which takes the node's key.
func (t *tasks) Follow(uid types.UID, want *intent.Link) {
	if t.links != nil {
		t.links.Follow(uid, want)
	}
}
