package launch

import (
	"hash/crc32"
	"slices"
	"strings"
	"unicode"

	"github.com/aws/aws-sdk-go-v2/service/ecs"
	ecstypes "github.com/aws/aws-sdk-go-v2/service/ecs/types"

	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
)

const (
	spotProvider = "FARGATE_SPOT"
	maxTagValue  = 256
)

// Users' cost reports refer to these keys, so they are kept for good.
const (
	tagNamespace = "fargate-kubelet/namespace"
	tagPod       = "fargate-kubelet/pod"
	tagNode      = "fargate-kubelet/node"
)

func runTaskInput(cfg *Config, req intent.LaunchRequest, definitionARN string, overrides *ecstypes.TaskOverride, spot bool) *ecs.RunTaskInput {
	network := &ecstypes.AwsVpcConfiguration{
		Subnets:        chooseSubnets(cfg.Subnets, req),
		SecurityGroups: cfg.SecurityGroups,
		AssignPublicIp: ecstypes.AssignPublicIpDisabled,
	}
	if cfg.AssignPublicIP {
		network.AssignPublicIp = ecstypes.AssignPublicIpEnabled
	}
	in := &ecs.RunTaskInput{
		TaskDefinition:       &definitionARN,
		ClientToken:          new(req.Owner.ClientToken()),
		StartedBy:            new(cfg.StartedBy),
		Group:                new(req.Owner.Group()),
		NetworkConfiguration: &ecstypes.NetworkConfiguration{AwsvpcConfiguration: network},
		Overrides:            overrides,
		Tags:                 []ecstypes.Tag{tag(tagNamespace, req.Pod.Namespace), tag(tagPod, req.Pod.Name), tag(tagNode, cfg.NodeName)},
	}
	if spot {
		in.CapacityProviderStrategy = []ecstypes.CapacityProviderStrategyItem{{CapacityProvider: new(spotProvider), Weight: 1}}
	} else {
		in.LaunchType = ecstypes.LaunchTypeFargate
	}
	if cfg.PlatformVersion != "" {
		in.PlatformVersion = new(cfg.PlatformVersion)
	}
	return in
}

// chooseSubnets leaves the first try to ECS. Later ones take the subnets in turn,
// one each, because ECS would pick a full subnet again and a refusal names none.
func chooseSubnets(all []string, req intent.LaunchRequest) []string {
	last := slices.Index(all, req.AvoidSubnet)
	if last < 0 {
		if req.Failures == 0 {
			return all
		}
		// Replicas that failed together begin at different subnets.
		last = int(crc32.ChecksumIEEE([]byte(req.Owner.UID))>>16) + req.Failures
	}
	return []string{all[(last+1)%len(all)]}
}

func tag(key, value string) ecstypes.Tag {
	runes := []rune(value)
	runes = runes[:min(len(runes), maxTagValue)]
	for i, r := range runes {
		if !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune(" +-=._:/@", r) {
			runes[i] = '_'
		}
	}
	return ecstypes.Tag{Key: &key, Value: new(string(runes))}
}
