// Package sources gathers what a pod draws on from outside its spec: objects in the
// cluster, tokens and images. It turns them into the pod's task and the task's data.
package sources

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/pod/payload"
	"github.com/fargate-kubelet/fargate-kubelet/internal/pod/taskdef"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
	"github.com/fargate-kubelet/fargate-kubelet/node/internal/sources/images"
	"github.com/fargate-kubelet/fargate-kubelet/node/internal/sources/objects"
)

// Config is the same for every pod of a node. Its functions must not block.
type Config struct {
	Kube    kubernetes.Interface
	Options taskdef.Options
	// Changed is called when an object that a pod refers to appears, changes or goes.
	// It can come before the call that it concerns returns.
	Changed func(types.UID)

	// The rest is needed only with Options.Launcher.
	Key         *channel.NodeKey
	Images      *images.Resolver
	PullSecrets *images.PullSecrets
	Warn        func(pod *corev1.Pod, reason, message string)
	// TokenRefresh is the longest that a token stays in a pod's volume.
	TokenRefresh time.Duration
}

// Supply is safe for concurrent use.
type Supply struct {
	cfg        Config
	services   *objects.Services
	configMaps *objects.Watches[*corev1.ConfigMap]
	secrets    *objects.Watches[*corev1.Secret]
	accounts   *objects.Watches[*corev1.ServiceAccount]
	claims     *objects.Watches[*corev1.PersistentVolumeClaim]
	volumes    *objects.Watches[*corev1.PersistentVolume]
	// launchImages keeps each pod's images as its launch read them, since a tag can move.
	launchImages sync.Map
}

// New returns a Supply, which works once Run is called.
func New(cfg Config) *Supply {
	core := cfg.Kube.CoreV1()
	volumes := func(string) coreclient.PersistentVolumeInterface { return core.PersistentVolumes() }
	return &Supply{
		cfg:        cfg,
		services:   objects.NewServices(cfg.Kube),
		configMaps: objects.New[*corev1.ConfigMapList](&corev1.ConfigMap{}, core.ConfigMaps, cfg.Changed),
		secrets:    objects.New[*corev1.SecretList](&corev1.Secret{}, core.Secrets, cfg.Changed),
		accounts:   objects.New[*corev1.ServiceAccountList](&corev1.ServiceAccount{}, core.ServiceAccounts, cfg.Changed),
		claims:     objects.New[*corev1.PersistentVolumeClaimList](&corev1.PersistentVolumeClaim{}, core.PersistentVolumeClaims, cfg.Changed),
		volumes:    objects.New[*corev1.PersistentVolumeList](&corev1.PersistentVolume{}, volumes, cfg.Changed),
	}
}

type holder interface {
	Release(types.UID)
	Close()
}

func (s *Supply) holders() []holder {
	return []holder{s.configMaps, s.secrets, s.accounts, s.claims, s.volumes}
}

// Run keeps the watches going until ctx ends.
func (s *Supply) Run(ctx context.Context) error {
	for _, h := range s.holders() {
		defer h.Close()
	}
	return s.services.Run(ctx)
}

// Launched lets go of what only a launch needs. A plain task needs nothing more.
func (s *Supply) Launched(pod *corev1.Pod) {
	if !taskdef.Wrapped(pod, s.cfg.Options) {
		s.Release(pod.UID)
		return
	}
	s.accounts.Release(pod.UID)
	s.claims.Release(pod.UID)
	s.volumes.Release(pod.UID)
}

// Release lets go of all that is held for a pod. Cancel the calls for that pod first.
func (s *Supply) Release(uid types.UID) {
	for _, h := range s.holders() {
		h.Release(uid)
	}
	s.launchImages.Delete(uid)
}

// sources reads the ConfigMaps and Secrets that a wrapped pod refers to.
func (s *Supply) sources(ctx context.Context, pod *corev1.Pod) (payload.Sources, *task.Problem) {
	var sources payload.Sources
	sources.APIHost, sources.APIPort = s.cfg.Options.APIHost, s.cfg.Options.APIPort
	size, err := taskdef.SizeOf(pod)
	if err != nil {
		return sources, &task.Problem{Reason: task.ReasonUnsupported, Message: err.Error()}
	}
	sources.Capacity = size.Resources()
	configMaps, secrets := payload.References(pod)
	// An object that there is no room for fails only the volumes and variables that use it.
	sources.ConfigMaps, err = s.configMaps.Get(ctx, pod.UID, pod.Namespace, configMaps)
	if sources.UnreadConfigMaps, err = splitUnread(err); err != nil {
		return sources, unread("ConfigMap", err)
	}
	sources.Secrets, err = s.secrets.Get(ctx, pod.UID, pod.Namespace, secrets)
	if sources.UnreadSecrets, err = splitUnread(err); err != nil {
		return sources, unread("Secret", err)
	}
	return sources, nil
}

// splitUnread tells the objects that a pod has no room for from a failure to read any.
func splitUnread(err error) (objects.Unread, error) {
	if some, ok := errors.AsType[objects.Unread](err); ok {
		return some, nil
	}
	return nil, err
}

func unread(kind string, err error) *task.Problem {
	return &task.Problem{Reason: task.ReasonConfigError, Message: fmt.Sprintf("couldn't get %s %v", kind, err)}
}
