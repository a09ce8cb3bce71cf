package taskdef

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/podstate"
)

// numbered joins n copies of a text, each with its own number in place of #.
func numbered(n int, text string) string {
	all := make([]string, n)
	for i := range all {
		all[i] = strings.ReplaceAll(text, "#", fmt.Sprint(i))
	}
	return strings.Join(all, ", ")
}

func mountedTimes(n int, volume string) string {
	return "volumes: [" + numbered(n, "{name: v#, "+volume+"}") + "], " + inContainer("volumeMounts: ["+numbered(n, "{name: v#, mountPath: /#}")+"]")
}

func TestLimitsOfOnePod(t *testing.T) {
	const token = "projected: {sources: [{serviceAccountToken: {path: t}}]}"
	for spec, want := range map[string]string{
		inContainer("envFrom: [" + numbered(500, "{secretRef: {name: s#}}") + "]"):    "",
		inContainer("envFrom: [" + numbered(501, "{configMapRef: {name: c#}}") + "]"): "they name 501 ConfigMaps, Secrets and claims",
		"imagePullSecrets: [" + numbered(501, "{name: s#}") + "]":                     "they name 501",
		"imagePullSecrets: [" + numbered(501, "{name: same}") + "]":                   "",
		mountedTimes(501, "persistentVolumeClaim: {claimName: c#}"):                   "they name 501",
		mountedTimes(100, token):                           "",
		mountedTimes(101, token):                           "101 service account tokens",
		inContainer("image: " + strings.Repeat("a", 3000)): "longer than 2048",
		inContainer("ports: [" + numbered(30_000, "{containerPort: #, protocol: UDP}") + "]"):                                                       "more than 262144 bytes",
		"volumes: [{name: v, configMap: {name: c}}], " + inContainer("volumeMounts: ["+numbered(1500, "{name: v, mountPath: /#, subPath: k#}")+"]"): "",
	} {
		_, problem := Build(Input{Pod: podOf(t, spec)}, wrapping)
		if (problem == nil) != (want == "") || !strings.Contains(fmt.Sprint(problem), want) {
			t.Errorf("%.80s: got %v, want %q", spec, problem, want)
		}
	}
}

func TestAPodMustLeaveRoomForItsStatus(t *testing.T) {
	pod := podOf(t, "")
	pod.Spec.Containers[0].Args = []string{strings.Repeat("x", 1_400_000)}
	pod.Spec.Containers[0].Args[0] += strings.Repeat("x", 1488<<10-pod.Size())
	pod.Annotations = map[string]string{podstate.Annotation: "{}"}
	pod.ManagedFields, pod.Status.Message = []metav1.ManagedFieldsEntry{{Manager: "kubectl"}}, "waiting"
	if problem := Check(pod, wrapping).Problem; problem != nil {
		t.Errorf("at the limit: %v", problem)
	}
	pod.Name += "x"
	if problem := Check(pod, wrapping).Problem; !strings.Contains(fmt.Sprint(problem), "etcd would have no room for the pod's status") {
		t.Errorf("a byte past it: %v", problem)
	}
}

// The race detector judges this: sizing a quantity caches its text.
func TestCheckOnlyReadsThePod(t *testing.T) {
	pod := podOf(t, "volumes: [{name: v, emptyDir: {sizeLimit: 512Mi}}]")
	var checks sync.WaitGroup
	for range 2 {
		checks.Go(func() {
			if problem := Check(pod, wrapping).Problem; problem != nil {
				t.Error(problem)
			}
		})
	}
	checks.Wait()
}

func TestVerdictsAreShort(t *testing.T) {
	long := strings.Repeat("x", 2000)
	pod := podOf(t, "volumes: [{name: v, configMap: {name: c}}], "+inContainer("image: 'A "+long+"', stdinOnce: true, "+
		"volumeMounts: [{name: v, mountPath: /"+long+"}, {name: v, mountPath: /"+long+"/a, subPath: a}]"))
	for i := range 5000 {
		c := pod.Spec.Containers[0]
		c.Name = fmt.Sprint("c", i)
		pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: c.Name, Image: c.Image, StdinOnce: true, VolumeMounts: c.VolumeMounts})
	}
	verdict := Check(pod, wrapping)
	message := verdict.Problem.Message
	if len(message) > maxProblemBytes+100 || !strings.Contains(message, "at most 8 containers") || !strings.HasSuffix(message, "explain lists.") {
		t.Errorf("got %d bytes: %.5000s", len(message), message)
	}
	if notices := strings.Join(verdict.Notices, ""); len(notices) > maxProblemBytes {
		t.Errorf("got %d bytes of notices", len(notices))
	}
}
