package sim

import (
	"errors"
	"maps"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fargate-kubelet/fargate-kubelet/internal/podstate"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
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
	// A script can have the next process start with the pods as of cacheAsOf, and hear no more before watchFrom.
	cacheAsOf, watchFrom time.Time
}

type podRecord struct {
	*corev1.Pod
	gone, forced bool
	// removedFinished says that the pod was deleted after it had ended, which the API server does without waiting for the node.
	removedFinished bool
	// tampered pods had their status or state overwritten, so their history may be lost.
	tampered bool
	// forged says that the annotation has held a resealed state of the author's making.
	forged bool

	// Until refusedUntil, a whole status is answered with refusal, and with refusesBrief a brief one too.
	refusal        error
	refusesBrief   bool
	refusedUntil   time.Time
	briefRefusedAt time.Time
	// brief says that the last write was a brief one, so the pod has no copy of its state.
	brief bool
	// lacksObject says that a ConfigMap which the pod needs does not exist.
	lacksObject bool
	// state is the one last written.
	state podstate.State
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

func (k *kube) create(pod *corev1.Pod) *podRecord {
	r := &podRecord{Pod: pod}
	k.pods = append(k.pods, r)
	k.update(r, func(*corev1.Pod) {})
	return r
}

func (k *kube) remove(r *podRecord) {
	r.gone = true
	k.update(r, func(*corev1.Pod) {})
}

func (k *kube) deleteGracefully(r *podRecord) {
	if terminal(r.Status.Phase) {
		r.removedFinished = true
		k.remove(r)
		return
	}
	k.update(r, func(pod *corev1.Pod) {
		if pod.DeletionTimestamp != nil {
			// The API server never lets a second deletion extend the grace period.
			return
		}
		pod.DeletionTimestamp, pod.DeletionGracePeriodSeconds = new(metav1.NewTime(k.now.Add(grace(pod)))), pod.Spec.TerminationGracePeriodSeconds
		pod.Generation++
	})
}

func grace(pod *corev1.Pod) time.Duration {
	return time.Duration(*pod.Spec.TerminationGracePeriodSeconds) * time.Second
}

var (
	errNotFound = apierrors.NewNotFound(corev1.Resource("pods"), "pod")
	errConflict = apierrors.NewConflict(corev1.Resource("pods"), "pod", errors.New("the object has been modified"))
	errTooLarge = apierrors.NewInternalError(errors.New("etcdserver: request is too large"))
	errInvalid  = apierrors.NewInvalid(corev1.SchemeGroupVersion.WithKind("Pod").GroupKind(), "pod", nil)
	errNoAnswer = errors.New("no answer")
)

// get returns the pod that now has a name.
func (k *kube) get(name string) (*corev1.Pod, error) {
	for _, r := range k.pods {
		if r.Name == name && !r.gone {
			return r.Pod, nil
		}
	}
	return nil, errNotFound
}

// patch applies a write if it was made on the stored version, and the pod takes it.
func (k *kube) patch(base *corev1.Pod, write *ledger.Write) (*corev1.Pod, error) {
	r, brief := k.record(base.UID), write.Annotation == ""
	switch {
	case r.gone:
		k.note("conflict", "%s", base.UID)
		if _, err := k.get(base.Name); err != nil {
			return nil, err
		}
		// This is how the API server answers a wrong UID.
		return nil, errInvalid
	case r.ResourceVersion != base.ResourceVersion:
		k.note("conflict", "%s", base.UID)
		return nil, errConflict
	case k.calm || !k.now.Before(r.refusedUntil):
	case !brief:
		k.note("refuse whole status", "%s", base.UID)
		k.note(map[error]string{errTooLarge: "refused as too large", errInvalid: "refused as invalid"}[r.refusal], "%s", base.UID)
		return nil, r.refusal
	case r.refusesBrief:
		k.note("refuse brief status", "%s", base.UID)
		r.briefRefusedAt = k.now
		return nil, r.refusal
	}
	text := write.Status.Conditions[slices.IndexFunc(write.Status.Conditions, isState)].Message
	k.note("write", "%s %s %s %s", base.UID, write.Status.Phase, write.Status.PodIP, text)
	if brief {
		k.note("brief write", "%s", base.UID)
	}
	state, _ := podstate.Parse(text, base.UID)
	k.checkSeal(r, state)
	if k.wrapped && state.Released && state.Task != "" {
		k.ecs.byARN(state.Task).agent.released = true
	}
	if r.state.Reason == task.ReasonConfigError && r.state.NextTry.After(k.now) && state.Open && state.NextTry.IsZero() {
		k.note("back-off cut short", "%s", base.UID)
	}
	k.checkWrite(r, write.Status)
	k.writtenAt, r.state, r.brief = k.now, state, brief
	k.update(r, func(pod *corev1.Pod) {
		pod.Status, pod.Annotations[podstate.Annotation] = *write.Status, write.Annotation
		if brief {
			delete(pod.Annotations, podstate.Annotation)
		}
	})
	return r.Pod, nil
}

func terminal(phase corev1.PodPhase) bool {
	return phase == corev1.PodSucceeded || phase == corev1.PodFailed
}
