package main

import (
	"context"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/fargate-kubelet/fargate-kubelet/internal/podstate"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/podwatch"
)

// watcher sees pods as any client would, and notes when.
type watcher struct {
	mu     sync.Mutex
	sights map[string]sight
	// messages holds when each status message was first seen.
	messages map[string]time.Time
}

// sight is what has been seen of a pod. Its times are those of the first sight, or zero.
type sight struct {
	ready, gone          bool
	address, state       string
	readyAt, succeededAt time.Time
}

func startWatcher(ctx context.Context, client kubernetes.Interface) *watcher {
	w := &watcher{sights: map[string]sight{}, messages: map[string]time.Time{}}
	source := cache.NewListWatchFromClient(client.CoreV1().RESTClient(), "pods", namespace, fields.Everything())
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: source, ObjectType: &corev1.Pod{},
		// Little is kept, to leave the cores to the node and the API server.
		Transform: func(object any) (any, error) {
			if pod, ok := object.(*corev1.Pod); ok {
				pod.ManagedFields, pod.Spec, pod.Status.ContainerStatuses = nil, corev1.PodSpec{}, nil
			}
			return object, nil
		},
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    func(pod any) { w.see(pod.(*corev1.Pod), false) },
			UpdateFunc: func(_, pod any) { w.see(pod.(*corev1.Pod), false) },
			DeleteFunc: func(object any) {
				if missed, ok := object.(cache.DeletedFinalStateUnknown); ok {
					object = missed.Obj
				}
				w.see(object.(*corev1.Pod), true)
			},
		},
	})
	go informer.RunWithContext(ctx)
	return w
}

func (w *watcher) see(pod *corev1.Pod, gone bool) {
	now := time.Now()
	w.mu.Lock()
	defer w.mu.Unlock()
	s := w.sights[pod.Name]
	s.ready, s.gone, s.address = podwatch.Ready(pod), gone, pod.Status.PodIP
	s.state, _ = podstate.Stored(pod)
	if s.ready && s.readyAt.IsZero() {
		s.readyAt = now
	}
	if pod.Status.Phase == corev1.PodSucceeded && s.succeededAt.IsZero() {
		s.succeededAt = now
	}
	w.sights[pod.Name] = s
	if w.messages[pod.Status.Message].IsZero() {
		w.messages[pod.Status.Message] = now
	}
}

func (w *watcher) sight(pod *corev1.Pod) sight {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.sights[pod.Name]
}

func (w *watcher) messageSeenAt(message string) time.Time {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.messages[message]
}
