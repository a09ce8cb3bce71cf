package sources

import (
	"context"

	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// ImageCheck returns the Digests of an intent.Pool for pods like this one. Each call also renews the
// images' configurations and stored logins, so that the clean-up keeps the logins and a claim waits for neither.
func (r *Reader) ImageCheck(ctx context.Context, req intent.LaunchRequest) (func(context.Context) map[string][]string, *task.Problem) {
	logins, _, err := r.pullSecrets(ctx, req.Pod.UID, req.Model)
	if err != nil {
		return nil, readFailure("Secret", err)
	}
	namespace, containersOf := req.Model.Namespace, map[string][]string{}
	for _, c := range req.Model.Containers {
		containersOf[c.Image] = append(containersOf[c.Image], c.Name)
	}
	return func(ctx context.Context) map[string][]string {
		byContainer := map[string][]string{}
		for image, containers := range containersOf {
			r.cfg.PullSecrets.Renew(ctx, namespace, image, logins)
			if digests := r.cfg.Images.Digests(ctx, image, logins); digests != nil {
				for _, name := range containers {
					byContainer[name] = digests
				}
			}
		}
		return byContainer
	}, nil
}
