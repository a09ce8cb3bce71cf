package sources

import (
	"cmp"
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
	"github.com/fargate-kubelet/fargate-kubelet/internal/pod/payload"
	"github.com/fargate-kubelet/fargate-kubelet/internal/pod/podenv"
	"github.com/fargate-kubelet/fargate-kubelet/internal/pod/taskdef"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// standInAddress lets a pod's environment be tried before its task has an address.
const standInAddress = "192.0.2.1"

// Check judges a pod by its spec and annotations alone.
func (s *Supply) Check(pod *corev1.Pod) podmodel.Verdict { return taskdef.Check(pod, s.cfg.Options) }

// Task returns a launch's task and the security groups that its pod asks for, or why the pod must wait.
func (s *Supply) Task(ctx context.Context, req intent.LaunchRequest) (*taskdef.Spec, []string, *task.Problem) {
	// The check bounds what the steps below watch and build.
	if problem := s.Check(req.Pod).Problem; problem != nil {
		return nil, nil, problem
	}
	groups, problem := taskdef.SecurityGroups(req.Pod, s.cfg.Options)
	if problem != nil {
		return nil, nil, problem
	}
	in := &taskdef.Input{Pod: req.Pod, Finished: req.Finished}
	steps := []func(context.Context, *taskdef.Input) *task.Problem{s.addRole, s.addClaims, s.addPlainEnvironment}
	if taskdef.Wrapped(req.Pod, s.cfg.Options) {
		in.LaunchValue = s.cfg.Key.LaunchValue(req.Owner.ClientToken())
		steps = append(steps[:2], s.addImages, s.tryData, s.addPullSecrets)
	}
	for _, step := range steps {
		if problem := step(ctx, in); problem != nil {
			return nil, nil, problem
		}
	}
	spec, problem := taskdef.Build(*in, s.cfg.Options)
	return spec, groups, problem
}

func accountOf(pod *corev1.Pod) string { return cmp.Or(pod.Spec.ServiceAccountName, "default") }

func (s *Supply) addRole(ctx context.Context, in *taskdef.Input) (problem *task.Problem) {
	accounts, err := s.accounts.Get(ctx, in.Pod.UID, in.Pod.Namespace, []string{accountOf(in.Pod)})
	if err != nil {
		return unread("ServiceAccount", err)
	}
	account := accounts[accountOf(in.Pod)]
	if account == nil && taskdef.Wrapped(in.Pod, s.cfg.Options) && len(payload.Tokens(in.Pod)) > 0 {
		// Its task would be billed while it waited for a token, and lack the role once the account came.
		return &task.Problem{Reason: task.ReasonMountError, Message: "failed to fetch token: serviceaccounts \"" + accountOf(in.Pod) + "\" not found"}
	}
	in.TaskRoleARN, problem = taskdef.TaskRole(in.Pod, account, s.cfg.Options)
	return problem
}

func (s *Supply) addClaims(ctx context.Context, in *taskdef.Input) *task.Problem {
	pod, names := in.Pod, taskdef.Claims(in.Pod)
	claims, err := s.claims.Get(ctx, pod.UID, pod.Namespace, names)
	if err != nil {
		return unread("PersistentVolumeClaim", err)
	}
	in.EFS = map[string]taskdef.EFS{}
	for _, name := range names {
		claim := claims[name]
		if claim == nil {
			return &task.Problem{Reason: task.ReasonMountError, Message: fmt.Sprintf("persistentvolumeclaim %.256q not found", name)}
		}
		var volumes map[string]*corev1.PersistentVolume
		if claim.Spec.VolumeName != "" {
			if volumes, err = s.volumes.Get(ctx, pod.UID, "", []string{claim.Spec.VolumeName}); err != nil {
				return unread("PersistentVolume", err)
			}
		}
		if in.EFS[name], err = taskdef.EFSOf(claim, volumes[claim.Spec.VolumeName]); err != nil {
			return &task.Problem{Reason: task.ReasonMountError, Message: err.Error()}
		}
	}
	return nil
}

func (s *Supply) addPlainEnvironment(ctx context.Context, in *taskdef.Input) *task.Problem {
	var err error
	if in.ConfigMaps, err = s.configMaps.Get(ctx, in.Pod.UID, in.Pod.Namespace, podenv.ConfigMapNames(in.Pod)); err != nil {
		return unread("ConfigMap", err)
	}
	if in.Services, err = s.services.For(ctx, in.Pod.Namespace); err != nil {
		return unread("Services for the environment:", err)
	}
	return nil
}

// tryData makes all that the task will be sent, so that a pod which would wait for it is never launched and billed.
func (s *Supply) tryData(ctx context.Context, in *taskdef.Input) *task.Problem {
	link := &intent.Link{Pod: in.Pod, Finished: in.Finished, Addresses: []string{standInAddress}}
	sources, problem := s.linkSources(ctx, link)
	if problem != nil {
		return problem
	}
	if _, err := payload.Files(in.Pod, sources); err != nil {
		return &task.Problem{Reason: task.ReasonMountError, Message: err.Error()}
	}
	_, _, problem = s.Pod(ctx, link)
	return problem
}
