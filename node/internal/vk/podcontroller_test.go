package vk

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/virtual-kubelet/virtual-kubelet/errdefs"
	vknode "github.com/virtual-kubelet/virtual-kubelet/node"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	coreinformers "k8s.io/client-go/informers/core/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/fargate-kubelet/fargate-kubelet/syncer"
)

// Without this interface the library polls, and reports deleted pods as Succeeded.
var _ vknode.PodNotifier = (*provider)(nil)

func podNamed(name string, uid types.UID) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name, UID: uid, ResourceVersion: "1"},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "nginx"}}},
		Status:     corev1.PodStatus{Phase: corev1.PodPending},
	}
}

// fixedPods is an informer of pods that never change.
type fixedPods struct {
	coreinformers.PodInformer
	informer cache.SharedIndexInformer
}

func (f fixedPods) Informer() cache.SharedIndexInformer { return f.informer }
func (f fixedPods) Lister() corelisters.PodLister {
	return corelisters.NewPodLister(f.informer.GetIndexer())
}

type listThenWatch struct{ *cache.ListWatch }

func (listThenWatch) IsWatchListSemanticsUnSupported() bool { return true }

func newFixedPods(t *testing.T, pods ...corev1.Pod) fixedPods {
	informer := cache.NewSharedIndexInformer(listThenWatch{&cache.ListWatch{
		ListWithContextFunc: func(context.Context, metav1.ListOptions) (runtime.Object, error) {
			return &corev1.PodList{Items: pods}, nil
		},
		WatchFuncWithContext: func(context.Context, metav1.ListOptions) (watch.Interface, error) { return watch.NewFake(), nil },
	}}, &corev1.Pod{}, 0, nil)
	go informer.RunWithContext(t.Context())
	cache.WaitForCacheSync(t.Context().Done(), informer.HasSynced)
	return fixedPods{informer: informer}
}

// At the library's own 10 pods a second this would take over three minutes. The
// library has no client here, and would refuse the pods' environment if it resolved it.
func TestABurstOfPodsReachesTheSyncerUnresolved(t *testing.T) {
	pods := make([]corev1.Pod, 2000)
	for i := range pods {
		name := fmt.Sprint("pod-", i)
		pods[i] = *podNamed(name, types.UID(name))
		pods[i].Spec.Containers[0].Env = []corev1.EnvVar{{
			Name: "IP", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{APIVersion: "v1", FieldPath: "status.podIP"}},
		}}
	}
	sync := syncer.New(syncer.Config{})
	feed := newFixedPods(t, pods...)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	ended := make(chan error, 1)
	go func() { ended <- runPodController(ctx, Config{Syncer: sync}, feed) }()
	err := wait.PollUntilContextCancel(ctx, 20*time.Millisecond, true, func(context.Context) (bool, error) {
		return len(sync.Pods()) == len(pods), nil
	})
	cancel()
	if err != nil {
		t.Fatalf("%d of %d pods reached the syncer", len(sync.Pods()), len(pods))
	}
	if err := <-ended; err != nil {
		t.Fatal(err)
	}
	if variable := sync.Pod("default", "pod-0").Spec.Containers[0].Env[0]; variable.ValueFrom == nil {
		t.Errorf("the library resolved %+v", variable)
	}
}

func TestProviderTellsPodsOfOneNameApart(t *testing.T) {
	old, replacement := podNamed("web", "old"), podNamed("web", "new")
	p := &provider{syncer: syncer.New(syncer.Config{}), cache: newFixedPods(t, *replacement).Lister()}
	p.syncer.PodChanged(old)
	if _, err := p.GetPod(t.Context(), "default", "web"); !errdefs.IsNotFound(err) {
		t.Fatalf("the old pod passes for its replacement: %v", err)
	}

	p.syncer.PodGone(old.UID)
	for _, err := range []error{p.CreatePod(t.Context(), replacement), p.UpdatePod(t.Context(), replacement), p.DeletePod(t.Context(), old)} {
		if err != nil {
			t.Fatal(err)
		}
	}
	if pod, err := p.GetPod(t.Context(), "default", "web"); err != nil || pod.UID != replacement.UID {
		t.Errorf("after the old pod's late deletion, got %v, %v", pod, err)
	}
}
