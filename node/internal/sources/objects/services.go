package objects

import (
	"context"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	listers "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
)

// Services caches the cluster's Services, cut down to what service variables need.
type Services struct {
	informer cache.SharedIndexInformer
	lastErr  atomic.Pointer[error]
}

// NewServices returns a cache that fills once Run is called.
func NewServices(kube kubernetes.Interface) *Services {
	source := cache.NewListWatchFromClient(kube.CoreV1().RESTClient(), "services", metav1.NamespaceAll, fields.Everything())
	s := &Services{informer: cache.NewSharedIndexInformer(source, &corev1.Service{}, 0,
		cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc})}
	// These two fail only once the informer has started.
	_ = s.informer.SetTransform(trimService)
	_ = s.informer.SetWatchErrorHandlerWithContext(func(ctx context.Context, r *cache.Reflector, err error) {
		s.lastErr.Store(&err)
		cache.DefaultWatchErrorHandler(ctx, r, err)
	})
	return s
}

// Run keeps the cache current until ctx ends.
func (s *Services) Run(ctx context.Context) { s.informer.RunWithContext(ctx) }

// For returns a namespace's Services and the API server's. They must not be changed.
func (s *Services) For(ctx context.Context, namespace string) ([]*corev1.Service, error) {
	err := wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, readTimeout, true, func(context.Context) (bool, error) {
		if s.informer.HasSynced() {
			return true, nil
		}
		if err := s.lastErr.Load(); err != nil {
			return false, *err
		}
		return false, nil
	})
	if err != nil {
		return nil, err
	}
	lister := listers.NewServiceLister(s.informer.GetIndexer())
	services, err := lister.Services(namespace).List(labels.Everything())
	if err != nil || namespace == metav1.NamespaceDefault {
		return services, err
	}
	if apiServer, err := lister.Services(metav1.NamespaceDefault).Get("kubernetes"); err == nil {
		services = append(services, apiServer)
	}
	return services, nil
}

func trimService(item any) (any, error) {
	s, ok := item.(*corev1.Service)
	if !ok {
		return item, nil
	}
	return &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: s.Name, ResourceVersion: s.ResourceVersion},
		Spec:       corev1.ServiceSpec{ClusterIP: s.Spec.ClusterIP, Ports: s.Spec.Ports},
	}, nil
}
