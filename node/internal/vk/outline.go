package vk

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
)

// outlines is the pod cache as the library sees it: a few fields of each pod, and no status writes.
// Given whole pods and every update, the library would keep an old copy of each pod and compare
// the two by reflection after each status write, which costs more than the write itself.
type outlines struct{ coreinformers.PodInformer }

func (o outlines) Informer() cache.SharedIndexInformer { return editsOnly{o.PodInformer.Informer()} }
func (o outlines) Lister() corelisters.PodLister       { return outlineLister{o.PodInformer.Lister()} }

type outlineLister struct{ corelisters.PodLister }

func (l outlineLister) Pods(namespace string) corelisters.PodNamespaceLister {
	return outlineGetter{l.PodLister.Pods(namespace)}
}

type outlineGetter struct{ corelisters.PodNamespaceLister }

// Get returns what the library needs to choose between create, update and delete.
func (g outlineGetter) Get(name string) (*corev1.Pod, error) {
	pod, err := g.PodNamespaceLister.Get(name)
	if err != nil {
		return nil, err
	}
	outline := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, Generation: pod.Generation,
			DeletionTimestamp: pod.DeletionTimestamp, DeletionGracePeriodSeconds: pod.DeletionGracePeriodSeconds,
		},
		Status: corev1.PodStatus{Phase: pod.Status.Phase},
	}
	if pod.DeletionTimestamp != nil {
		outline.Status.ContainerStatuses = pod.Status.ContainerStatuses
	}
	return outline, nil
}

// editsOnly passes on only the updates that edit a pod.
type editsOnly struct{ cache.SharedIndexInformer }

func (i editsOnly) AddEventHandler(handler cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error) {
	return i.SharedIndexInformer.AddEventHandler(cache.ResourceEventHandlerDetailedFuncs{
		AddFunc: handler.OnAdd, DeleteFunc: handler.OnDelete,
		UpdateFunc: func(old, pod any) {
			if edited(old.(*corev1.Pod), pod.(*corev1.Pod)) {
				handler.OnUpdate(old, pod)
			}
		},
	})
}

// edited reports whether the pod was replaced, given a new spec, or deleted. Any other change reaches the syncer through the pod feed.
func edited(old, pod *corev1.Pod) bool {
	return old.UID != pod.UID || old.Generation != pod.Generation || !old.DeletionTimestamp.Equal(pod.DeletionTimestamp)
}
