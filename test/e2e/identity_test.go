package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/registry"
)

func (e *env) reviewToken(token string, audiences ...string) authenticationv1.TokenReviewStatus {
	e.t.Helper()
	review := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token, Audiences: audiences}}
	review, err := e.client.AuthenticationV1().TokenReviews().Create(e.t.Context(), review, metav1.CreateOptions{})
	must(e.t, err)
	return review.Status
}

// addWhoami adds whoami:1, which prints the API server's status code and the pod's user.
func (e *env) addWhoami() {
	e.t.Helper()
	files := map[string]registry.File{"/whoami": {Source: testProgram(e.t, "whoami")}}
	must(e.t, e.Registry.Add("whoami:1", registry.Image{Files: files, Entrypoint: []string{"/whoami"}, User: "65532"}))
}

func TestTokensAreBoundRotateAndOpenTheAPIServer(t *testing.T) {
	e := start(t, options{real: true, flags: []string{"--token-refresh-interval=2s"}})
	e.addWhoami()
	const name = "projected-token-rotates"
	e.apply(`
{apiVersion: v1, kind: ServiceAccount, metadata: {name: projected-token-rotates}}
---
apiVersion: v1
kind: Pod
metadata: {name: projected-token-rotates}
spec:
  restartPolicy: Never
  serviceAccountName: projected-token-rotates
  volumes:
    - name: identity
      projected: {sources: [{serviceAccountToken: {path: token, audience: example-audience, expirationSeconds: 600}}]}
  containers:
    - {name: whoami, image: "whoami:1", securityContext: {readOnlyRootFilesystem: true, runAsNonRoot: true, capabilities: {drop: [ALL]}}}
    - name: main
      image: busybox:1.36
      volumeMounts: [{name: identity, mountPath: /identity}]
      command:
        - sh
        - -c
        - |
          d=/var/run/secrets/kubernetes.io/serviceaccount
          for f in $d/token $d/ca.crt $d/namespace /identity/token; do
            [ -s $f ] || { echo "missing $f"; exit 1; }
          done
          echo "files present"
          before=$(cat /identity/token)
          while [ "$(cat /identity/token)" = "$before" ]; do sleep 0.2; done
          echo "rotated $before $(cat /identity/token)"
`)
	lines := e.finalLogs(name, "main")
	if len(lines) != 2 || lines[0] != "files present" || len(strings.Fields(lines[1])) != 3 {
		t.Fatalf("logged %q", lines)
	}
	pod, user := e.pod(name), "system:serviceaccount:"+e.namespace+":"+name
	for _, token := range strings.Fields(lines[1])[1:] {
		review := e.reviewToken(token, "example-audience")
		expect(t, "the user", review.User.Username, user)
		expect(t, "audiences", review.Audiences, []string{"example-audience"})
		expect(t, "the bound pod", review.User.Extra["authentication.kubernetes.io/pod-uid"], authenticationv1.ExtraValue{string(pod.UID)})
		expect(t, "valid for the API server", e.reviewToken(token).Authenticated, false)
	}
	expect(t, "the API server's answer", e.logs(pod, "whoami"), []string{"201 " + user})
	expect(t, "the pod", e.columns(name), "0/2 Completed 0")
}

func TestRolesAndGroupsComeOnlyFromTheAllowedLists(t *testing.T) {
	const (
		role, otherRole   = "arn:aws:iam::111122223333:role/app", "arn:aws:iam::111122223333:role/other"
		group, otherGroup = "sg-0aaaaaaaaaaaaaaaa", "sg-0bbbbbbbbbbbbbbbb"
		roleKey, groupKey = "fargate-kubelet.io/task-role-arn", "fargate-kubelet.io/security-groups"
	)
	e := start(t, options{real: true, noNode: true, flags: []string{eventsOnly}})
	e.startNode("--allowed-task-roles="+e.namespace+"="+role+",elsewhere="+otherRole, "--allowed-security-groups="+group+",elsewhere="+otherGroup)
	manifests := func(name, role, groups string) string {
		return fmt.Sprintf(`---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: %s, annotations: {%s: %q}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: %[1]s, annotations: {%[4]s: %[5]q}},
  spec: {serviceAccountName: %[1]s, containers: [{name: main, image: "busybox:1.36", command: [sleep, "3600"]}]}}
`, name, roleKey, role, groupKey, groups)
	}
	e.apply(manifests("neither", "", "") + manifests("role", otherRole, group) + manifests("group", role, group+","+otherGroup))
	e.waitPod("role", heldWith("UnsupportedPodSpec", otherRole, "--allowed-task-roles"))
	e.waitPod("group", heldWith("UnsupportedPodSpec", otherGroup, "--allowed-security-groups"))
	expect(t, "the role of a pod that names none", e.task(e.waitPod("neither", ready)).Definition.Input.TaskRoleArn, nil)
	expect(t, "tasks", len(e.AWS.Tasks()), 1)

	e.kubectl("annotate", "--overwrite", "serviceaccount", "role", roleKey+"="+role)
	e.kubectl("annotate", "--overwrite", "pod", "group", groupKey+"="+group)
	for _, name := range []string{"role", "group"} {
		task := e.task(e.waitPod(name, ready))
		expect(t, "the role", aws.ToString(task.Definition.Input.TaskRoleArn), role)
		expect(t, "the groups", task.Network.SecurityGroups, []string{group})
	}
}

func TestAPodWhoseAccountIsGoneWaitsUnbilled(t *testing.T) {
	e := start(t, options{real: true, flags: []string{eventsOnly}})
	e.kubectl("create", "serviceaccount", "app")
	e.apply(podWithSpec("orphan", `serviceAccountName: app, schedulingGates: [{name: example.com/hold}], restartPolicy: Never,
  containers: [{name: main, image: "busybox:1.36", command: [echo, ran]}]`))
	e.kubectl("delete", "serviceaccount", "app")
	e.kubectl("patch", "pod", "orphan", "--type=merge", "-p", `{"spec":{"schedulingGates":null}}`)
	e.waitPod("orphan", heldWith("ContainerCreating", `"app" not found`))
	expect(t, "tasks", len(e.AWS.Tasks()), 0)
	e.kubectl("create", "serviceaccount", "app")
	expect(t, "the log", e.finalLogs("orphan", "main"), []string{"ran"})
}

func TestTheStatusSaysWhoAContainerRunsAs(t *testing.T) {
	e := start(t, options{real: true})
	pod := e.newPod("user")
	pod.Spec.SecurityContext = &corev1.PodSecurityContext{RunAsUser: new(int64(1000)), RunAsGroup: new(int64(2000)), SupplementalGroups: []int64{60000}}
	e.create(pod)
	want := &corev1.ContainerUser{Linux: &corev1.LinuxContainerUser{UID: 1000, GID: 2000, SupplementalGroups: []int64{2000, 60000}}}
	expect(t, "the user", e.waitPod("user", ready).Status.ContainerStatuses[0].User, want)
	expect(t, "the Node's feature", e.kubectl("get", "node", e.nodeName, "-o=jsonpath={.status.features.supplementalGroupsPolicy}"), "true")
}
