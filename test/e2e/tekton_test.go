package e2e

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/registry"
)

func TestTektonsStepsLeaveMessagesWithoutWritingToTheRoot(t *testing.T) {
	e := start(t, options{real: true})
	must(t, e.Registry.Add("example.com/nonroot", registry.Image{Base: "busybox:1.37", User: "65532"}))
	e.apply(`
apiVersion: v1
kind: Pod
metadata: {name: steps}
spec:
  restartPolicy: Never
  volumes: [{name: results, emptyDir: {}}]
  containers:
  - name: image-user
    image: example.com/nonroot
    command: [sh, -c, 'printf "$(id -u)" | tee /tekton/results/a >> /tekton/termination']
    terminationMessagePath: /tekton/termination
    volumeMounts: [{name: results, mountPath: /tekton/results}]
  - name: read-only
    image: example.com/nonroot
    command: [sh, -c, 'printf "$(id -u)" | tee /tekton/results/b >> /tekton/termination']
    terminationMessagePath: /tekton/termination
    volumeMounts: [{name: results, mountPath: /tekton/results}]
    securityContext: {runAsUser: 7, readOnlyRootFilesystem: true}
`)
	messages := map[string]string{}
	for _, status := range e.waitPod("steps", inPhase(corev1.PodSucceeded)).Status.ContainerStatuses {
		messages[status.Name] = status.State.Terminated.Message
	}
	expect(t, "messages", messages, map[string]string{"image-user": "65532", "read-only": "7"})
}
