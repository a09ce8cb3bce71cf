package e2e

import (
	"net/http"
	"sort"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/podstate"
)

const (
	filler    = "example.com/filler"
	holdPod   = "example.com/hold"
	etcdLimit = 1536 << 10
)

// newPod is bound to the test's node, and runs until it is stopped. It is for what is too large for kubectl apply.
func (e *env) newPod(name string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{}},
		Spec: corev1.PodSpec{
			NodeName: e.nodeName, RestartPolicy: corev1.RestartPolicyNever,
			Containers: []corev1.Container{{Name: "main", Image: "busybox:1.36", Command: []string{"sh", "-c", forever}}},
		},
	}
}

func (e *env) create(pod *corev1.Pod) *corev1.Pod {
	e.t.Helper()
	made, err := e.pods().Create(e.t.Context(), pod, metav1.CreateOptions{})
	must(e.t, err)
	return made
}

// fillUp gives a pod the longest annotation that the API server takes, less some bytes to spare.
func (e *env) fillUp(name string, spare int) {
	e.t.Helper()
	const step = 32
	tooLong := sort.Search(validation.TotalAnnotationSizeLimitB/step, func(n int) bool {
		return e.tryAnnotate(name, filler, strings.Repeat("x", n*step)) != nil
	})
	e.annotate(name, filler, strings.Repeat("x", (tooLong-1)*step-spare))
}

func TestPodsWithNoRoomForAnAnnotationRunAndEnd(t *testing.T) {
	e := start(t, options{real: true})
	born := e.newPod("born-full")
	born.Annotations[filler] = strings.Repeat("x", validation.TotalAnnotationSizeLimitB-len(filler))
	born.Finalizers = []string{holdPod}
	e.create(born)
	e.create(e.newPod("filled"))
	born, filled := e.waitPod("born-full", ready), e.waitPod("filled", ready)
	expect(t, "the full pod's copy of its state", born.Annotations[podstate.Annotation], "")
	e.fillUp("filled", 0)

	e.restartNode()
	e.kubectl("delete", "pod", "born-full", "filled", "--wait=false")
	expect(t, "end of the pod that was filled", outcome(e.waitGone(filled).Pod), "Succeeded Completed 0")
	expect(t, "end of the pod that was made full", outcome(e.waitPod("born-full", ended)), "Succeeded Completed 0")
	expect(t, "tasks", len(e.AWS.Tasks()), 2)
	expect(t, "refused writes", e.metric("pod_writes_total", "result=refused"), 0)
	e.kubectl("patch", "pod", "born-full", "--type=merge", `-p={"metadata":{"finalizers":null}}`)
}

// ballast makes a pod large with what costs its task nothing.
func ballast(pod *corev1.Pod, bytes int) *corev1.Pod {
	pod.Spec.Volumes = []corev1.Volume{{Name: "unmounted", VolumeSource: corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{
		LocalObjectReference: corev1.LocalObjectReference{Name: strings.Repeat("x", bytes)},
	}}}}
	return pod
}

func TestPodsNearEtcdsLimitEndOrSayWhyTheyCannotStart(t *testing.T) {
	e := start(t, options{real: true, noNode: true})
	waiting := e.create(ballast(e.newPod("waiting"), etcdLimit-200<<10))
	e.fillUp("waiting", 100)
	e.startNode()
	e.waitEventSaying(waiting, "FailedSync", "the pod cannot start")
	e.waitMetric(1, "pods_refused", "cause=size")
	expect(t, "tasks of a pod whose launch cannot be recorded", len(e.tasks(waiting)), 0)

	held := ballast(e.newPod("held"), etcdLimit-200<<10)
	held.Finalizers = []string{holdPod}
	e.create(held)
	// The agent's word can come ahead of ECS's, which adds to the status.
	e.waitTask(e.waitPod("held", ready), "RUNNING")
	e.waitDrained()
	// Deleting a pod adds to it too.
	e.fillUp("held", 32)

	e.restartNode()
	e.kubectl("delete", "pod", "held", "waiting", "--wait=false")
	held = e.waitPod("held", ended)
	expect(t, "end", []string{outcome(held), conditionOf(held, corev1.PodReady)}, []string{"Succeeded Completed 0", "False/PodCompleted"})
	e.waitEventSaying(held, "FailedSync", "without messages")
	e.waitGone(waiting)
	e.waitDrained()
	e.kubectl("patch", "pod", "held", "--type=merge", `-p={"metadata":{"finalizers":null}}`)
}

func TestAMessageIsKeptWhileItsWriteIsDenied(t *testing.T) {
	for _, code := range []int{http.StatusUnauthorized, http.StatusForbidden} {
		t.Run(http.StatusText(code), func(t *testing.T) {
			e := start(t, options{noNode: true, flags: []string{eventsOnly}})
			proxy := e.startAPIProxy()
			e.startNode(proxy.flag)
			e.run("job", corev1.RestartPolicyNever, forever)
			pod := e.waitPod("job", ready)
			e.waitDrained()
			applied := e.metric("events_total", "outcome=applied")

			proxy.podWritesGet.Store(int32(code))
			e.exit(pod, "main", 3)
			e.waitTask(pod, "STOPPED")
			e.waitMetric(6, "pod_writes_total", "result=error")
			e.waitMetric(1, "oldest_unapplied_change_age_seconds")
			expect(t, "messages applied", e.metric("events_total", "outcome=applied"), applied)
			if e.metric("events_in_flight") == 0 {
				t.Error("no message is held")
			}

			proxy.podWritesGet.Store(0)
			expect(t, "end", outcome(e.waitPod("job", ended)), "Failed Error 3")
			e.waitDrained()
			e.waitMetric(applied+1, "events_total", "outcome=applied")
		})
	}
}

func TestWhatAKubeletRefusesIsRefusedInItsWords(t *testing.T) {
	e := start(t, options{real: true})
	windows, root, rootImage := e.newPod("windows"), e.newPod("root"), e.newPod("root-image")
	windows.Spec.OS = &corev1.PodOS{Name: corev1.Windows}
	root.Spec.SecurityContext = &corev1.PodSecurityContext{RunAsNonRoot: new(true), RunAsUser: new(int64(0))}
	rootImage.Spec.SecurityContext = &corev1.PodSecurityContext{RunAsNonRoot: new(true)}
	windows, root, rootImage = e.create(windows), e.create(root), e.create(rootImage)

	failed := e.waitPod("windows", ended)
	expect(t, "message", failed.Status.Message, "Pod was rejected: Failed to admit pod as the OS field doesn't match node OS")
	e.waitEventSaying(windows, "PodOSNotSupported", "Failed to admit pod")
	for pod, why := range map[*corev1.Pod]string{
		root:      "container's runAsUser breaks non-root policy",
		rootImage: "container has runAsNonRoot and image will run as root",
	} {
		why += ` (pod: "` + pod.Name + "_" + pod.Namespace + "(" + string(pod.UID) + `)", container: main)`
		e.waitPod(pod.Name, heldWith("CreateContainerConfigError", why))
		e.waitEventSaying(pod, "Failed", "Error: "+why)
	}
	expect(t, "kubectl's columns", e.columns("windows"), "0/1 PodOSNotSupported 0")
	expect(t, "tasks", len(e.tasks(windows))+len(e.tasks(root)), 0)
}
