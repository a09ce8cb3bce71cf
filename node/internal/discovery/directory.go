// Package discovery follows the cluster's Services, their endpoints and its namespaces,
// and works out what each task's agent is to be told of them.
package discovery

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/metrics"
	"github.com/fargate-kubelet/fargate-kubelet/node/internal/worker"
)

const (
	// syncTimeout bounds a caller's wait for the caches to fill.
	syncTimeout = 15 * time.Second
	// gatherNames is how long a new or deleted name waits for others, since it goes to many pods.
	gatherNames = 50 * time.Millisecond
)

// The caches' indexes.
const (
	byNamespace = "namespace"
	byService   = "service"
	byAddress   = "address"
)

// ErrDenied means that the node lacks the RBAC to follow Services.
var ErrDenied = errors.New("the node may not list and watch services, endpointslices and namespaces")

// ErrOff means that the node was told not to follow Services for its pods.
var ErrOff = errors.New("the node runs with --services=false")

// Config describes a Directory.
type Config struct {
	Kube kubernetes.Interface
	// ForAgents is false if no pod is to reach Services. The Directory then serves only Visible, and watches only Services.
	ForAgents bool
	Metrics   *metrics.Set
	Log       *slog.Logger
}

// Directory is the node's one view of the cluster's Services. It is safe for concurrent use.
type Directory struct {
	cfg        Config
	services   *source[*corev1.Service]
	slices     *source[*slice]
	namespaces *source[*corev1.Namespace]

	serviceFeeds       feeds[view, News]
	namespaceFeeds     feeds[struct{}, nameSet]
	neighbourhoodFeeds feeds[string, neighbourhood]
	reserveFeeds       feeds[reserveView, News]

	// reviewer keeps health.
	reviewer worker.Worker
	health   atomic.Pointer[health]
}

// health is that of all the caches together.
type health struct {
	current bool
	denial  error
}

// New returns a Directory that fills once Run is called.
func New(cfg Config) *Directory {
	d := &Directory{cfg: cfg}
	d.health.Store(&health{})
	d.reviewer.Do = d.review
	d.serviceFeeds.build = d.buildService
	d.namespaceFeeds.build, d.namespaceFeeds.gather = d.buildNamespaces, gatherNames
	d.neighbourhoodFeeds.build, d.neighbourhoodFeeds.gather = d.buildNeighbourhood, gatherNames
	d.reserveFeeds.build, d.reserveFeeds.gather = d.buildReserve, gatherReserve

	core := cfg.Kube.CoreV1().RESTClient()
	d.services = newSource(core, "services", &corev1.Service{}, trimService,
		cache.Indexers{byNamespace: cache.MetaNamespaceIndexFunc, byAddress: index(clusterIPs)}, d.reviewer.Wake)
	d.slices = newSource(cfg.Kube.DiscoveryV1().RESTClient(), "endpointslices", &discoveryv1.EndpointSlice{}, trimSlice,
		cache.Indexers{byService: index(func(s *slice) []string { return []string{serviceKey(s.service)} }), byAddress: index(namedAddresses)}, d.reviewer.Wake)
	d.namespaces = newSource(core, "namespaces", &corev1.Namespace{}, trimNamespace, nil, d.reviewer.Wake)

	d.services.onChange(func(s *corev1.Service) {
		d.serviceChanged(channel.ServiceName{Namespace: s.Namespace, Name: s.Name})
		d.neighbourhoodFeeds.changed(s.Namespace)
	})
	d.slices.onChange(func(s *slice) { d.serviceChanged(s.service) })
	d.namespaces.onChange(func(*corev1.Namespace) { d.namespaceFeeds.changed(struct{}{}) })
	return d
}

func index[T any](values func(T) []string) cache.IndexFunc {
	return func(item any) ([]string, error) { return values(item.(T)), nil }
}

func serviceKey(name channel.ServiceName) string { return name.Namespace + "/" + name.Name }

func (d *Directory) serviceChanged(name channel.ServiceName) {
	for _, reach := range []families{{v4: true}, {v6: true}, {v4: true, v6: true}} {
		d.serviceFeeds.changed(view{name, reach})
		d.reserveFeeds.changed(reserveView{name.Namespace, reach})
	}
}

// Run keeps the caches current until ctx ends. It goes on trying to watch what it is denied.
func (d *Directory) Run(ctx context.Context) {
	informers := []cache.SharedIndexInformer{d.services}
	if d.cfg.ForAgents {
		informers = append(informers, d.slices, d.namespaces)
	}
	var running sync.WaitGroup
	for _, informer := range informers {
		running.Go(func() { informer.RunWithContext(ctx) })
		running.Go(func() {
			select {
			case <-informer.HasSyncedChecker().Done():
				d.reviewer.Wake()
			case <-ctx.Done():
			}
		})
	}
	running.Wait()
	d.reviewer.Close()
	d.cfg.Metrics.ServicesUnavailable.Set(0)
}

// review notes the caches' health, and acts on a change in it.
func (d *Directory) review() {
	if !d.cfg.ForAgents {
		return
	}
	now := &health{current: true}
	for _, of := range []func() (bool, error){d.services.health, d.slices.health, d.namespaces.health} {
		current, denial := of()
		if now.current = now.current && current; now.denial == nil && denial != nil {
			now.denial = fmt.Errorf("%w (%w)", ErrDenied, denial)
		}
	}
	was := d.health.Swap(now)
	switch {
	case now.denial != nil && was.denial == nil:
		d.cfg.Metrics.ServicesUnavailable.Set(1)
		d.cfg.Log.Warn("new pods run without Services: apply the current chart's RBAC, or set --services=false", "error", now.denial)
	case now.denial == nil && was.denial != nil:
		d.cfg.Metrics.ServicesUnavailable.Set(0)
		d.cfg.Log.Info("the node may now follow Services, so new pods can reach them")
	}
	if everyone := d.namespaceFeeds.find(struct{}{}); everyone != nil && (now.current != was.current || (now.denial == nil) != (was.denial == nil)) {
		everyone.wakeAll()
	}
}

// refusal says why no agent will be told of Services until an operator acts, or is nil.
func (d *Directory) refusal() error {
	if !d.cfg.ForAgents {
		return ErrOff
	}
	return d.health.Load().denial
}

// Await waits until agents can be told of Services. It returns ErrDenied without waiting.
func (d *Directory) Await(ctx context.Context) error {
	return await(ctx, func() (bool, error) {
		h := d.health.Load()
		return h.current, h.denial
	})
}

func await(ctx context.Context, done func() (bool, error)) error {
	return wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, syncTimeout, true, func(context.Context) (bool, error) { return done() })
}

// Visible returns the Services that a pod's environment can describe: its namespace's, and the API server's. They must not be changed.
func (d *Directory) Visible(ctx context.Context, namespace string) ([]*corev1.Service, error) {
	err := await(ctx, func() (bool, error) {
		if err := d.services.failure.Load(); err != nil && !d.services.HasSynced() {
			return false, *err
		}
		return d.services.HasSynced(), nil
	})
	if err != nil {
		return nil, err
	}
	services := d.services.find(byNamespace, namespace)
	if apiServer := d.services.get(metav1.NamespaceDefault, "kubernetes"); apiServer != nil && namespace != metav1.NamespaceDefault {
		services = append(services, apiServer)
	}
	return services, nil
}
