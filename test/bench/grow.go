package main

import (
	"github.com/aws/aws-sdk-go-v2/service/ecs"
	ecstypes "github.com/aws/aws-sdk-go-v2/service/ecs/types"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/localaws"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// growTo brings the node to a number of running pods. The first hundred are launched
// by the node. Later ones get copies of those tasks while it is down, which saves
// minutes at AWS's launch rate; the node then adopts them.
func (r *rig) growTo(size int) {
	if size <= len(r.pods) {
		return
	}
	if len(r.pods) > 0 {
		r.node.Kill()
	}
	pods := r.create(size-len(r.pods), r.node.Name)
	if len(r.pods) > 0 {
		r.copyTasks(pods)
		must(r.node.Restart())
	}
	r.awaitReady(pods)
	r.keep(pods)
	r.awaitQuiet()
}

func (r *rig) copyTasks(pods []*pod) {
	model, _ := r.AWS.Task(r.pods[0].task)
	secret, err := r.kube.CoreV1().Secrets(metav1.NamespaceSystem).Get(r.ctx, "fargate-kubelet-key-"+r.node.Name, metav1.GetOptions{})
	must(err)
	key, err := channel.NewNodeKey(secret.Data["ed25519-seed-v1"])
	must(err)

	defer r.AWS.LiftRateLimits()()
	defer r.AWS.DropEvents(nil)()
	arns := make([]string, len(pods))
	concurrently(len(pods), func(i int) error {
		owner := task.Owner{UID: pods[i].UID, Attempt: 1, NameKey: task.NameKey(namespace, pods[i].Name)}
		out, err := r.ecs.RunTask(r.ctx, &ecs.RunTaskInput{
			Cluster: new(localaws.Cluster), TaskDefinition: &model.Definition.ARN, LaunchType: ecstypes.LaunchTypeFargate,
			StartedBy: &model.StartedBy, Group: new(owner.Group()), ClientToken: new(owner.ClientToken()),
			NetworkConfiguration: &ecstypes.NetworkConfiguration{AwsvpcConfiguration: &model.Network},
			Overrides: &ecstypes.TaskOverride{ContainerOverrides: []ecstypes.ContainerOverride{{
				Name:        new(task.AgentContainer),
				Environment: []ecstypes.KeyValuePair{{Name: new(channel.EnvLaunchValue), Value: new(key.LaunchValue(owner.ClientToken()))}},
			}}},
		})
		if err == nil {
			arns[i] = *out.Tasks[0].TaskArn
		}
		return err
	})
	for _, arn := range arns {
		r.await("a task to run", func() bool {
			info, _ := r.AWS.Task(arn)
			return info.LastStatus == task.StatusRunning
		})
	}
}
