package taskdef

import (
	"time"

	ecstypes "github.com/aws/aws-sdk-go-v2/service/ecs/types"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// SpareOverrides returns the overrides of a spare that has the same containers as a wrapped pod's task.
func SpareOverrides(ofPod *ecstypes.TaskOverride, launchValue string, maxAge time.Duration) *ecstypes.TaskOverride {
	overrides := []ecstypes.ContainerOverride{agentOverride(variable(channel.EnvSpareValue, launchValue), variable(channel.EnvSpareMaxAge, maxAge.String()))}
	for _, c := range ofPod.ContainerOverrides {
		if *c.Name != task.AgentContainer {
			overrides = append(overrides, shimOverride(*c.Name, launchValue))
		}
	}
	return &ecstypes.TaskOverride{ContainerOverrides: overrides}
}

func agentOverride(env ...ecstypes.KeyValuePair) ecstypes.ContainerOverride {
	return ecstypes.ContainerOverride{Name: new(task.AgentContainer), Environment: append(env, variable(channel.EnvProofsGiven, "true"))}
}

func shimOverride(container, launchValue string) ecstypes.ContainerOverride {
	return ecstypes.ContainerOverride{Name: &container, Environment: []ecstypes.KeyValuePair{variable(channel.EnvProof, channel.ContainerProof(launchValue, container))}}
}

func variable(name, value string) ecstypes.KeyValuePair {
	return ecstypes.KeyValuePair{Name: &name, Value: &value}
}
