package sim

import (
	"maps"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fargate-kubelet/fargate-kubelet/internal/podstate"
	"github.com/fargate-kubelet/fargate-kubelet/syncer/internal/ledger"
)

// kube models the API server. A stored pod is never changed, only replaced.
type kube struct {
	*world
	// pods holds every pod ever made, in order.
	pods      []*podRecord
	log       []watchEvent
	downUntil time.Time
	writtenAt time.Time
}

type podRecord struct {
	*corev1.Pod
	gone, forced bool
	// tampered pods had their status or state overwritten, so their history may be lost.
	tampered bool
	// forged says that the annotation has held a resealed state of the author's making.
	forged bool
}

type watchEvent struct {
	at   time.Time
	pod  *corev1.Pod
	gone bool
}

func (k *kube) down() bool { return k.now.Before(k.downUntil) }

func (k *kube) record(uid types.UID) *podRecord {
	for _, r := range k.pods {
		if r.UID == uid {
			return r
		}
	}
	return nil
}

func (k *kube) live() []*podRecord {
	return slices.DeleteFunc(slices.Clone(k.pods), func(r *podRecord) bool { return r.gone })
}

// update stores a changed shallow copy.
func (k *kube) update(r *podRecord, change func(*corev1.Pod)) {
	pod := *r.Pod
	pod.Annotations = maps.Clone(pod.Annotations)
	change(&pod)
	pod.ResourceVersion = strconv.Itoa(len(k.log) + 1)
	r.Pod = &pod
	k.log = append(k.log, watchEvent{k.now, r.Pod, r.gone})
	if k.node != nil {
		k.node.watchSoon()
	}
}

func (k *kube) create(pod *corev1.Pod) {
	r := &podRecord{Pod: pod}
	k.pods = append(k.pods, r)
	k.update(r, func(*corev1.Pod) {})
}

func (k *kube) remove(r *podRecord) {
	r.gone = true
	k.update(r, func(*corev1.Pod) {})
}

func (k *kube) deleteGracefully(r *podRecord) {
	if terminal(r.Status.Phase) {
		k.remove(r)
		return
	}
	k.update(r, func(pod *corev1.Pod) {
		pod.DeletionTimestamp, pod.DeletionGracePeriodSeconds = new(metav1.NewTime(k.now)), new(int64(30))
		pod.Generation++
	})
}

// patch applies a write if it was made on the stored version, and otherwise returns nil.
func (k *kube) patch(base *corev1.Pod, write *ledger.Write) *corev1.Pod {
	r := k.record(base.UID)
	if r.gone || r.ResourceVersion != base.ResourceVersion {
		k.note("conflict", "%s", base.UID)
		return nil
	}
	k.note("write", "%s %s %s %s", base.UID, write.Status.Phase, write.Status.PodIP, write.Annotation)
	if state, _ := podstate.Parse(write.Annotation, base.UID); k.wrapped && state.Released && state.Task != "" {
		k.ecs.byARN(state.Task).agent.released = true
	}
	k.checkWrite(r, write.Status)
	k.writtenAt = k.now
	k.update(r, func(pod *corev1.Pod) {
		pod.Status, pod.Annotations[podstate.Annotation] = *write.Status, write.Annotation
	})
	return r.Pod
}

func terminal(phase corev1.PodPhase) bool {
	return phase == corev1.PodSucceeded || phase == corev1.PodFailed
}
