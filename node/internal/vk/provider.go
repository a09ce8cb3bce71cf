package vk

import (
	"context"

	"github.com/virtual-kubelet/virtual-kubelet/errdefs"
	corev1 "k8s.io/api/core/v1"
	corelisters "k8s.io/client-go/listers/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/syncer"
)

// provider hands pods to the syncer. It does no I/O and never returns an error,
// which the library would turn into the phase Failed.
type provider struct {
	syncer *syncer.Syncer
	cache  corelisters.PodLister
}

// handOver gives the syncer the whole pod, of which the library has only an outline.
func (p *provider) handOver(outline *corev1.Pod) {
	if pod, err := p.cache.Pods(outline.Namespace).Get(outline.Name); err == nil {
		p.syncer.PodChanged(pod)
	}
}

func (p *provider) CreatePod(_ context.Context, pod *corev1.Pod) error {
	p.handOver(pod)
	return nil
}

func (p *provider) UpdatePod(_ context.Context, pod *corev1.Pod) error {
	p.handOver(pod)
	return nil
}

// DeletePod stops nothing by itself. The library names pods without their UID, so
// the syncer acts only on a deletion that it can see in the pod or the watch.
func (p *provider) DeletePod(_ context.Context, pod *corev1.Pod) error {
	p.handOver(pod)
	return nil
}

func (p *provider) GetPod(_ context.Context, namespace, name string) (*corev1.Pod, error) {
	pod := p.syncer.Pod(namespace, name)
	// The library would mistake an earlier pod of the same name for the new one.
	if cached, err := p.cache.Pods(namespace).Get(name); pod == nil || (err == nil && cached.UID != pod.UID) {
		return nil, errdefs.NotFoundf("pod %s/%s is not on this node", namespace, name)
	}
	return pod, nil
}

func (p *provider) GetPodStatus(ctx context.Context, namespace, name string) (*corev1.PodStatus, error) {
	pod, err := p.GetPod(ctx, namespace, name)
	if err != nil {
		return nil, err
	}
	return pod.Status.DeepCopy(), nil
}

func (p *provider) GetPods(context.Context) ([]*corev1.Pod, error) {
	return p.syncer.Pods(), nil
}

// NotifyPods keeps the library from polling. The callback is never used, since
// the library would replace the whole status, and the syncer is its one writer.
func (p *provider) NotifyPods(context.Context, func(*corev1.Pod)) {}
