package vk

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/informers"
	coreinformers "k8s.io/client-go/informers/core/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
	"github.com/fargate-kubelet/fargate-kubelet/syncer"
)

// watchPods returns a watch on the node's pods, which has yet to be started.
func watchPods(cfg Config) coreinformers.PodInformer {
	var cached corelisters.PodLister
	pods := informers.NewSharedInformerFactoryWithOptions(cfg.Kube, 0,
		informers.WithTweakListOptions(func(options *metav1.ListOptions) {
			options.FieldSelector = fields.OneTermEqualSelector("spec.nodeName", cfg.Name).String()
		}),
		informers.WithTransform(func(object any) (any, error) {
			if pod, ok := object.(*corev1.Pod); ok {
				// A pod that is new has no earlier version.
				earlier, _ := cached.Pods(pod.Namespace).Get(pod.Name)
				podmodel.Trim(pod, earlier)
			}
			return object, nil
		})).Core().V1().Pods()
	cached = pods.Lister()
	return pods
}

// podFeed gives the syncer what the library never passes on: changes of status, ended pods, and
// a pod replaced by another of its name. New pods reach the syncer through the provider.
func podFeed(sync *syncer.Syncer) cache.ResourceEventHandler {
	return cache.ResourceEventHandlerDetailedFuncs{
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
	}
}
