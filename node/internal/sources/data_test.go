package sources

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
)

func TestATaskIsToldOnlyTheSecretsInItsEnvironment(t *testing.T) {
	named := func(name string) corev1.LocalObjectReference { return corev1.LocalObjectReference{Name: name} }
	all := func(name string) []corev1.EnvFromSource {
		return []corev1.EnvFromSource{{SecretRef: &corev1.SecretEnvSource{LocalObjectReference: named(name)}}}
	}
	oneKey := &corev1.EnvVarSource{SecretKeyRef: &corev1.SecretKeySelector{LocalObjectReference: named("keyed"), Key: "a"}}
	link := &intent.Link{Finished: []string{"done"}, Pod: &corev1.Pod{Spec: corev1.PodSpec{
		InitContainers: []corev1.Container{{EnvFrom: all("whole")}},
		Containers:     []corev1.Container{{Env: []corev1.EnvVar{{ValueFrom: oneKey}, {ValueFrom: oneKey}}}, {Name: "done", EnvFrom: all("finished")}},
	}}}
	secrets := map[string]*corev1.Secret{}
	for _, name := range []string{"whole", "keyed", "finished", "mounted"} {
		secrets[name] = &corev1.Secret{Data: map[string][]byte{"a": []byte(name + "-a"), "b": []byte(name + "-b")}}
	}
	values := environmentSecrets(link, secrets)
	slices.SortFunc(values, bytes.Compare)
	if got := fmt.Sprintf("%s", values); got != "[keyed-a whole-a whole-b]" {
		t.Errorf("got %s", got)
	}
}
