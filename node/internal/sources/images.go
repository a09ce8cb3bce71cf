package sources

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fargate-kubelet/fargate-kubelet/infra"
	"github.com/fargate-kubelet/fargate-kubelet/internal/pod/taskdef"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
	"github.com/fargate-kubelet/fargate-kubelet/node/internal/sources/images"
)

// cleanUpHolder holds Secrets for the clean-up, where a pod's UID might be released under it.
const cleanUpHolder types.UID = "pull secret clean-up"

const (
	// maxPullSecretBytes bounds what is parsed for each of a pod's images.
	maxPullSecretBytes    = 2 << 20
	maxPullSecretWarnings = 10
)

func containersOf(pod *corev1.Pod) []corev1.Container {
	return slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers)
}

// pullSecrets returns the pod's usable pull secrets, and a word on the first of the others.
func (s *Supply) pullSecrets(ctx context.Context, holder types.UID, pod *corev1.Pod) (usable []*corev1.Secret, faults []string, err error) {
	var names []string
	seen := map[string]bool{"": true}
	for _, ref := range pod.Spec.ImagePullSecrets {
		if !seen[ref.Name] {
			seen[ref.Name] = true
			names = append(names, ref.Name)
		}
	}
	found, err := s.secrets.Get(ctx, holder, pod.Namespace, names)
	tooLarge, err := splitUnread(err)
	if err != nil {
		return nil, nil, err
	}
	room := maxPullSecretBytes
	for _, name := range names {
		secret := found[name]
		switch {
		case secret == nil && tooLarge[name] == nil:
			faults = append(faults, fmt.Sprintf("Unable to retrieve some image pull secrets (%.253s)", name))
		case secret == nil || secret.Size() > room:
			faults = append(faults, fmt.Sprintf("Unable to use image pull secret %s: with it, the pod's pull secrets are too large", name))
		default:
			room -= secret.Size()
			if err := images.CheckSecret(secret); err != nil {
				faults = append(faults, fmt.Sprintf("Unable to use image pull secret %s: %v", name, err))
			} else {
				usable = append(usable, secret)
			}
		}
	}
	return usable, faults[:min(len(faults), maxPullSecretWarnings)], nil
}

// addImages also warns of unusable pull secrets, which alone stop no pod.
func (s *Supply) addImages(ctx context.Context, in *taskdef.Input) (problem *task.Problem) {
	_, faults, _ := s.pullSecrets(ctx, in.Pod.UID, in.Pod)
	for _, fault := range faults {
		s.cfg.Warn(in.Pod, "FailedToRetrieveImagePullSecret", fault+"; attempting to pull the image may not succeed.")
	}
	s.launchImages.Delete(in.Pod.UID)
	in.Images, problem = s.images(ctx, in.Pod)
	return problem
}

// images reads the configuration of each image that a container runs without a command.
func (s *Supply) images(ctx context.Context, pod *corev1.Pod) (map[string]task.Image, *task.Problem) {
	if known, ok := s.launchImages.Load(pod.UID); ok {
		return known.(map[string]task.Image), nil
	}
	secrets, _, err := s.pullSecrets(ctx, pod.UID, pod)
	if err != nil {
		return nil, unread("Secret", err)
	}
	configs := map[string]task.Image{}
	for _, c := range containersOf(pod) {
		if len(c.Command) > 0 {
			continue
		}
		if configs[c.Image], err = s.cfg.Images.Config(ctx, c.Image, secrets); err != nil {
			return nil, &task.Problem{Reason: task.ReasonErrImagePull, Message: fmt.Sprintf("container %s has no command, so its image must be read: %v", c.Name, err)}
		}
	}
	if len(configs) > 0 && ctx.Err() == nil {
		s.launchImages.Store(pod.UID, configs)
	}
	return configs, nil
}

func (s *Supply) addPullSecrets(ctx context.Context, in *taskdef.Input) *task.Problem {
	secrets, _, err := s.pullSecrets(ctx, in.Pod.UID, in.Pod)
	if err != nil {
		return unread("Secret", err)
	}
	in.PullSecretARNs = map[string]string{}
	for _, c := range containersOf(in.Pod) {
		arn, err := s.cfg.PullSecrets.Ensure(ctx, in.Pod.Namespace, c.Image, secrets)
		if err != nil {
			return &task.Problem{Reason: infra.Explain(err).Reason, Message: err.Error()}
		}
		if arn != "" {
			in.PullSecretARNs[c.Image] = arn
		}
	}
	return nil
}

// PullSecretsInUse names the stored pull secrets that pods may yet launch with, and says whether all are known.
func (s *Supply) PullSecretsInUse(ctx context.Context, pods []*corev1.Pod) (map[string]bool, bool) {
	defer s.secrets.Release(cleanUpHolder)
	used := map[string]bool{}
	for _, pod := range pods {
		if len(pod.Spec.ImagePullSecrets) == 0 || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
			continue
		}
		if s.Check(pod).Problem != nil {
			continue
		}
		secrets, _, err := s.pullSecrets(ctx, cleanUpHolder, pod)
		if err != nil {
			return nil, false
		}
		for _, c := range containersOf(pod) {
			used[s.cfg.PullSecrets.Name(pod.Namespace, c.Image, secrets)] = true
		}
	}
	return used, true
}
