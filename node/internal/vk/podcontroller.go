package vk

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	vklog "github.com/virtual-kubelet/virtual-kubelet/log"
	vkslog "github.com/virtual-kubelet/virtual-kubelet/log/slog"
	vknode "github.com/virtual-kubelet/virtual-kubelet/node"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	coreinformers "k8s.io/client-go/informers/core/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/workqueue"

	"github.com/fargate-kubelet/fargate-kubelet/syncer"
)

// The provider never waits, so a few workers keep up with any burst.
const podControllerWorkers = 2

// runPodController runs the library's pod controller, with all that would make it write or delete a pod turned off.
func runPodController(ctx context.Context, cfg Config, pods coreinformers.PodInformer) error {
	// The library demands these informers, but reads them only to resolve environments.
	// They are never started, so no Secret or ConfigMap is cached.
	unstarted := informers.NewSharedInformerFactory(cfg.Kube, 0).Core().V1()
	// The library's default is 10 pods a second.
	unlimited := workqueue.NewTypedItemFastSlowRateLimiter[any](0, 0, 0)

	controller, err := vknode.NewPodController(vknode.PodControllerConfig{
		Provider:    &provider{syncer: cfg.Syncer, cache: pods.Lister()},
		PodClient:   fencedPods{syncer: cfg.Syncer},
		PodInformer: outlines{pods},
		// Without a channel this recorder drops the library's own Events, such as "ProviderCreateSuccess".
		EventRecorder: &record.FakeRecorder{},

		SkipDownwardAPIResolution: true,
		ConfigMapInformer:         unstarted.ConfigMaps(),
		SecretInformer:            unstarted.Secrets(),
		ServiceInformer:           unstarted.Services(),

		SyncPodsFromKubernetesRateLimiter:    unlimited,
		DeletePodsFromKubernetesRateLimiter:  unlimited,
		SyncPodStatusFromProviderRateLimiter: unlimited,
	})
	if err != nil {
		return fmt.Errorf("set up the pod controller: %w", err)
	}
	// The library's log would report skipped pods and forced deletions that do not happen here.
	quiet := vklog.WithLogger(ctx, vkslog.FromSlog(slog.New(slog.DiscardHandler)))
	if err := controller.Run(quiet, podControllerWorkers); err != nil && ctx.Err() == nil {
		return fmt.Errorf("run the pod controller: %w", err)
	}
	return nil
}

// fencedPods is the pod client that the library is given. It has the two calls
// that the library makes, and neither reaches the API server.
type fencedPods struct {
	coreclient.PodInterface
	syncer *syncer.Syncer
}

func (f fencedPods) Pods(string) coreclient.PodInterface { return f }

// Delete is the library's forced deletion, made while the task may still run. It
// becomes a request: the syncer deletes the pod when the task has stopped.
func (f fencedPods) Delete(_ context.Context, _ string, options metav1.DeleteOptions) error {
	if options.Preconditions != nil && options.Preconditions.UID != nil {
		f.syncer.Sync(*options.Preconditions.UID)
	}
	return nil
}

func (fencedPods) UpdateStatus(context.Context, *corev1.Pod, metav1.UpdateOptions) (*corev1.Pod, error) {
	return nil, errors.New("only the syncer writes pod status")
}
