package vk

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/informers"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/fargate-kubelet/fargate-kubelet/syncer"
)

// podFeed is the watch on the node's pods. New pods reach the syncer through the
// provider; the feed brings what the library never passes on: changes of status,
// ended pods, and a pod replaced by another of its name.
type podFeed struct {
	coreinformers.PodInformer
	handler cache.ResourceEventHandlerRegistration
}

func newPodFeed(kube kubernetes.Interface, nodeName string, sync *syncer.Syncer) (*podFeed, error) {
	factory := informers.NewSharedInformerFactoryWithOptions(kube, 0,
		informers.WithTweakListOptions(func(options *metav1.ListOptions) {
			options.FieldSelector = fields.OneTermEqualSelector("spec.nodeName", nodeName).String()
		}),
		informers.WithTransform(func(object any) (any, error) {
			if pod, ok := object.(*corev1.Pod); ok {
				pod.ManagedFields = nil
			}
			return object, nil
		}))
	feed := &podFeed{PodInformer: factory.Core().V1().Pods()}

	var err error
	feed.handler, err = feed.Informer().AddEventHandler(cache.ResourceEventHandlerDetailedFuncs{
		AddFunc: func(object any, atStart bool) {
			pod := object.(*corev1.Pod)
			if atStart || pod.DeletionTimestamp != nil || pod.Status.Phase != corev1.PodPending {
				sync.PodChanged(pod)
			}
		},
		UpdateFunc: func(oldObject, newObject any) {
			old, pod := oldObject.(*corev1.Pod), newObject.(*corev1.Pod)
			if old.UID != pod.UID {
				sync.PodGone(old.UID)
			}
			sync.PodChanged(pod)
		},
		DeleteFunc: func(object any) {
			if missed, ok := object.(cache.DeletedFinalStateUnknown); ok {
				object = missed.Obj
			}
			if pod, ok := object.(*corev1.Pod); ok {
				sync.PodGone(pod.UID)
			}
		},
	})
	return feed, err
}

// start runs the watch until ctx ends, and reports whether the syncer has been given every pod.
func (f *podFeed) start(ctx context.Context) bool {
	go f.Informer().RunWithContext(ctx)
	return cache.WaitForCacheSync(ctx.Done(), f.handler.HasSynced)
}
