package sources

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/controlplane/controlplanetest"
)

func TestPullSecretsAreBounded(t *testing.T) {
	kube := controlplanetest.APIServer(t).Client()
	reader := New(Config{Kube: kube, Changed: func(types.UID) {}})
	defer reader.endWatches()
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", UID: "u"}}
	refer := func(name string) {
		pod.Spec.ImagePullSecrets = append(pod.Spec.ImagePullSecrets, corev1.LocalObjectReference{Name: name})
	}
	for i, padding := range []int{900_000, 900_000, 900_000, 0} {
		secret := &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("login-", i)}, Type: corev1.SecretTypeDockerConfigJson,
			StringData: map[string]string{corev1.DockerConfigJsonKey: `{"auths": {"example.com": {"username": "robot"}}}` + strings.Repeat(" ", padding)},
		}
		if _, err := kube.CoreV1().Secrets("default").Create(t.Context(), secret, metav1.CreateOptions{}); err != nil {
			t.Fatal(err)
		}
		refer(secret.Name)
		refer(secret.Name)
	}
	for i := range 2 * maxPullSecretWarnings {
		refer(fmt.Sprint("absent-", i))
	}
	usable, faults, err := reader.pullSecrets(t.Context(), pod.UID, podmodel.Read(pod))
	if err != nil {
		t.Fatal(err)
	}
	var names []string
	for _, secret := range usable {
		names = append(names, secret.Name)
	}
	if fmt.Sprint(names) != "[login-0 login-1 login-3]" || len(faults) != maxPullSecretWarnings || !strings.Contains(faults[0], "login-2: with it") {
		t.Errorf("got %v and %q", names, faults)
	}
}
