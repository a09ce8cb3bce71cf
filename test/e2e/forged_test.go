package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fargate-kubelet/fargate-kubelet/internal/podstate"
)

// forgeries would each end a pod, stop its task or freeze its status, if they were believed.
var forgeries = map[string]func(*podstate.State){
	"succeeded": func(s *podstate.State) { s.Final = corev1.PodSucceeded },
	"ended":     func(s *podstate.State) { s.Ended = true },
	"attempt":   func(s *podstate.State) { s.Attempt += 5 },
	"images":    func(s *podstate.State) { s.Images = "other" },
	"version":   func(s *podstate.State) { s.TaskVersion += 1000 },
	"lost": func(s *podstate.State) {
		s.Attempt, s.Task, s.Since = s.Attempt+1, "not an ARN", s.Since.Add(-2*time.Hour)
	},
}

func (e *env) forgeState(name string, forge func(*podstate.State)) {
	e.t.Helper()
	pod := e.pod(name)
	state, _ := podstate.Parse(pod.Annotations[podstate.Annotation], pod.UID)
	state.UID, state.Seq = pod.UID, state.Seq+100
	forge(&state)
	e.annotate(name, podstate.Annotation, state.Encode())
}

func (e *env) tryAnnotate(name, key, value string) error {
	patch, err := json.Marshal(map[string]any{"metadata": map[string]any{"annotations": map[string]string{key: value}}})
	must(e.t, err)
	_, err = e.pods().Patch(e.t.Context(), name, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}

func (e *env) annotate(name, key, value string) {
	e.t.Helper()
	must(e.t, e.tryAnnotate(name, key, value))
}

// dropStateCondition leaves a pod as a release did that kept the state in the annotation alone.
func (e *env) dropStateCondition(name string) {
	e.t.Helper()
	e.writeStatusAsOther(name, fmt.Sprintf(`{"conditions":[{"type":%q,"$patch":"delete"}]}`, podstate.Condition))
}

// statusWithoutState leaves out the node's own record, which changes with every write.
func statusWithoutState(pod *corev1.Pod) corev1.PodStatus {
	status := pod.Status
	status.Conditions = slices.DeleteFunc(slices.Clone(status.Conditions), func(c corev1.PodCondition) bool { return c.Type == podstate.Condition })
	return status
}

func TestAResealedAnnotationEndsNoPod(t *testing.T) {
	e := start(t, options{real: true, flags: []string{"--reconcile-interval=1s", "--ecs-consistency-window=1s"}})
	var manifests string
	for name := range forgeries {
		manifests += cuedPod(name, "\n  restartPolicy: Never\n  containers: [{name: main, BOX, command: [sh, -c, 'CUE(9001); exit 3']}]")
	}
	e.apply(manifests)
	pods := map[string]*corev1.Pod{}
	for name := range forgeries {
		pods[name] = e.waitPod(name, ready)
	}
	forge := func() {
		for name, forge := range forgeries {
			e.forgeState(name, forge)
		}
	}
	unharmed := func(when string) {
		for name, pod := range pods {
			e.eventually(name+"'s state to be put right "+when, func() bool {
				now := e.pod(name)
				text, inStatus := podstate.Stored(now)
				return inStatus && text == now.Annotations[podstate.Annotation]
			})
			expect(t, name+"'s status "+when, statusWithoutState(e.pod(name)), statusWithoutState(pod))
			expect(t, name+"'s task "+when, e.task(pod).DesiredStatus, "RUNNING")
		}
	}
	forge()
	unharmed("with the node up")

	e.node.Kill()
	forge()
	e.restartNode()
	unharmed("after a restart")

	e.node.Kill()
	forge()
	for name := range pods {
		e.dropStateCondition(name)
	}
	e.apply(cuedPod("unseen", "\n  restartPolicy: Never\n  containers: [{name: main, BOX, command: [sh, -c, 'exit 3']}]"))
	e.forgeState("unseen", forgeries["lost"])
	e.restartNode()
	unharmed("with only the annotation to go by")
	expect(t, "end of the pod forged before its launch", outcome(e.waitPod("unseen", ended)), "Failed Error 3")

	for name, pod := range pods {
		e.cue(pod, 9001)
		expect(t, name+"'s end", outcome(e.waitPod(name, ended)), "Failed Error 3")
	}
}
