package sources

import (
	"context"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fargate-kubelet/fargate-kubelet/infra"
	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
	"github.com/fargate-kubelet/fargate-kubelet/node/internal/sources/images"
)

// cleanUpHolder holds Secrets for the clean-up. A pod's own UID would not do, since the pod may be released meanwhile.
const cleanUpHolder types.UID = "pull secret clean-up"

const (
	// maxPullSecretBytes bounds what is parsed for each of a pod's images.
	maxPullSecretBytes    = 2 << 20
	maxPullSecretWarnings = 10
)

// pullSecrets returns the pod's usable pull secrets, and says what is wrong with the first few of the others.
func (r *Reader) pullSecrets(ctx context.Context, holder types.UID, m *podmodel.Model) (usable []*corev1.Secret, faults []string, err error) {
	found, err := r.secrets.Get(ctx, holder, m.Namespace, m.References.PullSecrets)
	tooLarge, err := splitUnread(err)
	if err != nil {
		return nil, nil, err
	}
	room := maxPullSecretBytes
	for _, name := range m.References.PullSecrets {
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

// launchedImages returns the images as the pod's launch read them. A new leader reads them again.
func (r *Reader) launchedImages(ctx context.Context, link *intent.Link) (map[string]task.Image, *task.Problem) {
	if known, ok := r.launchImages.Load(link.Pod.UID); ok {
		return known.(map[string]task.Image), nil
	}
	logins, _, err := r.pullSecrets(ctx, link.Pod.UID, link.Model)
	if err != nil {
		return nil, readFailure("Secret", err)
	}
	return r.readImages(ctx, link.Pod.UID, link.Model, logins)
}

// readImages reads the configuration of each image that a container needs, and keeps it for the pod.
func (r *Reader) readImages(ctx context.Context, uid types.UID, m *podmodel.Model, logins []*corev1.Secret) (map[string]task.Image, *task.Problem) {
	configs := map[string]task.Image{}
	for _, c := range m.Containers {
		if !c.NeedsImage() {
			continue
		}
		var err error
		if configs[c.Image], err = r.cfg.Images.Config(ctx, c.Image, logins); err != nil {
			return nil, &task.Problem{Reason: task.ReasonErrImagePull, Message: fmt.Sprintf("container %s has no command, so its image must be read: %v", c.Name, err)}
		}
	}
	if len(configs) > 0 && ctx.Err() == nil {
		r.launchImages.Store(uid, configs)
	}
	return configs, nil
}

// exposedImages adds to the images that were read what is known by now of the ports of the pod's others.
// Nothing waits for them: the call at a launch begins the reads, which then have as long as the task takes to start.
func (r *Reader) exposedImages(ctx context.Context, m *podmodel.Model, logins []*corev1.Secret, read map[string]task.Image) map[string]task.Image {
	known := map[string]task.Image{}
	maps.Copy(known, read)
	for _, c := range m.Containers {
		if _, found := known[c.Image]; !found && m.WantsServices() {
			known[c.Image] = r.cfg.Images.Exposed(ctx, c.Image, logins)
		}
	}
	return known
}

// storeLogins copies to Secrets Manager the login of each image that has one, and returns the ARNs by image.
func (r *Reader) storeLogins(ctx context.Context, m *podmodel.Model, logins []*corev1.Secret) (map[string]string, *task.Problem) {
	arns := map[string]string{}
	for _, c := range m.Containers {
		var err error
		if arns[c.Image], err = r.cfg.PullSecrets.Ensure(ctx, m.Namespace, c.Image, logins); err != nil {
			return nil, &task.Problem{Reason: infra.Explain(err).Reason, Message: err.Error()}
		}
	}
	return arns, nil
}

// PullSecretsInUse names the stored pull secrets that pods may yet launch with, and says whether all are known.
func (r *Reader) PullSecretsInUse(ctx context.Context, pods []*corev1.Pod) (map[string]bool, bool) {
	defer r.secrets.Release(cleanUpHolder)
	used := map[string]bool{}
	for _, pod := range pods {
		if len(pod.Spec.ImagePullSecrets) == 0 || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
			continue
		}
		m := podmodel.Parse(pod, r.cfg.Options).Model
		if m.Refusal != nil {
			continue
		}
		secrets, _, err := r.pullSecrets(ctx, cleanUpHolder, m)
		if err != nil {
			return nil, false
		}
		for _, c := range m.Containers {
			used[r.cfg.PullSecrets.Name(pod.Namespace, c.Image, secrets)] = true
		}
	}
	return used, true
}
